// Lays out the sliding kernel's band. Alignment changes only the width of moves.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "ops/pool/cuda/separable/band_plan.h"

namespace baracuda::cuda {
namespace {

using namespace tuning::sliding;
namespace band = tuning::band;

constexpr Kernel kKernel{"ops/pool/cuda/separable/sliding.cuh", "pool_sliding", "SlidingConfig"};

constexpr i64 kBanks = 32, kAlignedCells = 4;

bool routes(const PoolCall& call) { return !call.is_forward() && call.selects(); }

// The columns that a task loads, in whole vectors of `unit` columns.
struct LoadedColumns {
  Range<i64> of_whole_row;  // leaves out the padding
  Range<i64> beside_own;    // from the start and from the end of a task's own

  LoadedColumns(const SlidingAxis& w, i64 unit) {
    const i64 first_real = floor_div(w.lead, w.dilation), halo = w.window - 1;
    const i64 real_end = floor_div(w.lead + (w.sources - 1) * w.source_stride, w.dilation) + 1;
    const auto from = [unit](i64 first, i64 end) -> Range<i64> {
      return {first, first + round_up(greatest<i64>(end - first, 0), unit)};
    };
    beside_own = from(first_real - round_up(first_real, unit), halo);
    const i64 first = greatest(first_real, beside_own.begin);
    of_whole_row = from(first, greatest(least(real_end, w.places() + halo), first + 1));
  }
};

bool has_empty_windows(const WindowAxis<i64>& axis) {
  return axis.dilation > 1 || axis.real_taps(0).empty() || axis.real_taps(axis.outputs - 1).empty();
}

bool is_dense(const SlidingAxis& axis) { return axis.dilation == 1 && axis.result_stride == 1; }

class Planner {
 public:
  // With `paired`, each element of the call is two halves of that type.
  Planner(const PoolCall& call, ElementType cell, std::optional<ElementType> paired = {})
      : call_(call),
        paired_(paired),
        cell_(cell),
        width_(byte_width(call.input_type)),
        h_(SlidingAxis::of(call.windows.h, call.is_forward())),
        w_(SlidingAxis::of(call.windows.w, call.is_forward())),
        is_narrow_(is_narrow_pixel(call) ||
                   (is_keyed() && !call.windows.h.is_unit() && pixel_bytes(call) <= kSectorBytes)),
        one_row_(h_.places() == 1 && h_.window == 1),
        keeps_rows_(h_.window - 1 <=
                    (call.channels <= kFewChannels ? kFewChannelsKeptRows : kKeptRows)) {}

  std::optional<KernelLaunch> plan(i64 shared_limit) {
    // The room for the band is an estimate, which padding may pass.
    for (i64 room = shared_limit; choose_tasks(room); room = room * 7 / 8) {
      cut_segments();
      choose_pitches();
      if (bytes() <= shared_limit) return launch();
    }
    return {};
  }

 private:
  i64 cell_bytes() const { return byte_width(cell_) * (routes(call_) ? 2 : 1); }
  i64 bytes() const { return layout_.cells(w_.window) * cell_bytes() + layout_.gathered_bytes; }

  // Elements that a thread could move together, on a side with `size` positions `stride` apart.
  i64 unbroken(i64 size, i64 stride) const {
    return call_.channels * (is_narrow_ && w_.dilation == 1 && stride == 1 ? size : 1);
  }

  // Single halves fill too little of a sector, so a small plane's results are written flat.
  bool gathers_planes() const {
    const bool is_small =
        greatest(h_.places(), w_.places()) <= kPlaneSide && keeps_rows_ && !one_row_;
    return is_small && call_.channels == 1 && w_.results % 2 == 1 && byte_width(cell_) == 4 &&
           width_ <= 2 && !call_.scales() && is_dense(h_) && is_dense(w_);
  }

  // The second-level cache takes about as long for a short write as for a whole line, and the
  // winners of a short row are a short write.
  bool stores_in_order() const {
    const i64 row = w_.results * call_.channels;
    return is_narrow_ && cell_ == ElementType::kU32 && is_keyed() && row <= kShortRow &&
           row % 4 == 0 && is_dense(w_);
  }

