#include "ops/pool/cuda/tiled/tile.h"

#include <numeric>

namespace baracuda::cuda {
namespace {

using namespace tuning::tiled;

constexpr i64 kRetryBits = 32;  // one for each output of a norm

// Narrow moves need a wider tile to spread the index arithmetic, the more so where it cannot be
// tall. Forward, lanes that are further apart otherwise pay only where they share loads.
i64 unaligned_columns(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const i64 stride_bytes = w.stride * call.channels * byte_width(call.input_type);
  const i64 row = call.is_forward() ? w.outputs : ceil_div(w.size, w.stride);
  if (h.size == 1) return even_part(row, ceil_div(kVectorBytes, stride_bytes));
  if (call.is_forward() && w.extent() <= w.stride) return 1;
  if (row * stride_bytes <= kVectorBytes && (!call.is_forward() || w.stride == 1)) return row;
  return kNarrowBytes / stride_bytes;
}

// Words need no vectors. Where windows share no loads, the nearer a warp's lanes are, the better.
bool takes_lone_windows(const PoolCall& call) {
  const WindowAxis<i64>& w = call.windows.w;
  return call.is_forward() && byte_width(call.input_type) >= 4 && w.extent() <= w.stride &&
         w.stride > 2 && !call.windows.h.is_unit();
}

// `narrow_columns` are wanted if moves are narrow.
Tile tile_for(const PoolCall& call, i64 vector, i64 rows, i64 narrow_columns) {
  const WindowAxis<i64>& w = call.windows.w;
  const i64 channels = call.channels;
  const i64 input_limit = input_alignment(call, vector),
            output_limit = output_alignment(call, vector);
  Tile tile{channels == 1 || channels < vector, rows};
  if (tile.whole_pixels) {
    tile.channels = channels;
    tile.input_chunk = std::gcd(input_limit, w.size * channels);
    if (takes_lone_windows(call))
      tile.input_chunk = std::gcd(tile.input_chunk, w.stride * channels);
    // One chunk of input for each thread: with two, a warp's stores fill half of each sector.
    tile.columns = tile.input_chunk / std::gcd(tile.input_chunk, w.stride * channels);
    if (tile.input_chunk * byte_width(call.input_type) < kVectorBytes) {
      tile.columns = round_up(greatest<i64>(narrow_columns, 1), tile.columns);
    }
    tile.output_chunk = std::gcd(output_limit, std::gcd(tile.columns, w.outputs) * channels);
  } else {
    tile.channels = std::gcd(least(input_limit, output_limit), channels);
    tile.input_chunk = tile.output_chunk = tile.channels;
  }
  return tile;
}

// The positions of the source under `windows` of a tile, dilation gaps included.
i64 span(const PoolCall& call, const WindowAxis<i64>& axis, i64 windows) {
  return call.is_forward() ? (windows - 1) * axis.stride + axis.extent()
                           : windows - 1 + ceil_div(axis.extent(), axis.stride);
}

i64 loaded_from_a_plane(const PoolCall& call, const Tile& tile) {
  const auto read = [&](const WindowAxis<i64>& axis, i64 windows) {
    return least(span(call, axis, windows), windows * axis.window);
  };
  return read(call.windows.h, tile.rows) * read(call.windows.w, tile.columns) * tile.channels;
}

bool fits_one_thread(const PoolCall& call, const Tile& tile) {
  const auto& [d, h, w] = call.windows;
  const bool forward = call.is_forward();
  const i64 taps = call.windows.taps(), outputs = tile.outputs();
  const i64 patch = span(call, d, 1) * span(call, h, tile.rows) * span(call, w, tile.columns);
  const i64 loaded = loaded_from_a_plane(call, tile);
  const i64 sums = forward ? outputs : outputs * d.stride * h.stride * w.stride;
  const auto words_of = [&](i64 elements, ElementType type) {
    const i64 width = byte_width(type);
    return ceil_div<i64>(elements * width, least<i64>(4, tile.input_chunk * width));
  };
  i64 words = words_of(loaded, forward ? call.input_type : call.output_type) +
              words_of(sums, call.accumulator);
  if (call.reads_x()) words += words_of(forward ? loaded : sums, call.input_type);
  if (!forward && is_one_of(call.saves, Saved::kIndices, Saved::kNorms)) {
    words += words_of(loaded, call.saved_type);
  }
  const i64 calls = call.op == PoolOp::kNormP ? outputs * taps + (forward ? 0 : sums) : 0;
  return words <= kWords && patch <= kPatch && calls <= kPowerCalls &&
         (!call.scales() || outputs <= kRetryBits) &&
         (forward ? outputs : patch * tile.channels) * taps <=
             (forward ? kForwardWork : kBackwardWork);
}

// A tile may fit in registers and still unroll to more code than compiles in a second.
bool is_practical(const PoolCall& call, const Tile& tile, i64 move_cost) {
  if (!fits_one_thread(call, tile)) return false;
  const i64 taps = call.windows.taps();
  if (!call.is_forward()) {
    return tile.outputs() * taps * (call.scales() ? kNormTermCost : 1) <= kCodeCost;
  }
  const i64 arrays = call.is_tangent ? 2 : 1;
  const i64 loaded = arrays * call.windows.d.window * loaded_from_a_plane(call, tile);
  const i64 output_cost =
      call.saves == Saved::kOffsets ? greatest(kWinnerCost, taps / 2) : kOutputCost;
  return loaded + loaded / tile.input_chunk * move_cost + tile.outputs() * output_cost <= kCodeCost;
}

// A volume loads many rows for each plane, and a norm keeps much for each channel.
i64 preferred_vector(const PoolCall& call) {
  const i64 width = byte_width(call.input_type);
  const bool is_volume = call.is_forward() && call.windows.d.window > 1;
  const bool is_norm = call.scales() && call.channels > 1 && (!call.is_forward() || width <= 2);
  return (is_volume || is_norm ? kNarrowBytes : kVectorBytes) / width;
}

// Windows that overlap share loads within a taller tile. Narrow moves need one to spread the index
// arithmetic and to keep bytes in flight. So do halves in rows that keep their winners.
i64 preferred_rows(const PoolCall& call, const Tile& flat) {
  const WindowAxis<i64>& h = call.windows.h;
  const i64 width = byte_width(call.input_type);
  if (call.is_tangent) return h.extent() > h.stride ? kShortRows : 1;  // it loads two arrays
  const bool is_narrow =
      flat.input_chunk * width < kNarrowBytes && (!call.is_forward() || width <= 2);
  if (is_narrow || h.extent() > 2 * h.stride) return kTallRows;
  // A tall tile of short rows would spread each load of a warp over many cache lines.
  const bool has_short_rows =
      call.windows.w.size * pixel_bytes(call) <= kShortRowBytes && h.stride > 1;
  if (call.is_forward() && width >= 4 && call.windows.taps() * width >= kEnoughBytes &&
      (has_short_rows || h.extent() <= h.stride)) {
    return 1;
  }
  if (h.extent() <= h.stride) {
    return call.is_forward() && flat.input_chunk * width < kVectorBytes ? kShortRows : 1;
  }
  if (call.scales() && !call.is_forward()) return 1;
  if (call.scales()) return h.outputs % kNormRows == 0 || h.stride > 1 ? kNormRows : kTallRows;
  const bool keeps_winners = call.saves == Saved::kOffsets && call.channels == 1 && width <= 2;
  return call.is_forward() && (keeps_winners || call.windows.d.window > 1) ? kTallRows : kShortRows;
}

Tile smallest_tile(const PoolCall& call) { return tile_for(call, 1, 1, 1); }

// The widest, then tallest, tile that fits.
Tile choose_tile(const PoolCall& call, i64 narrow_columns) {
  const WindowAxis<i64>& h = call.windows.h;
  for (i64 vector = preferred_vector(call); vector >= 1; vector /= 2) {
    const i64 columns = least(narrow_columns, vector);
    const i64 tallest = preferred_rows(call, tile_for(call, vector, 1, columns));
    const i64 height = call.is_forward() ? h.outputs : ceil_div(h.size, h.stride);
    for (i64 rows = even_part(height, tallest); rows >= 1; rows /= 2) {
      const Tile tile = tile_for(call, vector, rows, columns);
      if (is_practical(call, tile, kMoveCost)) return tile;
    }
  }
  return smallest_tile(call);
}

}  // namespace

// The direct kernels add in another order, so this must not depend on alignment.
bool fits_a_tile(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  if (!call.windows.is_strided() || call.windows.taps() > kTaps) return false;
  for (const WindowAxis<i64>& axis : {d, h, w}) {
    if (greatest(axis.extent(), axis.stride) > kSpan) return false;
  }
  // A thread with a whole plane to itself would share no cache line with its neighbours.
  const bool is_global = call.windows.outputs() == 1 && call.windows.taps() > kGlobalTaps;
  return !is_global && fits_one_thread(call, smallest_tile(call));
}

Tile plain_tile(const PoolCall& call) { return choose_tile(call, unaligned_columns(call)); }

// A warp would read small unaligned samples from many cache lines at once, so a block stages them.
// That pays only with large tiles.
std::optional<Tile> tile_for_staged_input(const PoolCall& call, const Tile& plain) {
  const auto& [d, h, w] = call.windows;
  const i64 width = byte_width(call.input_type);
  if (call.is_derivative() || !plain.whole_pixels || plain.input_chunk * width >= kNarrowBytes ||
      call.windows.inputs() > kSmallSampleBytes / width / call.channels) {
    return {};
  }
  const i64 rows = even_part(h.outputs, kTallRows);
  for (i64 windows = kStagedWindows; windows >= rows; windows /= 2) {
    const i64 columns = even_part(w.outputs, ceil_div(windows, rows * call.channels));
    const Tile tile = tile_for(call, kVectorBytes / width, rows, greatest(columns, plain.columns));
    if (is_practical(call, tile, kStagedMoveCost)) return tile;
  }
  return {};
}

// One store may fill little of a sector. A small tile completes its sectors soonest, which pays
// unless windows reach far.
Tile scattering_tile(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  Tile tile = choose_tile(call, 1);
  const i64 store_bytes = tile.input_chunk * byte_width(call.input_type);
  const bool reaches_far = h.stride == 1 || h.extent() > 2 * h.stride || d.extent() > d.stride;
  if (!reaches_far && (tile.whole_pixels || store_bytes < kNarrowBytes)) {
    tile.rows = least(tile.rows, store_bytes <= 2 ? kShortRows : 1);
  }
  return tile;
}

}  // namespace baracuda::cuda
