// Cuts a forward reduction into tasks. A task reduces a *group* of neighbouring outputs, or a
// *piece* of that work. It views their elements as matrices, and reduces down the columns, one to a
// lane. There are four layouts.
// - Where the last axis is kept, a lane is an output.
// - Short runs are transposed, so that a lane is an output again.
// - Short runs on many lines are *folded*: a lane is one element of a run, and they merge at the
//   end.
// - Long runs, and lines of few outputs, are *split*: an output has 16 or 32 lanes, which merge at
//   the end.
// A matrix is cut into *blocks* of lines, whose totals merge pairwise. The order of the merges
// depends only on the shape of one sample.
#pragma once

#include "ops/reduce/cpu/pass.h"

namespace baracuda::cpu {

class ForwardPlan : protected ReducePass {
 protected:
  static constexpr i64 kStagedWords = 4096;
  static constexpr i64 kStagedLanes = kStagedWords / kUnrolledLines;
  static constexpr i64 kStreams = 16;      // lines that a core reads well side by side
  static constexpr i64 kLongSpan = 65536;  // in bytes; eight of them would crowd the L2 cache

  struct Group {
    i64 first_output, outputs, first_element;
  };

  explicit ForwardPlan(const ReduceCall& call) : ReducePass(call) {
    choose_layout();
    choose_pieces();
  }

  i64 groups() const { return call_.output_elements() / neighbours_ * row_groups_; }

  Group group_at(i64 number) const {
    const i64 before = number % row_groups_ * width_;
    const i64 first = number / row_groups_ * neighbours_ + before;
    return {first, least(width_, neighbours_ - before), axes_.first_element_of(first)};
  }

  i64 matrix_of(const Group& group, i64 block) const {
    if (axes_.pairs == 0) return group.first_element;
    return group.first_element + axes_.offset_of(block / matrix_blocks_ * lines_in_matrix_);
  }

  const char* start_of(const Group& group, i64 block) const {
    return x_at(matrix_of(group, block) + block % matrix_blocks_ * block_lines_ * stride_);
  }

  // The bytes that a group reads without a gap.
  i64 span_of(const Group& group) const { return group.outputs * axes_.inner * element_bytes_; }

  ReadAhead read_ahead(i64 task, const Group& group, Range<i64> blocks) const {
    const char* const start = start_of(group, blocks.begin);
    if (axes_.pairs == 0 || width_ == axes_.pair[0].kept) return ReadAhead(start);
    const i64 span = span_of(group);
    if (span > kLongSpan) return ReadAhead(start);
    if (kPrefetchesInOrder || axes_.pair[0].reduced < ReadAhead::kSpans) return {};
    const i64 next = least(task + 1, groups() * pieces_ - 1);
    const i64 spans = lines_in_matrix_ > 1 ? least(blocks.size() * block_lines_, axes_.lines())
                                           : ceil_div(blocks.size(), matrix_blocks_);
    return {address(start),
            {0, spans},
            span,
            axes_.pair[0].kept * axes_.inner * element_bytes_,
            address(start_of(group_at(next / pieces_), next % pieces_ * piece_blocks_))};
  }

  i64 neighbours_;  // outputs whose runs lie side by side
  i64 width_;       // outputs in a group, at most
  i64 row_groups_;  // among the neighbours
  i64 lanes_per_output_ = 1;
  bool transposes_ = false, folds_ = false;
  bool groups_rows_ = false;  // each output of a group is a matrix of its own
  i64 lines_in_matrix_;       // of the collapsed axes' lines
  // A matrix has `height_` lines, `stride_` elements apart, then `tail_` elements.
  i64 height_, stride_ = 0, tail_ = 0;
  i64 pitch_;
  i64 block_lines_, matrix_blocks_, blocks_, leaf_blocks_;
  i64 piece_blocks_, pieces_;

 private:
  // A block is one running sum. A longer one would lose digits in f32.
  static constexpr i64 kBlockLines = 128;
  // The bytes of a line that a task reads. Narrower lines are read slowly.
  static constexpr i64 kPage = 4096;
  static constexpr i64 kFewestColumns = 256;
  // A run this long takes twice the lanes, which hides more latency than the merges cost.
  static constexpr i64 kWideSplitRun = 1024;
  static_assert(kSplitLanes * 2 * kSplitLanes <= kStagedLanes);
  // Up to this length, a task takes several rows and merges all their lanes at once.
  static constexpr i64 kGroupedRun = kBlockLines * 2 * kSplitLanes;
  static constexpr i64 kLongestFolded = 256, kFewestFolded = 16;  // elements of a run, and lines
  static constexpr i64 kGroupElements = 16384, kMostGroupedRuns = 64;