  bool keeps_many_rows() const { return keeps_rows_ && h_.window - 1 > kKeptRows; }

  // A window too tall to keep reloads its head, which is shortest where the rows nearly divide it.
  i64 band_rows() const {
    if (gathers_planes()) return h_.places();
    if (keeps_many_rows()) return even_part(h_.places(), kKeptRows);
    if (keeps_rows_) {
      const bool sums_single_halves = !call_.selects() && !call_.scales() && !is_narrow_ &&
                                      width_ == 2 && call_.channels % 2 == 1;
      const bool is_tall = (sums_single_halves && h_.window < kShortWindow) ||
                           (stores_in_order() && h_.window > kShortWindow);
      return even_part(h_.places(), is_tall ? kTallRows : kRows);
    }
    i64 best = kRows;
    for (i64 rows = kRows; 3 * rows >= 2 * kRows; --rows) {
      if (h_.window % rows < h_.window % best) best = rows;
    }
    return best;
  }

  // How much of a wide pixel a task takes. A whole cache line costs words nothing. It pays for
  // halves too if they have winners, unless the halo is dear or a task of `cells` could have a
  // whole row. A pixel that is not whole sectors is cut as seldom as its threads allow.
  i64 pixel_part(i64 cells) const {
    const i64 bytes = pixel_bytes(call_);
    if (bytes % kSectorBytes != 0 && bytes % 4 == 0 && call_.saves == Saved::kNothing)
      return band::kWholePixelBytes;
    const bool has_short_rows = 2 * w_.places() * band::kPixelBytes <= 3 * cells * width_;
    const bool takes_lines =
        width_ >= 4 || (is_keyed() && w_.window <= kLineWindow && !has_short_rows);
    return takes_lines && !one_row_ ? band::kLineBytes : band::kPixelBytes;
  }

  // The neighbouring cells of a thread. One with a single row keeps nothing, so it takes more.
  i64 widest_cells() const {
    if (one_row_) return kOneRowCellBytes / cell_bytes();
    return call_.saves == Saved::kOffsets ? kWinnerCells : kCellBytes / cell_bytes();
  }

  // The neighbouring elements that a thread loads, at most.
  i64 widest_source() const {
    if (gathers_planes()) return 1;
    if (!one_row_) return widest_cells();
    return is_narrow_ || width_ >= 4 ? kOneRowCells : 2 * kOneRowCells;
  }

  i64 widest_result() const {
    if (stores_in_order()) return kVectorBytes / width_;
    return is_narrow_ ? widest_source() : widest_cells();
  }

