// A task reduces a group of neighbouring outputs, or a piece of that work. It sees their elements
// as strips: matrices whose columns are lanes. There are three ways to see them so.
// - Where the last axis is kept, a lane is an output.
// - Short runs are transposed, so that a lane is an output again.
// - Long runs, and lines of few outputs, are folded: lanes share an output, and merge at the end.
// Strips are cut into blocks, whose totals merge pairwise. The order depends on one sample's shape.
#pragma once

#include "ops/reduce/cpu/pass.h"

namespace baracuda::cpu {

class Strips : protected ReducePass {
 protected:
  static constexpr i64 kStagedWords = 4096;
  static constexpr i64 kMostLanes = kStagedWords / kBunchLines;
  static constexpr i64 kLongSpan = 65536;  // in bytes; eight of them would crowd the L2 cache

  struct Group {
    i64 first_output, outputs, first_element;
  };

  explicit Strips(const ReduceCall& call) : ReducePass(call) {
    choose_strips();
    choose_pieces();
  }

  i64 groups() const { return call_.output_elements() / neighbours_ * row_groups_; }

  Group group_at(i64 number) const {
    const i64 before = number % row_groups_ * width_;
    const i64 first = number / row_groups_ * neighbours_ + before;
    return {first, least(width_, neighbours_ - before), axes_.first_element_of(first)};
  }

  i64 strip_of(const Group& group, i64 block) const {
    if (axes_.pairs == 0) return group.first_element;
    return group.first_element + axes_.offset_of(block / strip_blocks_ * lines_in_strip_);
  }

  const char* start_of(const Group& group, i64 block) const {
    return x_at(strip_of(group, block) + block % strip_blocks_ * block_lines_ * stride_);
  }

  ReadAhead read_ahead(i64 task, const Group& group, Range<i64> blocks) const {
    const char* const start = start_of(group, blocks.begin);
    if (axes_.pairs == 0 || width_ == axes_.pair[0].kept) return ReadAhead(start);
    const i64 span = group.outputs * axes_.inner * element_bytes_;
    if (span > kLongSpan) return ReadAhead(start);
    if (axes_.pair[0].reduced < ReadAhead::kSpans) return {};
    const i64 next = least(task + 1, groups() * pieces_ - 1);
    const i64 spans = axes_.inner == 1 ? least(blocks.size() * block_lines_, axes_.lines())
                                       : ceil_div(blocks.size(), strip_blocks_);
    return {address(start),
            {0, spans},
            span,
            axes_.pair[0].kept * axes_.inner * element_bytes_,
            address(start_of(group_at(next / pieces_), next % pieces_ * piece_blocks_))};
  }

  i64 neighbours_;  // outputs whose runs lie side by side
  i64 width_;       // outputs in a group, at most
  i64 row_groups_;  // among the neighbours
  i64 fold_ = 1;    // lanes for each output
  bool transposes_ = false;
  bool groups_rows_ = false;  // each output of a group is a strip of its own
  i64 lines_in_strip_;        // of the collapsed axes' lines
  // A strip has `height_` lines, `stride_` elements apart, then `tail_` elements.
  i64 height_, stride_ = 0, tail_ = 0;
  i64 pitch_;
  i64 block_lines_, strip_blocks_, blocks_, leaf_blocks_;
  i64 piece_blocks_, pieces_;

 private:
  static constexpr i64 kBlockLines =
      128;  // added one bunch after another; more would lose digits in f32
  static constexpr i64 kPage =
      4096;  // of a line of columns, in bytes; narrower ones are read slowly
  static constexpr i64 kFewestColumns = 256;
  static constexpr i64 kFold = 16;
  static constexpr i64 kTwiceFolded =
      1024;  // such a run repays more merges with shorter chains of steps
  static_assert(kFold * 2 * kFold <= kMostLanes);
  static constexpr i64 kShortRun = 128;
  static constexpr i64 kGroupedRun =
      kBlockLines * 2 * kFold;  // up to it, rows merge their lanes together

  static constexpr i64 kPieceElements = 1 << 16;
  static constexpr i64 kSampleTasks = 64;   // that keep all cores busy on one sample
  static constexpr i64 kScratchShare = 32;  // of the input's bytes, for the totals of pieces

  void choose_strips() {
    const i64 inner = axes_.inner, kept = axes_.pairs ? axes_.pair[0].kept : call_.batch;
    const bool has_columns = inner == 1 && axes_.pairs > 0;
    lines_in_strip_ = has_columns ? axes_.pair[0].reduced : 1;
    neighbours_ = kept;
    height_ = has_columns ? lines_in_strip_ : inner;
    if (has_columns ? kept < kFold && height_ >= 4 * kFold : inner > kShortRun) {
      width_ = neighbours_ = has_columns ? kept : 1;
      fold_ = height_ >= kTwiceFolded ? 2 * kFold : kFold;
      stride_ = width_ * fold_;
      tail_ = height_ % fold_ * width_;
      height_ /= fold_;
      groups_rows_ = axes_.pairs == 0 && inner <= kGroupedRun && kept > 1;
      if (groups_rows_) {
        width_ = kReach;
        neighbours_ = kept;
      }
    } else if (has_columns) {
      width_ = least(kept, kPage / element_bytes_);
      while (width_ > kFewestColumns && 2 * sample_groups() * most_pieces() < kSampleTasks) {
        width_ = round_up(width_ / 2, kReach);
      }
      stride_ = kept;
    } else {
      const i64 within_span = kLongSpan / 2 / (inner * element_bytes_) / kReach * kReach;
      width_ = least(kept, axes_.pairs ? least(within_span, kMostLanes) : kMostLanes);
      transposes_ = true;
    }
    row_groups_ = ceil_div(neighbours_, width_);
    pitch_ = room_for(width_ * fold_);
    block_lines_ = transposes_ ? height_ : least(height_, kBlockLines);
    strip_blocks_ = ceil_div(height_, block_lines_);
    blocks_ = axes_.lines() / lines_in_strip_ * strip_blocks_;
    leaf_blocks_ = greatest<i64>(kBlockLines / greatest<i64>(block_lines_, kBunchLines), 1);
  }

  i64 sample_groups() const { return ceil_div(axes_.outputs(), width_); }

  i64 most_pieces() const {
    const i64 elements = axes_.reduced() * width_;
    const i64 room = elements * element_bytes_ / kScratchShare;
    const i64 affordable = room / (facts_.total_words * room_for(width_));
    return greatest<i64>(least(elements / kPieceElements, affordable), 1);
  }

  void choose_pieces() {
    piece_blocks_ =
        ceil_div(blocks_, least(most_pieces(), ceil_div(kSampleTasks, sample_groups())));
    pieces_ = ceil_div(blocks_, piece_blocks_);
  }
};

}  // namespace baracuda::cpu