  static constexpr i64 kPieceElements = 1 << 16;
  static constexpr i64 kSampleTasks = 64;   // that keep all cores busy on one sample
  static constexpr i64 kScratchRatio = 32;  // of the input's bytes to those of pieces' totals

  // Merging the lanes of a split run costs more, the more a total holds.
  i64 longest_transposed() const {
    if (facts_.total_words == 1 || call_.op == ReduceOp::kMean)
      return axes_.pairs > 0 ? 2 * kSplitLanes - 1 : 3 * kSplitLanes - 1;
    return facts_.total_words == 2 && call_.op != ReduceOp::kLogSumExp
               ? 96
               : kStagedWords / kWidestVector;
  }

  void choose_layout() {
    const i64 inner = axes_.inner, kept = neighbours();
    const bool has_columns = inner == 1 && axes_.pairs > 0;
    folds_ = !has_columns && axes_.pairs > 0 && inner <= kLongestFolded &&
             axes_.pair[0].reduced >= kFewestFolded &&
             !is_one_of(call_.op, ReduceOp::kArgMax, ReduceOp::kArgMin);
    lines_in_matrix_ = has_columns || folds_ ? axes_.pair[0].reduced : 1;
    neighbours_ = kept;
    height_ = has_columns || folds_ ? lines_in_matrix_ : inner;
    if (folds_) {
      width_ = least(kept, round_up(kPage / element_bytes_ / inner + 1, kWidestVector));
      lanes_per_output_ = inner;
      stride_ = kept * inner;
    } else if (has_columns ? kept < kSplitLanes && height_ >= 4 * kSplitLanes
                           : inner > longest_transposed()) {
      width_ = neighbours_ = has_columns ? kept : 1;
      lanes_per_output_ = height_ >= kWideSplitRun ? 2 * kSplitLanes : kSplitLanes;
      stride_ = width_ * lanes_per_output_;
      tail_ = height_ % lanes_per_output_ * width_;
      height_ /= lanes_per_output_;
      groups_rows_ = !has_columns && inner <= kGroupedRun && kept > 1;
      if (groups_rows_) {
        width_ = least(round_up(kGroupElements / inner + 1, kWidestVector), kMostGroupedRuns);
        if (axes_.pairs > 0) width_ = least(width_, kept);
        neighbours_ = kept;
      }
    } else if (has_columns) {
      width_ = least(kept, kPage * (height_ <= kStreams ? 4 : 1) / element_bytes_);
      while (width_ > kFewestColumns && 2 * sample_groups() * most_pieces() < kSampleTasks) {
        width_ = round_up(width_ / 2, kWidestVector);
      }
      stride_ = kept;
    } else {
      const i64 within_span =
          kLongSpan / 2 / (inner * element_bytes_) / kWidestVector * kWidestVector;
      width_ = least(kept, axes_.pairs ? least(within_span, kStagedLanes) : kStagedLanes);
      transposes_ = true;
    }
    row_groups_ = ceil_div(neighbours_, width_);
    // Lanes merge in whole vectors of outputs, and are transposed four at a time.
    const i64 outputs = groups_rows_ || folds_ ? round_up(width_, kWidestVector) : width_;
    pitch_ = padded_bytes(outputs * round_up<i64>(lanes_per_output_, folds_ ? 4 : 1));
    block_lines_ = transposes_ ? height_ : least(height_, kBlockLines);
    matrix_blocks_ = ceil_div(height_, block_lines_);
    blocks_ = axes_.lines() / lines_in_matrix_ * matrix_blocks_;
    leaf_blocks_ = greatest<i64>(kBlockLines / greatest<i64>(block_lines_, kUnrolledLines), 1);
  }

  i64 sample_groups() const { return ceil_div(axes_.outputs(), width_); }

  i64 most_pieces() const {
    const i64 elements = axes_.reduced() * width_;
    const i64 budget = elements * element_bytes_ / kScratchRatio;
    const i64 affordable = budget / (facts_.total_words * padded_bytes(width_));
    return greatest<i64>(least(elements / kPieceElements, affordable), 1);
  }

  void choose_pieces() {
    piece_blocks_ =
        ceil_div(blocks_, least(most_pieces(), ceil_div(kSampleTasks, sample_groups())));
    pieces_ = ceil_div(blocks_, piece_blocks_);
  }
};

}  // namespace baracuda::cpu