  bool choose_tasks(i64 shared_bytes) {
    const i64 rows = band_rows(), most = widest_source();
    const i64 vector = std::gcd(most, unbroken(w_.sources, w_.source_stride));
    // The cells of a row for each thread. Where the source is spread out, the results set them.
    const i64 each = w_.source_skip() > 1 ? most : vector;
    const LoadedColumns loaded(w_, vector / std::gcd(vector, call_.channels));
    const auto room = [&](i64 bytes, i64 threads) {
      const i64 cells =
          bytes / (cell_bytes() * rows * (is_narrow_ ? 2 : 1)) * band::kUsablePercent / 100;
      return one_row_ ? cells : least(cells, threads * each);
    };
    const i64 wanted =
        each * (keeps_many_rows() && each > 1 && width_ < 4 ? kTallThreads : kThreads);
    std::optional<Band> band =
        choose_band(call_, {one_row_ ? band::kOneRowCells : wanted,
                            room(least(band::kSharedBytes, shared_bytes), kMostThreads),
                            room(shared_bytes, band::kLoneThreads),
                            greatest(loaded.of_whole_row.size(), w_.places()),
                            loaded.beside_own.size(), pixel_part(wanted)});
    if (!band) return false;
    band->rows = rows;

    Range<i64> columns{loaded.beside_own.begin, band->columns + loaded.beside_own.end};
    if (band->columns == w_.places()) columns = loaded.of_whole_row;
    const i64 part =
        band->channels == call_.channels ? 0 : std::gcd<i64>(band->channels, call_.channels);
    source_vector_ = std::gcd(vector, part);
    result_vector_ =
        std::gcd(std::gcd(widest_result(), unbroken(w_.results, w_.result_stride)), part);
    const i64 vectors = ceil_div(band->tasks * columns.size() * band->channels,
                                 w_.source_skip() > 1 ? each : source_vector_);
    threads_ = whole_warps(one_row_ ? std::clamp(vectors / kOneRowVectors, least(vectors, kThreads),
                                                 band::kLoneThreads)
                                    : even_part(vectors, band::kLoneThreads));
    layout_ = {};
    layout_.band = *band;
    layout_.results_in_cell = cell_bytes() / byte_width(cell_);
    layout_.first_loaded = columns.begin;
    layout_.loaded = columns.size();
    layout_.along =
        call_.channels == 1 ? least(greatest(vector, result_vector_), widest_cells()) : 1;
    layout_.lanes_along_rows = is_narrow_ || one_row_;
    if (gathers_planes() && band->columns == w_.places()) {
      const i64 results = band->tasks * plane_results(call_.windows, call_.is_forward());
      const ElementType type = call_.is_forward() ? call_.output_type : call_.input_type;
      layout_.gathered_bytes = gathering_bytes(results, byte_width(type));
      if (is_keyed())
        layout_.gathered_bytes += gathering_bytes(results, byte_width(call_.saved_type));
    }
    return true;
  }

  // Gives each thread as many segments. Where lanes go along a row, an odd number of moves in a
  // segment spreads them over the banks.
  void cut_segments() {
    const Band& band = layout_.band;
    const i64 lanes = band.lines() * band.channels / (is_narrow_ ? 1 : result_vector_);
    const i64 own_columns = ceil_div<i64>(band.columns, greatest<i64>(threads_ / lanes, 1));
    const auto takes_totals = [&](i64 segment) {
      return !routes(call_) && w_.window - 1 > kHeadSegments * segment;
    };
    i64 segment = even_part(own_columns, one_row_ ? kOneRowSegment : kLongSegment);
    if (takes_totals(segment)) segment = greatest(segment, kShortSegment);
    if (layout_.lanes_along_rows)
      segment = (ceil_div<i64>(segment, layout_.along) | 1) * layout_.along;
    if (layout_.gathered_bytes > 0) segment = band.columns;
    layout_.band.segment = segment;
    layout_.totals = takes_totals(segment) ? w_.window / segment - 1 : 0;
    layout_.run = layout_.totals > kLongRun ? std::sqrt(layout_.totals) : 1;
  }

  // A pitch for at least `columns`, with which the lanes of a warp meet different banks.
  i64 pitch_for(i64 columns) const {
    const Band& band = layout_.band;
    const i64 cells = columns * band.channels;
    if (band.lines() == 1 || band.channels % kBanks == 0) return round_up(cells, kAlignedCells);
    if (!layout_.lanes_along_rows || layout_.segments() == 1) {
      return (ceil_div<i64>(columns, layout_.along) | 1) * layout_.along * band.channels;
    }
    const i64 covered = layout_.segments() * band.segment * band.channels;
    return covered + round_up(cells - covered, kBanks);
  }

  void choose_pitches() {
    const Band& band = layout_.band;
    const i64 first = layout_.first_loaded, end = first + layout_.loaded;
    const i64 columns = greatest(end - least<i64>(first, 0), band.columns + w_.window - 1 - first);
    if (4 * pitch_for(columns) > 5 * columns * band.channels) layout_.lanes_along_rows = false;
    layout_.pitch = pitch_for(columns);
    if (is_narrow_ && layout_.gathered_bytes == 0) {
      layout_.result_pitch = pitch_for(layout_.segments() * band.segment);
    }
  }

