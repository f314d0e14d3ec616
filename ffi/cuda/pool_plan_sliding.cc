// Lays out the sliding kernel's band. Alignment changes only the width of moves.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "cuda/band_plan.h"

namespace baracuda::cuda {
namespace {

using namespace tuning::sliding;
namespace band = tuning::band;

constexpr i64 kBanks = 32, kAlignedCells = 4;

struct Cell {
  ElementType type;
  i64 key_bits;  // below the value of a winner key
};

// A tall window reloads its head, which is shortest where the band's height nearly divides it.
i64 band_rows(const SlidingAxis& h) {
  if (h.window - 1 <= kKeptRows) return even_part(h.line(), h.window > kRows ? kTallRows : kRows);
  i64 best = kRows;
  for (i64 rows = kRows; 3 * rows >= 2 * kRows; --rows) {
    if (h.window % rows < h.window % best) best = rows;
  }
  return best;
}

// The columns that a task loads, in whole vectors of `unit` columns.
struct LoadedColumns {
  Range<i64> of_whole_row;  // leaves out the padding
  Range<i64> beside_own;    // from the start and from the end of a task's own

  LoadedColumns(const SlidingAxis& w, i64 unit) {
    const i64 first_real = floor_div(w.lead, w.dilation), halo = w.window - 1;
    const i64 real_end = floor_div(w.lead + (w.sources - 1) * w.source_step, w.dilation) + 1;
    const auto from = [unit](i64 first, i64 end) -> Range<i64> {
      return {first, first + round_up(greatest<i64>(end - first, 0), unit)};
    };
    beside_own = from(first_real - round_up(first_real, unit), halo);
    const i64 first = greatest(first_real, beside_own.begin);
    of_whole_row = from(first, greatest(least(real_end, w.line() + halo), first + 1));
  }
};

// Gives each thread as many segments. Where lanes go along a row, an odd number of moves in a
// segment spreads them over the banks.
void cut_segments(SlidingLayout& layout, i64 window, i64 side_by_side) {
  Band& band = layout.band;
  i64 segment =
      even_part(ceil_div<i64>(band.columns, side_by_side), band.rows > 1 ? kSegment : kLineSegment);
  if (window - 1 > kHeadSegments * segment) segment = greatest(segment, kShortSegment);
  if (layout.lanes_along_rows) segment = (ceil_div<i64>(segment, layout.along) | 1) * layout.along;
  band.segment = segment;
  layout.totals = window - 1 > kHeadSegments * segment ? window / segment - 1 : 0;
  layout.run = layout.totals > kLongRun ? std::sqrt(layout.totals) : 1;
}

// A pitch for at least `columns`, with which the lanes of a warp meet different banks.
i64 pitch_for(const SlidingLayout& layout, i64 columns) {
  const Band& band = layout.band;
  if (band.lines() == 1 || band.channels >= kBanks)
    return round_up(columns * band.channels, kAlignedCells);
  if (!layout.lanes_along_rows || layout.segments() == 1) {
    return (ceil_div<i64>(columns, layout.along) | 1) * layout.along * band.channels;
  }
  const i64 covered = layout.segments() * band.segment * band.channels;
  return covered + round_up(columns * band.channels - covered, kBanks);
}

bool has_empty_windows(const WindowAxis<i64>& axis) {
  return axis.dilation > 1 || axis.real_taps(0).empty() || axis.real_taps(axis.outputs - 1).empty();
}

std::optional<KernelLaunch> plan_with(const PoolCall& call, Cell cell, i64 shared_limit) {
  const bool forward = call.is_forward();
  const SlidingAxis h = SlidingAxis::of(call.windows.h, forward);
  const SlidingAxis w = SlidingAxis::of(call.windows.w, forward);
  const i64 cell_bytes = byte_width(cell.type), rows = band_rows(h);
  const i64 band_totals = h.window - 1 > kKeptRows ? h.window / rows - 1 : 0;
  if (band_totals > kMostTotals) return {};

  // A thread with one row keeps nothing, so it takes wider vectors, and several.
  const bool one_row = rows == 1 && h.window == 1;
  const bool is_narrow = call.channels * byte_width(call.input_type) < kSectorBytes;
  const i64 unbroken = is_narrow && w.is_dense() ? std::gcd(w.sources, w.results) : 1;
  const i64 widest = greatest<i64>(kCellBytes / cell_bytes, 1);
  const i64 vector = std::gcd(one_row ? 2 * widest : widest, unbroken * call.channels);
  const LoadedColumns loaded(w, vector / std::gcd(vector, call.channels));

  const auto room = [&](i64 bytes, i64 threads) {
    const i64 cells = bytes / (cell_bytes * rows * (is_narrow ? 2 : 1)) * 5 / 6;
    return one_row ? cells : least(cells, threads * vector);
  };
  const std::optional<Band> chosen =
      choose_band(call, {one_row ? band::kLineCells : band::kThreads * vector,
                         room(least(band::kSharedBytes, shared_limit), band::kMostThreads),
                         room(shared_limit, band::kLoneThreads),
                         greatest(loaded.of_whole_row.size(), w.line()), loaded.beside_own.size()});
  if (!chosen) return {};
  const Range<i64> columns =
      chosen->columns == w.line()
          ? loaded.of_whole_row
          : Range<i64>{loaded.beside_own.begin, chosen->columns + loaded.beside_own.end};
  const i64 source_vector =
      chosen->channels == call.channels
          ? vector
          : std::gcd<i64>(vector, std::gcd<i64>(chosen->channels, call.channels));
  const i64 result_vector = is_narrow ? source_vector : std::gcd(source_vector, widest);
  const i64 vectors = chosen->tasks * columns.size() * chosen->channels / source_vector;
  const i64 threads =
      whole_warps(one_row ? std::clamp(vectors / kLineVectors, least(vectors, band::kThreads),
                                       band::kLoneThreads)
                          : even_part(vectors, band::kLoneThreads));

  SlidingLayout layout{*chosen,
                       int(columns.begin),
                       int(columns.size()),
                       0,
                       0,
                       0,
                       1,
                       int(call.channels == 1 ? least(vector, widest) : 1),
                       is_narrow || one_row};
  Band& band = layout.band;
  band.rows = rows;
  const i64 lanes = band.lines() * band.channels / (is_narrow ? 1 : result_vector);
  const i64 spanned = greatest(columns.end - least<i64>(columns.begin, 0),
                               band.columns + w.window - 1 - columns.begin);
  cut_segments(layout, w.window, greatest<i64>(threads / lanes, 1));
  if (pitch_for(layout, spanned) > spanned * band.channels * 5 / 4) layout.lanes_along_rows = false;
  layout.pitch = pitch_for(layout, spanned);
  if (is_narrow) layout.result_pitch = pitch_for(layout, layout.segments() * band.segment);
  const i64 bytes = layout.cells(w.window) * cell_bytes;
  if (bytes > shared_limit) return plan_with(call, cell, shared_limit * 2 / 3);

  // A strip ends before its positions outgrow the key.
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
                            layout.totals, layout.run, layout.along, layout.lanes_along_rows}))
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
  if (call.saves != Saved::kOffsets) return plan_with(call, {call.accumulator, 32}, shared_limit);
  if (call.accumulator != ElementType::kF32) return {};
  if (call.input_type != ElementType::kF32) {
    const i64 spare_bits = call.input_type == ElementType::kF16 ? 13 : 16;  // of its f32 value
    if (auto launch = plan_with(call, {ElementType::kI32, spare_bits}, shared_limit)) return launch;
  }
  return plan_with(call, {ElementType::kI64, 32}, shared_limit);
}

}  // namespace baracuda::cuda
