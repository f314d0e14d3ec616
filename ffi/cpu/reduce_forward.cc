// A task reduces a group of neighbouring outputs, or a piece of that work. It sees their elements
// as strips: matrices whose columns are lanes. There are three ways to see them so.
// - Where the last axis is kept, a lane is an output.
// - Short runs are transposed, so that a lane is an output again.
// - Long runs, and lines of few outputs, are folded: lanes share an output, and merge at the end.
// Strips are cut into blocks, whose totals merge pairwise. The order depends on one sample's shape.
#include <cstring>
#include <memory>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/reduce.h"
#include "cpu/run.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kBlockLines = 128;  // added one bunch after another; more would lose digits in f32
constexpr i64 kStagedWords = 4096;
constexpr i64 kMostLanes = kStagedWords / kBunchLines;
constexpr i64 kPrefetchedWords = 2048;
constexpr i64 kFold = 16;
constexpr i64 kTwiceFolded = 1024;  // such a run repays more merges with shorter chains of steps
static_assert(kFold * 2 * kFold <= kMostLanes);
constexpr i64 kShortRun = 128;
constexpr i64 kTransposedWords = 512;

constexpr i64 kPieceElements = 1 << 16;
constexpr i64 kSampleTasks = 64;    // that keep all cores busy on one sample
constexpr i64 kScratchShare = 128;  // of the input's bytes, for the totals of pieces

class Forward : ReducePass {
 public:
  explicit Forward(const ReduceCall& call) : ReducePass(call) {
    choose_strips();
    choose_pieces();
  }

  void run(xla::ffi::ThreadPool& threads) const {
    const i64 groups = call_.output_elements() / neighbours_ * row_groups_;
    const double work = 1.0 * width_ * axes_.reduced() / pieces_;
    const i64 partial_bytes = facts_.total_words * room_for(width_);
    const std::unique_ptr<char[]> partials(
        pieces_ > 1 ? new char[groups * pieces_ * partial_bytes]() : nullptr);
    const auto partial = [&](i64 task) {
      return Table{&partials[task * partial_bytes], room_for(width_)};
    };
    for_each(threads, groups * pieces_, work, [&](i64 task, const Scratch& scratch) {
      const Group group = group_at(task / pieces_);
      const i64 begin = task % pieces_ * piece_blocks_;
      reduce(group, {begin, least(begin + piece_blocks_, blocks_)}, scratch.totals, scratch);
      for (i64 half = fold_ / 2 * group.outputs; half >= group.outputs; half /= 2) {
        const Table upper{scratch.totals.words + half * word_, pitch_};
        steps_.merge(scratch.totals, half, upper);
      }
      if (pieces_ == 1) return write(group, scratch.totals, scratch);
      for (int i = 0; i < facts_.total_words; ++i) {
        std::memcpy(partial(task)[i], scratch.totals[i], group.outputs * word_);
      }
    });
    if (pieces_ == 1) return;
    for_each(threads, groups, width_ * pieces_, [&](i64 number, const Scratch& scratch) {
      const Group group = group_at(number);
      const i64 first = number * pieces_;
      for (i64 gap = 1; gap < pieces_; gap *= 2) {
        for (i64 task = first; task + gap < first + pieces_; task += 2 * gap) {
          steps_.merge(partial(task), group.outputs, partial(task + gap));
        }
      }
      write(group, partial(first), scratch);
    });
  }