  bool is_keyed() const { return call_.is_forward() && call_.saves == Saved::kOffsets; }

  std::optional<KernelLaunch> launch() const {
    const Band& band = layout_.band;
    const i64 band_totals = keeps_rows_ ? 0 : h_.window / band.rows - 1;
    // A strip ends before its positions outgrow the key.
    const i64 positions = (1LL << (4 * byte_width(cell_) - 1)) - call_.windows.taps() -
                          band.columns - 2 * kVectorLead;
    const i64 most_rows = is_keyed() ? positions / w_.window : INT32_MAX;
    if (band_totals > kMostTotals ||
        most_rows < round_up<i64>(least(h_.places(), h_.window), band.rows))
      return {};

    const auto move = [&](bool of_input, i64 vector) {
      return of_input ? input_alignment(call_, vector) : output_alignment(call_, vector);
    };
    const auto& [d, h, w] = call_.windows;
    KernelSource source = band_source(call_, band);
    source.type("Cell", device_name(cell_))
        .type("Paired", paired_ ? device_name(*paired_) : "void")
        .aggregate(
            "cuda::SlidingLayout", "kLayout",
            constants_of(band) + ", " +
                listed({layout_.first_loaded, layout_.loaded, layout_.pitch, layout_.result_pitch,
                        layout_.totals, layout_.run, layout_.along, layout_.lanes_along_rows,
                        layout_.gathered_bytes, layout_.results_in_cell}))
        .constant("kBandTotals", band_totals)
        .constant("kSourceVector", source_vector_)
        .constant("kSourceMove", move(call_.is_forward(), source_vector_))
        .constant("kResultVector", result_vector_)
        .constant("kResultMove", move(!call_.is_forward(), result_vector_))
        .constant("kStoresInOrder", stores_in_order() && result_vector_ >= 4)
        .constant("kHasEmptyWindows",
                  has_empty_windows(d) || has_empty_windows(h) || has_empty_windows(w))
        .shared_bytes(bytes());
    return launch_in_strips(call_, source, kKernel, band, threads_, most_rows);
  }

  const PoolCall& call_;
  const std::optional<ElementType> paired_;
  const ElementType cell_;
  const i64 width_;  // of an element of x
  const SlidingAxis h_, w_;
  const bool is_narrow_, one_row_, keeps_rows_;
  SlidingLayout layout_{};
  i64 source_vector_ = 1, result_vector_ = 1, threads_ = 0;
};

// A selection treats neighbouring channels alike, so it can take two halves as one element.
std::optional<KernelLaunch> plan_pairs(PoolCall call, i64 shared_limit) {
  const ElementType half = call.input_type;
  if (!call.selects() || call.saves != Saved::kNothing || call.skips_nan || !is_float(half) ||
      byte_width(half) != 2 || call.output_type != half || call.channels % 2 == 1 ||
      input_alignment(call, 2) < 2 || output_alignment(call, 2) < 2) {
    return {};
  }
  call.channels /= 2;
  call.input_type = call.output_type = call.accumulator = ElementType::kU32;
  return Planner(call, ElementType::kU32, half).plan(shared_limit);
}

}  // namespace

std::optional<KernelLaunch> plan_sliding(const PoolCall& call, i64 shared_limit) {
  // Taps along d are added one after another.
  if (!call.selects() && call.windows.d.window > tuning::direct::kLongSum) return {};
  if (routes(call) && greatest(call.windows.h.window, call.windows.w.window) > kShortWindow)
    return {};
  if (auto launch = plan_pairs(call, shared_limit)) return launch;
  if (routes(call) || call.saves != Saved::kOffsets)
    return Planner(call, call.accumulator).plan(shared_limit);
  if (call.accumulator != ElementType::kF32) return {};
  if (byte_width(call.input_type) < (is_float(call.input_type) ? 4 : 2)) {
    if (auto launch = Planner(call, ElementType::kU32).plan(shared_limit)) return launch;
  }
  return Planner(call, ElementType::kI64).plan(shared_limit);
}

}  // namespace baracuda::cuda
