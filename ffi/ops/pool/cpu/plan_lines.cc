// Cuts a forward pass, or the gradient of a sum, into blocks of its result. Sizes are in elements.
#include <algorithm>

#include "ops/pool/cpu/kernels.h"
#include "ops/pool/cpu/plan.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kLine = 2048;            // merged along w at once: with its totals, it stays in L1
constexpr i64 kChunkSpan = 32768;      // under the taps of one chunk
constexpr i64 kMostChunks = 16;        // of a window that overlaps many others
constexpr i64 kLongestLine = 1 << 26;  // of such a chunk, so that its words are numbered in 32 bits
constexpr i64 kBand = 1 << 17;         // of lines that slide down: it stays in L2
constexpr i64 kSegmentOverlaps = 3;    // a segment is this many times what its neighbour rereads
constexpr i64 kPieceWork = 1 << 16;
constexpr i64 kSampleTasks = 64;  // that keep all cores busy on one sample

// For windows that are merged whole, with no lines.
constexpr i64 kWholeTaps = 1024, kWholeOverlap = 4;
constexpr i64 kWholeSweep = 1024;  // elements that repay the call of a sweep
constexpr i64 kWholePixel = 128;   // channels from which several rows gain too

// Rough cycles, for choosing between methods.
constexpr double kTapCost = 1.5, kGatherCost = 20, kTransposedCost = 6, kTreeCost = 150,
                 kScanCost = 8;
constexpr i64 kSlidingRowCost = 60;

// How far a run of fractional windows may extend past whole strides. Their starts are rounded
// twice, in f32.
i64 jitter(const WindowAxis<i64>& axis) {
  return axis.placement == Placement::kFractional ? 3 + (axis.size >> 19) : 0;
}

// What slide.h does with some taps, and its cost for each vector of a line.
struct Sliding {
  double cost;
  bool groups, scans;
};

Sliding estimate_sliding(i64 taps, i64 stride) {
  if (taps <= kFewTaps) return {(taps + 1) * kTapCost, false, false};
  if (stride >= kScannedStride) return {kScanCost, false, true};
  const i64 size = group_size(stride);
  const Sliding rest = estimate_sliding(taps / size, stride * size);
  return {(size + 1) * kTapCost + rest.cost, true, rest.scans};
}

class Planner {
 public:
  Planner(const PoolCall& call, bool may_cut_windows, bool reads_ahead)
      : call_(call),
        forward_(call.is_forward()),
        d_(call.windows.d),
        h_(call.windows.h),
        w_(call.windows.w) {
    plan_.depth = results(d_);
    plan_.height = results(h_);
    plan_.width = results(w_);
    plan_.channels = call.channels;
    plan_.reads_ahead = reads_ahead;
    choose_slices();
    if (takes_whole_windows()) {
      choose_whole_windows();
      return;
    }
    choose_segments();
    choose_bands();
    choose_row_method();
    if (forward_ && may_cut_windows) choose_pieces();
    plan_.reads_in_place = needs_no_copy() && plan_.row_method == RowMethod::kDirect &&
                           plan_.pieces == 1 && plan_.taps_per_chunk == w_.window;
  }

  PoolPlan result() {
    const i64 segment = plan_.segment * plan_.slice;
    const bool slides = plan_.row_method == RowMethod::kSliding || (!forward_ && w_.stride > 1);
    plan_.band_length = with_slack((plan_.lines + 1) * plan_.pitch);
    plan_.line_length = with_slack(plan_.pitch);
    plan_.slide_length = slides ? with_slack(plan_.rows_at_once * plan_.spaced_pitch) : 0;
    plan_.tree_length =
        plan_.row_method == RowMethod::kTree ? with_slack(kTreePixels * plan_.slice) : 0;
    plan_.segment_length = with_slack(segment);
    plan_.total_length = with_slack(plan_.rows_at_once * segment);

    const i64 fields = forward_ && call_.saves == Saved::kOffsets ? 2 : 1;
    const i64 of_lines = plan_.band_length + 2 * plan_.line_length + 3 * plan_.slide_length +
                         plan_.tree_length + 2 * plan_.total_length;
    const i64 of_tables = forward_ ? 3 * plan_.segment_length + plan_.total_length
                                   : plan_.slide_length + plan_.line_length;
    const size_t word = byte_width(call_.accumulator);
    return {blocks(),
            plan_.pieces,
            work() / plan_.pieces,
            (fields * of_lines + of_tables) * word,
            fields * plan_.total_length * word,
            [plan = plan_, run = pool_kernels().pool_lines](const PoolCall& call, Range<i64> tasks,
                                                            Pieces pieces, void* scratch) {
              run(call, plan, tasks, pieces, scratch);
            }};
  }