 private:
  struct Group {
    i64 first_output, outputs, first_element;
  };
  struct Scratch {
    Table totals;  // one for each level of the tree
    Table outcome;
    char *lane_positions, *staging, *transposed;
  };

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
    } else if (has_columns) {
      width_ = least(kept, kMostLanes);
      stride_ = kept;
    } else {
      width_ = least(kept, kMostLanes);
      transposes_ = true;
    }
    row_groups_ = ceil_div(neighbours_, width_);
    pitch_ = room_for(width_ * fold_);
    block_lines_ = transposes_ ? height_ : least(height_, kBlockLines);
    strip_blocks_ = ceil_div(height_, block_lines_);
    blocks_ = axes_.lines() / lines_in_strip_ * strip_blocks_;
    leaf_blocks_ = greatest<i64>(kBlockLines / greatest<i64>(block_lines_, kBunchLines), 1);
  }

  void choose_pieces() {
    const i64 sample_groups = ceil_div(axes_.outputs(), width_);
    const i64 bytes = axes_.reduced() * width_ * byte_width(call_.input_type);
    const i64 most = least(ceil_div(kSampleTasks, sample_groups),
                           bytes / kScratchShare / (facts_.total_words * room_for(width_)));
    const i64 wanted = axes_.reduced() * width_ / kPieceElements;
    piece_blocks_ = ceil_div(blocks_, greatest<i64>(least(wanted, most), 1));
    pieces_ = ceil_div(blocks_, piece_blocks_);
  }

  template <typename Body>
  void for_each(xla::ffi::ThreadPool& threads, i64 tasks, double work, Body body) const {
    int levels = 1;
    for (i64 blocks = piece_blocks_; blocks > leaf_blocks_; blocks -= blocks / 2) ++levels;
    const i64 outcome = levels * facts_.total_words;
    const i64 positions = outcome + facts_.results + facts_.stats;
    const i64 staged = room_for(least(kStagedWords, elements_));
    const i64 turned =
        transposes_ ? round_up(height_, kReach) * room_for(kTransposedWords / height_) : 0;
    const i64 bytes = (positions + 1) * pitch_ + staged + turned;
    parallel_for(threads, tasks, work, bytes, [&](Range<i64> own, void* memory) {
      const Table rows{static_cast<char*>(memory), pitch_};
      const Scratch scratch{rows, rows.from_row(outcome), rows[positions], rows[positions + 1],
                            rows[positions + 1] + staged};
      with_bits(word_, [&](auto bits) {
        auto* const of_lanes = reinterpret_cast<decltype(bits)*>(scratch.lane_positions);
        for (i64 lane = width_; lane < width_ * fold_; ++lane) of_lanes[lane] = lane / width_;
      });
      for (i64 task = own.begin; task < own.end; ++task) body(task, scratch);
    });
  }

  Group group_at(i64 number) const {
    const i64 before = number % row_groups_ * width_;
    const i64 first = number / row_groups_ * neighbours_ + before;
    return {first, least(width_, neighbours_ - before), axes_.first_element_of(first)};
  }

  void reduce(const Group& group, Range<i64> blocks, Table totals, const Scratch& scratch) const {
    const i64 lanes = group.outputs * fold_;
    if (blocks.size() <= leaf_blocks_) {
      steps_.clear(totals, lanes);
      for (i64 block = blocks.begin; block < blocks.end; ++block) {
        absorb_block(group, block, totals, scratch);
      }
      return;
    }
    const i64 middle = blocks.begin + blocks.size() / 2;
    const Table others = totals.from_row(facts_.total_words);
    reduce(group, {blocks.begin, middle}, totals, scratch);
    reduce(group, {middle, blocks.end}, others, scratch);
    steps_.merge(totals, lanes, others);
  }

  void absorb_block(const Group& group, i64 block, Table totals, const Scratch& scratch) const {
    const i64 strip =
        group.first_element + axes_.offset_of(block / strip_blocks_ * lines_in_strip_);
    if (transposes_) return absorb_runs(strip, group.outputs, totals, scratch);
    const i64 begin = block % strip_blocks_ * block_lines_;
    const i64 end = least(begin + block_lines_, height_);
    absorb_lines(strip, {begin, end}, group.outputs * fold_, totals, scratch);
    if (end == height_ && tail_ > 0) absorb_lines(strip, {end, end + 1}, tail_, totals, scratch);
  }

  // A few at a time, so that the prefetches are spread over the work.
  void absorb_runs(i64 strip, i64 runs, Table totals, const Scratch& scratch) const {
    const i64 step = round_up(kTransposedWords / height_, kReach),
              ahead = ceil_div(kPrefetchedWords, step);
    const Table lines{scratch.transposed, step * word_};
    for (i64 run = 0; run < runs; run += step) {
      const i64 count = least(step, runs - run), first = strip + run * height_;
      steps_.transpose({words_of_x(first, count * height_, scratch.staging), height_ * word_},
                       count, height_, lines);
      steps_.absorb({totals.words + run * word_, pitch_}, count, lines, height_,
                    {0, 1, scratch.lane_positions}, upcoming(first, ahead, count));
    }
  }

  void absorb_lines(i64 strip, Range<i64> lines, i64 lanes, Table totals,
                    const Scratch& scratch) const {
    const bool in_place = serves_as_words(strip + (lines.end - 1) * stride_ + lanes);
    // Whole bunches, so that staging changes no bit.
    const i64 step = in_place ? lines.size() : kStagedWords / lanes / kBunchLines * kBunchLines;
    for (i64 line = lines.begin; line < lines.end; line += step) {
      const i64 count = least(step, lines.end - line), first = strip + line * stride_;
      Table words{scratch.staging, lanes * word_};
      if (in_place) {
        words = {x_at(first), stride_ * word_};
      } else if (lanes == stride_) {
        steps_.widen_x(x_at(first), count * lanes, words[0]);
      } else {
        for (i64 i = 0; i < count; ++i) steps_.widen_x(x_at(first + i * stride_), lanes, words[i]);
      }
      steps_.absorb(
          totals, lanes, words, count, {line * fold_, fold_, scratch.lane_positions},
          upcoming(first,
                   in_place ? round_up(kPrefetchedWords / lanes, i64(kBunchLines)) : 2 * count,
                   stride_));
    }
  }

  Upcoming upcoming(i64 first, i64 lines_ahead, i64 stride) const {
    const i64 bytes = byte_width(call_.input_type);
    return {reinterpret_cast<u64>(x_at(first)) + lines_ahead * stride * bytes, stride * bytes,
            bytes};
  }

  void write(const Group& group, Table totals, const Scratch& scratch) const {
    steps_.finish(totals, group.outputs, call_.counts(), scratch.outcome);
    for (int i = 0; i < facts_.results; ++i) {
      steps_.narrow(call_.output_type, scratch.outcome[i], group.outputs,
                    at(call_.y[i], call_.output_type, group.first_output));
    }
    if (!call_.has_stats) return;
    with_bits(word_, [&](auto bits) {
      auto* const stats =
          static_cast<decltype(bits)*>(call_.stats) + group.first_output * facts_.stats;
      for (int i = 0; i < facts_.stats; ++i) {
        const char* const words = scratch.outcome[facts_.results + i];
        for (i64 o = 0; o < group.outputs; ++o) {
          std::memcpy(stats + o * facts_.stats + i, words + o * sizeof bits, sizeof bits);
        }
      }
    });
  }

  i64 neighbours_;  // outputs whose runs lie side by side
  i64 width_;       // outputs in a group, at most
  i64 row_groups_;  // among the neighbours
  i64 fold_ = 1;    // lanes for each output
  bool transposes_ = false;
  i64 lines_in_strip_;  // of the folded axes' lines
  // A strip has `height_` lines, `stride_` elements apart, then `tail_` elements.
  i64 height_, stride_ = 0, tail_ = 0;
  i64 pitch_;
  i64 block_lines_, strip_blocks_, blocks_, leaf_blocks_;
  i64 piece_blocks_, pieces_;
};

}  // namespace

void run(const ReduceCall& call, xla::ffi::ThreadPool& threads) {
  if (!call.is_forward()) return reduce_backward(call, threads);
  prefer_huge_pages(call.y[0], call.output_elements() * byte_width(call.output_type));
  Forward(call).run(threads);
}

}  // namespace baracuda::cpu
