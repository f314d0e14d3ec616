// Lays out the sliding kernel's band. Alignment changes only the width of moves.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/band_plan.h"

namespace baracuda::cuda {
namespace {

using namespace tuning::sliding;
namespace band = tuning::band;

constexpr i64 kBanks = 32, kAlignedCells = 4;

struct Cell {
  ElementType type;
  i64 key_bits;  // below a winner key's value
};

// A tall window reloads its head, which is shortest where the band's height nearly divides it.
i64 band_rows(const SlidingAxis& h) {
  if (h.window - 1 <= kKeptRows) return even_part(h.line(), kRows);
  i64 best = kRows;
  for (i64 rows = kRows; 3 * rows >= 2 * kRows; --rows) {
    if (h.window % rows < h.window % best) best = rows;
  }
  return best;
}

// A pitch for `columns` that puts neighbouring rows in neighbouring banks.
i64 pitch_for(const Band& band, i64 columns) {
  const i64 cells = columns * band.channels;
  if (band.lines() == 1) return round_up(cells, kAlignedCells);
  if (band.channels >= kBanks) return cells;
  if (is_power_of_two(band.channels)) return (columns | 1) * band.channels;
  return round_up(cells - band.channels, kBanks) + band.channels;
}

bool has_empty_windows(const WindowAxis<i64>& axis) {
  return axis.dilation > 1 || axis.real_taps(0).empty() || axis.real_taps(axis.outputs - 1).empty();
}

std::optional<KernelLaunch> plan_with(const PoolCall& call, Cell cell, i64 shared_bytes) {
  const bool forward = call.is_forward();
  const SlidingAxis h = SlidingAxis::of(call.windows.h, forward);
  const SlidingAxis w = SlidingAxis::of(call.windows.w, forward);
  const i64 cell_bytes = byte_width(cell.type), halo = w.window - 1, rows = band_rows(h);
  const i64 band_totals = h.window - 1 > kKeptRows ? h.window / rows - 1 : 0;
  if (band_totals > kMostTotals) return {};

  // A thread with one row keeps nothing, so it takes wider vectors, and several.
  const bool one_row = rows == 1 && h.window == 1;
  const bool is_narrow = call.channels * byte_width(call.input_type) < kSectorBytes;
  const i64 in_row = is_narrow && w.is_dense() ? std::gcd(w.sources, w.results) : 1;
  const i64 widest = greatest<i64>((one_row ? 2 : 1) * kCellBytes / cell_bytes, 1);
  const i64 row_vector = std::gcd(least(widest, kAlignedCells), in_row * call.channels);

  // The columns that hold elements when one task takes the row, widened to whole vectors.
  const i64 unit = row_vector / std::gcd(row_vector, call.channels);
  const i64 first_real = floor_div(w.lead, w.dilation);
  const i64 aligned_start = first_real - round_up(first_real, unit);
  const i64 real_end = floor_div(w.lead + (w.sources - 1) * w.source_step, w.dilation) + 1;
  const i64 first_whole = greatest(first_real, aligned_start);
  const i64 whole_row =
      round_up(greatest<i64>(least(real_end, w.line() + halo) - first_whole, 1), unit);
  const i64 margin = round_up(halo - aligned_start, unit);

  const i64 room = shared_bytes / (cell_bytes * rows * (is_narrow ? 2 : 1)) * 5 / 6;
  std::optional<Band> chosen =
      choose_band(call, {one_row ? band::kLineCells : band::kThreads * row_vector,
                         one_row ? room : least(room, band::kMostThreads * row_vector),
                         greatest(whole_row, w.line()), margin});
  if (!chosen) return {};
  SlidingLayout layout{*chosen, 0, 0, 0, 0, 0, 1};
  Band& band = layout.band;
  band.rows = rows;
  const bool is_whole = band.columns >= w.line();
  if (is_whole) band.columns = w.line();
  layout.first_loaded = is_whole ? first_whole : aligned_start;
  layout.loaded = is_whole ? whole_row : band.columns + margin;

  const i64 source_vector =
      std::gcd<i64>(row_vector, band.channels * (band.channels == call.channels ? in_row : 1));
  const i64 result_vector =
      is_narrow ? source_vector
                : std::gcd(source_vector, greatest<i64>(kCellBytes / cell_bytes, 1));
  const i64 vectors = band.tasks * layout.loaded * band.channels / source_vector;
  const i64 threads = whole_warps(
      one_row ? std::clamp(vectors / 8, least(vectors, band::kThreads), band::kMostThreads)
              : even_part(vectors, band::kMostThreads));

  // Segments that give each thread as many, and along one row an odd length against bank conflicts.
  const i64 lanes = band.lines() * band.channels / (is_narrow ? 1 : result_vector);
  const i64 side_by_side = greatest<i64>(threads / lanes, 1);
  band.segment =
      even_part(ceil_div<i64>(band.columns, side_by_side), one_row ? kLineSegment : kSegment);
  if (halo > kHeadSegments * band.segment)
    band.segment = greatest<i64>(band.segment, least<i64>(band.columns, kRows - 3));
  if (one_row) band.segment |= 1;
  layout.totals = halo > kHeadSegments * band.segment ? w.window / band.segment - 1 : 0;
  if (layout.totals > kLongRun) layout.run = std::sqrt(layout.totals);

  const i64 first = layout.first_loaded, end = first + layout.loaded;
  layout.pitch = pitch_for(band, greatest(end - least<i64>(first, 0), band.columns + halo - first));
  if (is_narrow) layout.result_pitch = pitch_for(band, layout.segments() * band.segment);
  const i64 bytes = layout.cells(w.window) * cell_bytes;
  if (bytes > shared_bytes) return plan_with(call, cell, shared_bytes * 2 / 3);

  const i64 positions = (1LL << (cell.key_bits - 1)) - call.windows.taps() - band.columns;
  const i64 most_rows = call.saves == Saved::kOffsets ? positions / w.window : INT32_MAX;
  if (most_rows < round_up(least(h.line(), h.window), rows)) return {};

  const i64 input_move = input_alignment(call, forward ? source_vector : result_vector);
  const i64 output_move = output_alignment(call, forward ? result_vector : source_vector);
  const auto& windows = call.windows;
  KernelSource source = band_source(call, band);
  source.type("Cell", device_name(cell.type))
      .constant("int kKeyBits", cell.key_bits)
      .constant("cuda::SlidingLayout kLayout",
                constants_of(band) + ", " +
                    listed({layout.first_loaded, layout.loaded, layout.pitch, layout.result_pitch,
                            layout.totals, layout.run}))
      .constant("int kBandTotals", band_totals)
      .constant("int kSourceVector", source_vector)
      .constant("int kSourceMove", forward ? input_move : output_move)
      .constant("int kResultVector", result_vector)
      .constant("int kResultMove", forward ? output_move : input_move)
      .constant("bool kHasEmptyWindows", has_empty_windows(windows.d) ||
                                             has_empty_windows(windows.h) ||
                                             has_empty_windows(windows.w))
      .shared_bytes(bytes);
  return launch_in_strips(call, source, "pool_sliding", "pool_sliding", band, threads, most_rows);
}

}  // namespace

std::optional<KernelLaunch> plan_sliding(const PoolCall& given, i64 shared_limit) {
  const PoolCall call = with_unpooled_axes_folded(given);
  const i64 bytes = least(band::kSharedBytes, shared_limit);
  if (call.saves != Saved::kOffsets) return plan_with(call, {call.accumulator, 32}, bytes);
  if (call.accumulator != ElementType::kF32) return {};
  if (call.input_type != ElementType::kF32) {
    const i64 spare_bits = call.input_type == ElementType::kF16 ? 13 : 16;  // of its f32 value
    if (auto launch = plan_with(call, {ElementType::kI32, spare_bits}, bytes)) return launch;
  }
  return plan_with(call, {ElementType::kI64, 32}, bytes);
}

}  // namespace baracuda::cuda
