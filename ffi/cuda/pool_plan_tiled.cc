// Picks a tile from the window, the row lengths and the buffers' alignment.
#include <numeric>

#include "cuda/pool_plan.h"

namespace baracuda::cuda {
namespace {

using namespace tuning::tiled;

constexpr i64 kRescueBits = 32;  // one for each output of a norm

struct Tile {
  bool whole_pixels = false;
  i64 rows = 1, columns = 1, channels = 1;
  i64 input_chunk = 1, output_chunk = 1;  // elements moved by one instruction
};

// Narrow moves need a wider tile to spread the index arithmetic, the more so where it cannot be
// tall. Forward, lanes that are further apart otherwise pay only where they share loads.
i64 unaligned_columns(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const i64 step = w.stride * call.channels * byte_width(call.input_type);
  const i64 row = call.is_forward() ? w.outputs : ceil_div(w.size, w.stride);
  if (h.size == 1) return even_part(row, ceil_div(kVectorBytes, step));
  if (call.is_forward() && w.extent() <= w.stride) return 1;
  if (row * step <= kVectorBytes && (!call.is_forward() || w.stride == 1)) return row;
  return kNarrowBytes / step;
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

bool fits_one_thread(const PoolCall& call, const Tile& tile) {
  const auto& [d, h, w] = call.windows;
  const bool forward = call.is_forward();
  // The positions of the source under a tile, dilation gaps included.
  const auto span = [&](const WindowAxis<i64>& axis, i64 windows) {
    return forward ? (windows - 1) * axis.stride + axis.extent()
                   : windows - 1 + ceil_div(axis.extent(), axis.stride);
  };
  const auto read = [&](const WindowAxis<i64>& axis, i64 windows) {
    return least(span(axis, windows), windows * axis.window);
  };
  const i64 taps = call.windows.taps();
  const i64 outputs = tile.rows * tile.columns * tile.channels;
  const i64 patch = span(d, 1) * span(h, tile.rows) * span(w, tile.columns);
  const i64 loaded = read(h, tile.rows) * read(w, tile.columns) * tile.channels;
  const i64 sums = forward ? outputs : outputs * d.stride * h.stride * w.stride;
  const auto words_of = [&](i64 elements, ElementType type) {
    const i64 width = byte_width(type);
    return ceil_div<i64>(elements * width, least<i64>(4, tile.input_chunk * width));
  };
  i64 words = words_of(loaded, forward ? call.input_type : call.output_type) +
              words_of(sums, call.accumulator);
  if (call.reads_x()) words += words_of(sums, call.input_type);
  if (!forward && call.saves >= Saved::kIndices) words += words_of(loaded, call.saved_type);
  const i64 calls = call.op == PoolOp::kNormP ? outputs * taps : 0;
  return words <= kWords && patch <= kPatch && calls <= kPowerCalls &&
         (!call.scales() || outputs <= kRescueBits) &&
         (forward ? outputs : patch * tile.channels) * taps <=
             (forward ? kForwardSteps : kBackwardSteps);
}

// A volume loads many rows for each plane, and a norm keeps much for each channel.
i64 preferred_vector(const PoolCall& call) {
  const i64 width = byte_width(call.input_type);
  const bool is_volume = call.is_forward() && call.windows.d.window > 1;
  const bool is_norm = call.scales() && call.channels > 1 && (!call.is_forward() || width <= 2);
  return (is_volume || is_norm ? kNarrowBytes : kVectorBytes) / width;
}

// Windows that overlap share loads within a taller tile, and narrow moves need one to spread the
// index arithmetic. So do halves in rows that keep their winners.
i64 preferred_rows(const PoolCall& call, const Tile& flat) {
  const WindowAxis<i64>& h = call.windows.h;
  const i64 width = byte_width(call.input_type);
  const bool is_narrow =
      flat.input_chunk * width < kNarrowBytes && (!call.is_forward() || width <= 2);
  if (is_narrow || h.extent() > 2 * h.stride) return kTallRows;
  if (h.extent() <= h.stride && flat.whole_pixels && flat.input_chunk * width < kVectorBytes)
    return kPairRows;
  if (h.extent() <= h.stride || (call.scales() && !call.is_forward())) return 1;
  if (call.scales()) return kNormRows;
  const bool keeps_winners = call.saves == Saved::kOffsets && call.channels == 1 && width <= 2;
  return call.is_forward() && (keeps_winners || call.windows.d.window > 1) ? kTallRows : 2;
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
      if (fits_one_thread(call, tile)) return tile;
    }
  }
  return smallest_tile(call);
}

// A warp would read small unaligned samples from many cache lines at once, so a block stages them.
// That pays only with large tiles.
std::optional<Tile> tile_for_staged_input(const PoolCall& call, const Tile& plain) {
  const auto& [d, h, w] = call.windows;
  const i64 width = byte_width(call.input_type);
  if (!call.is_forward() || !plain.whole_pixels || plain.input_chunk * width >= kNarrowBytes ||
      call.windows.inputs() > kSmallSampleBytes / width / call.channels) {
    return {};
  }
  const i64 rows = even_part(h.outputs, kTallRows);
  for (i64 windows = kStagedWindows; windows >= rows; windows /= 2) {
    const i64 columns = even_part(w.outputs, ceil_div(windows, rows * call.channels));
    const Tile tile = tile_for(call, kVectorBytes / width, rows, greatest(columns, plain.columns));
    if (fits_one_thread(call, tile)) return tile;
  }
  return {};
}

// The threads of a block that stages whole groups of tiles, with `bytes` for each; 0 if none fits.
i64 staging_threads(i64 group, i64 bytes) {
  const i64 fitting = least(kStagedBytes / bytes / kWarp * kWarp, kMostStagingThreads);
  return least(greatest(kBlockThreads, group), fitting) / group * group;
}

i64 result_bytes(const PoolCall& call, i64 elements) {
  if (!call.is_forward()) return elements * byte_width(call.input_type);
  const i64 saved = call.saves != Saved::kNothing ? byte_width(call.saved_type) : 0;
  return elements * (byte_width(call.output_type) + saved);
}

struct Block {
  Tile tile;
  i64 staging_threads = 0;  // 0 if each thread stores its own results
  i64 staged_inputs = 0;    // elements of x
};

std::optional<Block> block_of_samples(const PoolCall& call, const Tile& tile) {
  const auto& [d, h, w] = call.windows;
  const i64 tiles = d.outputs * ceil_div(h.outputs, tile.rows) * ceil_div(w.outputs, tile.columns);
  const i64 sample = call.windows.inputs() * call.channels;
  const i64 threads =
      staging_threads(tiles, ceil_div(sample * byte_width(call.input_type), tiles) +
                                 result_bytes(call, tile.rows * tile.columns * tile.channels));
  if (threads == 0) return {};
  return Block{tile, threads, threads / tiles * sample};
}

// Only whole rows of tiles follow each other in memory, unless a tile has one row.
Block block_of_rows(const PoolCall& call, const Tile& tile) {
  const auto& [d, h, w] = call.windows;
  const bool forward = call.is_forward();
  const i64 rows = tile.rows * (forward ? 1 : h.stride),
            columns = tile.columns * (forward ? 1 : w.stride);
  const bool coalesces =
      (forward ? tile.output_chunk : tile.input_chunk) == columns * tile.channels;
  if (!tile.whole_pixels || coalesces || (!forward && d.stride > 1)) return {tile};
  const i64 tiles = rows == 1 ? 1 : ceil_div(forward ? w.outputs : w.size, columns);
  return {tile, staging_threads(tiles, result_bytes(call, rows * columns * tile.channels))};
}

Block choose_block(const PoolCall& call) {
  const Tile wide = choose_tile(call, unaligned_columns(call));
  if (const auto large = tile_for_staged_input(call, wide)) {
    if (const auto block = block_of_samples(call, *large)) return *block;
  }
  const Block block = block_of_rows(call, wide);
  // Unless they are staged, the stores of a wide tile of dx each fill little of a sector.
  const bool scatters = !call.is_forward() && call.windows.w.stride > 1 && !block.staging_threads;
  return scatters ? Block{choose_tile(call, 1)} : block;
}

// Extents come at launch, so that one kernel serves many shapes.
Windows<i64> without_extents(Windows<i64> windows) {
  for (WindowAxis<i64>* axis : {&windows.d, &windows.h, &windows.w}) axis->size = axis->outputs = 1;
  return windows;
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

KernelLaunch plan_tiled(const PoolCall& call) {
  const auto [tile, staging, staged_inputs] = choose_block(call);
  const auto& [d, h, w] = call.windows;
  i64 threads = call.batch;
  const auto cut = [&threads](i64 extent, i64 tile_extent) {
    const i64 tiles = ceil_div(extent, tile_extent);
    threads *= tiles;
    return Divider::by(tiles);
  };
  const auto extents = [&](const WindowAxis<i64>& axis, i64 windows) -> AxisExtents {
    return {axis.size, axis.outputs,
            call.is_forward() ? cut(axis.outputs, windows) : cut(axis.size, windows * axis.stride)};
  };
  PoolArguments arguments = pool_arguments(call);
  const i64 block_threads = staging ? staging : kBlockThreads;
  arguments.tiled = {0,
                     block_threads,
                     call.channels,
                     call.input_elements(),
                     staged_inputs,
                     cut(call.channels, tile.channels),
                     extents(d, 1),
                     extents(h, tile.rows),
                     extents(w, tile.columns)};
  arguments.tiled.threads = threads;

  return pool_source(call, without_extents(call.windows), greatest(tile.rows, tile.columns))
      .constant("int kRank", !d.is_unit()   ? 3
                             : !h.is_unit() ? 2
                                            : 1)
      .constant("bool kWholePixels", tile.whole_pixels)
      .constant("bool kStagesResults", staging > 0)
      .constant("int kStagedInputs", round_up(staged_inputs, kStagedInputUnit))
      .constant("int kTileRows", tile.rows)
      .constant("int kTileColumns", tile.columns)
      .constant("int kTileChannels", tile.channels)
      .constant("int kInputChunk", tile.input_chunk)
      .constant("int kOutputChunk", tile.output_chunk)
      .launch("pool_tiled", call.is_forward() ? "pool_forward_tiled" : "pool_backward_tiled",
              label_of(call), ceil_div(threads, block_threads), whole_warps(block_threads),
              arguments);
}

}  // namespace baracuda::cuda