  void describe(Path& path) const {
    constexpr const char* kRowMethods[] = {"direct", "sliding", "tree", "whole"};
    const bool slides = plan_.row_method == RowMethod::kSliding;
    path["kernel"] = "lines";
    path["bands"] = ceil_div(plan_.height, plan_.band);
    path["segments"] = ceil_div(plan_.width, plan_.segment);
    path["slices"] = plan_.slices;
    path["rows_at_once"] = plan_.rows_at_once;
    path["slides_down"] = plan_.slides_down;
    path["phases"] = plan_.slides_down ? plan_.phases : 1;
    path["row_method"] = kRowMethods[int(plan_.row_method)];
    path["groups_taps"] = slides && sliding_along_w().groups;
    path["scans"] = slides && sliding_along_w().scans;
    path["gathers"] =
        forward_ && is_gathered(w_, plan_.slice, vector_bytes() / byte_width(call_.accumulator));
    path["chunks"] = ceil_div(taps_along_w(), plan_.taps_per_chunk);
    path["pieces"] = plan_.pieces;
    if (plan_.pieces > 1) path["cut_axis"] = std::string(1, "dhw"[plan_.cut_axis]);
    path["reads_in_place"] = plan_.reads_in_place;
    path["reads_ahead"] = plan_.reads_ahead;
  }

 private:
  i64 results(const WindowAxis<i64>& axis) const { return forward_ ? axis.outputs : axis.size; }

  // The most positions of the source that contribute to one of the result.
  i64 footprint_size(const WindowAxis<i64>& axis) const {
    if (forward_) return fit(axis.size, 1, axis.window);
    if (!axis.is_strided()) return ceil_div(axis.outputs, axis.size) + 1;
    return least(ceil_div(axis.window, axis.dilation == 1 ? axis.stride : 1), axis.outputs);
  }

  // How many windows cover one row. It is 1 where they cannot slide, because their rows do not line
  // up.
  i64 overlap_down() const {
    if (!h_.is_strided() || (h_.stride > 1 && h_.dilation > 1)) return 1;
    return fit(least(h_.window, h_.size), h_.stride, h_.outputs);
  }

  // The most adaptive windows that cover a segment of dx.
  i64 windows_on_segment() const { return plan_.segment * w_.outputs / w_.size + 2; }

  // What is cut into chunks. In the gradient of adaptive windows, those are the windows.
  i64 taps_along_w() const {
    return forward_ || w_.is_strided() ? w_.window : windows_on_segment();
  }

  Sliding sliding_along_w() const {
    return estimate_sliding(plan_.taps_per_chunk, w_.dilation * plan_.slice);
  }

  // Where merging each window on its own takes no more loads and stores than lines would. Lines
  // read several rows at once, and convert an element once however many windows hold it.
  bool takes_whole_windows() const {
    if (!forward_ || call_.samples || call_.channels % kWidestVector != 0) return false;
    const i64 rows = footprint_size(d_) * footprint_size(h_), taps = footprint_size(w_);
    const bool is_cheaper = rows * (taps + 1.0) <= (rows + 2.0) * w_.stride + taps + 1 &&
                            taps <= kWholeOverlap * w_.stride;
    const bool overlaps = w_.is_strided() && taps > w_.stride;
    const bool gains = rows == 1 ? !needs_no_copy() : plan_.slice >= kWholePixel && !overlaps;
    return is_cheaper && gains && overlap_down() <= kFewTaps && rows <= kWholeTaps / taps &&
           plan_.slice <= kPieceWork / (rows * taps) &&
           taps * plan_.slice * w_.outputs >= kWholeSweep * whole_sweeps();
  }

  // Of one row. The windows inside it share a sweep, and each of the others has its own.
  i64 whole_sweeps() const {
    const i64 inside = uncut_windows(w_, false).size();
    return inside > 0 ? greatest<i64>(w_.outputs - inside, 0) + 1 : w_.outputs;
  }

  // Whether a line would equal a row of the source.
  bool needs_no_copy() const {
    const bool lifts_nothing = is_one_of(call_.op, PoolOp::kMax, PoolOp::kAverage) &&
                               call_.input_type == call_.accumulator && !call_.skips_nan;
    return forward_ && lifts_nothing && call_.saves == Saved::kNothing && d_.is_unit() &&
           h_.is_unpooled() && w_.is_strided() && plan_.slices == 1;
  }

  void choose_whole_windows() {
    const i64 pixel = plan_.slice * footprint_size(d_) * footprint_size(h_) * footprint_size(w_);
    const i64 pixels = least(fit(kLine, plan_.slice, kLine), fit(kPieceWork, pixel, kLine));
    plan_.row_method = RowMethod::kWhole;
    plan_.segment = evened(plan_.width, least(pixels, plan_.width));
    plan_.rows_at_once = fit(pixels, plan_.segment, least(plan_.height, kMostLines));
    plan_.band = evened(
        plan_.height, fit(kPieceWork / 2, pixel * plan_.segment, least(plan_.height, kMostLines)));
    plan_.lines = plan_.pitch = plan_.spaced_pitch = 0;
    plan_.slides_down = false;
    plan_.phases = 1;
    plan_.taps_per_chunk = w_.window;
  }

  void choose_slices() {
    const i64 shared = w_.is_strided() ? greatest<i64>(w_.extent() - w_.stride, 0) : 0;
    const i64 pixels =
        std::clamp<i64>((kSegmentOverlaps + 1) * shared + w_.stride, 1, w_.size + w_.extent());
    const i64 lines = overlap_down() > kFewTaps ? least(overlap_down(), kMostLines) : 1;
    plan_.slice = slice_within(least(kChunkSpan, kBand / lines) / pixels, call_.channels);
    plan_.slices = ceil_div(call_.channels, plan_.slice);
  }

  // The fewest taps in a chunk. Each chunk is a pass over the row, so their number must not grow
  // with the window. The lines then leave the cache, but stay shorter than the source and the
  // result together.
  i64 taps_for_linear_time() const {
    if (!w_.is_strided() || w_.window / w_.stride <= kMostChunks) return 0;
    const i64 span = w_.outputs * w_.stride, extent = least(w_.extent(), w_.size + w_.outputs);
    return least(least(extent / kMostChunks + 1, span), kLongestLine / plan_.slice) / w_.dilation;
  }

  void choose_segments() {
    const i64 slice = plan_.slice;
    if (!forward_ && !w_.is_strided()) {
      plan_.segment = evened(w_.size, fit(kLine, slice * ceil_div(w_.outputs, w_.size), w_.size));
      plan_.taps_per_chunk = fit(kChunkSpan, slice, windows_on_segment());
      plan_.pitch = plan_.spaced_pitch = round_up(plan_.taps_per_chunk * slice, kWidestVector);
      return;
    }
    plan_.taps_per_chunk = fit(kChunkSpan / slice, w_.dilation, least(w_.window, kLongestSum));
    plan_.taps_per_chunk = greatest(plan_.taps_per_chunk, taps_for_linear_time());
    const i64 extent = (plan_.taps_per_chunk - 1) * w_.dilation + 1,
              stride = forward_ ? w_.stride : 1;
    const i64 shared = w_.is_strided() ? extent - stride : 0;
    const i64 columns = greatest(kLine / slice, kSegmentOverlaps * shared);
    plan_.segment = evened(plan_.width, fit(columns, stride, plan_.width));
    const i64 pixels = (plan_.segment - 1) * stride + jitter(w_) + extent;
    plan_.spaced_pitch = round_up(pixels * slice, kWidestVector);
    plan_.pitch = forward_ ? plan_.spaced_pitch
                           : round_up(ceil_div(pixels, w_.stride) * slice, kWidestVector);
  }

  void choose_bands() {
    const i64 overlap = overlap_down(), vectors = plan_.pitch / kWidestVector;
    const i64 widest = greatest(plan_.spaced_pitch, plan_.segment * plan_.slice);
    const i64 most = least(plan_.height, kMostLines);
    plan_.lines = plan_.rows_at_once = fit(3 * kLine / 2, widest, most);
    plan_.phases = h_.dilation;
    const i64 sliding = fit(kBand, plan_.pitch, least(most, overlap * plan_.phases));
    plan_.slides_down =
        (overlap - kFewTaps) * vectors > kSlidingRowCost && sliding > 2 * plan_.phases;
    if (plan_.slides_down) plan_.lines = greatest(plan_.lines, sliding);
    if (taps_along_w() > plan_.taps_per_chunk) {  // the totals of all lines wait for the last chunk
      plan_.lines = plan_.rows_at_once = fit(kBand, widest, plan_.lines);
    }
    const i64 repeats =
        forward_ ? 1 : fit(kPieceWork, plan_.lines * widest, h_.stride * (h_.is_strided() ? 1 : 4));
    const i64 tallest = least(plan_.height, plan_.lines * repeats);
    plan_.band = repeats > 1 && h_.is_strided() ? tallest : evened(plan_.height, tallest);
  }

  void choose_row_method() {
    const i64 slice = plan_.slice, taps = plan_.taps_per_chunk, width = plan_.segment * slice;
    double each_tap = ceil_div(width, kWidestVector) * kTapCost;
    if (forward_ && is_gathered(w_, slice, kWidestVector)) {
      each_tap = ceil_div(width, kWidestVector) *
                 (is_transposed(w_, slice) ? kTransposedCost : kGatherCost);
    } else if (forward_ && w_.stride > 1 && slice > 1) {
      each_tap = plan_.segment * ceil_div(slice, kWidestVector) * kTapCost;
    }
    const double vectors = plan_.spaced_pitch / kWidestVector;
    const double sliding = vectors * sliding_along_w().cost + each_tap;
    const double tree = plan_.segment * (kTreeCost + kTapCost * taps * slice / kWidestVector);
    double best = taps * each_tap;
    plan_.row_method = RowMethod::kDirect;
    if (w_.is_strided() && sliding < best) {
      plan_.row_method = RowMethod::kSliding;
      best = sliding;
    }
    if (forward_ && w_.dilation == 1 && slice < kWidestVector && tree < best)
      plan_.row_method = RowMethod::kTree;
  }

  i64 blocks() const {
    return plan_.depth * ceil_div(plan_.height, plan_.band) * ceil_div(plan_.width, plan_.segment) *
           plan_.slices;
  }

  // Of one block.
  double work() const {
    if (plan_.row_method == RowMethod::kWhole) {
      return 1.0 * plan_.band * plan_.segment * plan_.slice *
             (footprint_size(d_) * footprint_size(h_) * footprint_size(w_) + 1);
    }
    const double rows = plan_.slides_down ? kFewTaps : footprint_size(h_);
    const double chunks = ceil_div(footprint_size(w_), plan_.taps_per_chunk);
    const double along =
        plan_.row_method == RowMethod::kDirect ? least(plan_.taps_per_chunk, kFewTaps) : kFewTaps;
    const double lines = least(plan_.lines, plan_.band),
                 results = plan_.band * plan_.segment * plan_.slice;
    return lines * chunks *
               (plan_.pitch * rows * footprint_size(d_) + plan_.segment * plan_.slice * along) / 2 +
           results;
  }

  // If a sample has only a few large blocks, cuts them further: first into bands of fewer rows, and
  // then into pieces of their windows.
  void choose_pieces() {
    const auto is_coarse = [this] { return blocks() < kSampleTasks && work() > 2 * kPieceWork; };
    while (is_coarse() && plan_.band > 1 && !plan_.slides_down)
      plan_.band = ceil_div(plan_.band, 2LL);
    if (!is_coarse() || plan_.band > 1) return;
    const i64 taps[] = {footprint_size(d_), footprint_size(h_),
                        footprint_size(w_) / plan_.taps_per_chunk};
    plan_.cut_axis = std::max_element(std::begin(taps), std::end(taps)) - taps;
    const i64 piece = greatest(kPieceWork, 64 * plan_.segment * plan_.slice);
    plan_.pieces =
        fit(work(), piece, least(taps[plan_.cut_axis], ceil_div(kSampleTasks, blocks())));
    plan_.rows_at_once = 1;
  }

  const PoolCall& call_;
  const bool forward_;
  const WindowAxis<i64>&d_, &h_, &w_;
  LinePlan plan_;
};

}  // namespace

PoolPlan plan_lines(const PoolCall& call, bool may_cut_windows, bool reads_ahead, Path* path) {
  Planner planner(call, may_cut_windows, reads_ahead);
  if (path) planner.describe(*path);
  return planner.result();
}

}  // namespace baracuda::cpu
