// Runs a forward reduction. A task owns a group of outputs or a piece of one, and each lane keeps
// one total; forward_plan.h describes the layouts. A second round of tasks merges the pieces.
#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "ops/reduce/cpu/forward_plan.h"
#include "ops/reduce/cpu/run.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTransposedWords = 512;
constexpr i64 kLongTangent = 512;  // elements for each output

class Forward : ForwardPlan {
 public:
  Forward(const ReduceCall& call, Maxima maxima, i64 threads)
      : ForwardPlan(call),
        maxima_(maxima),
        reads_ahead_(is_worth_reading_ahead(elements_ * element_bytes_, threads)) {}

  Path path() const {
    return {{"kernel", "reduce"},
            {"layout", transposes_             ? "transposed"
                       : folds_                ? "folded"
                       : lanes_per_output_ > 1 ? "split"
                                               : "columns"},
            {"lanes_per_output", lanes_per_output_},
            {"groups_rows", groups_rows_},
            {"groups", groups()},
            {"group_width", width_},
            {"blocks", blocks_},
            {"matrices", blocks_ / matrix_blocks_},
            {"pieces", pieces_},
            {"widens_first", !loops_.of_x.absorb},
            {"reads_ahead", reads_ahead_}};
  }

  void run(xla::ffi::ThreadPool& threads) const {
    const double work = 1.0 * width_ * axes_.reduced() / pieces_;
    const i64 partial_bytes = facts_.total_words * padded_bytes(width_);
    const std::unique_ptr<char[]> partials(
        pieces_ > 1 ? new char[groups() * pieces_ * partial_bytes]() : nullptr);
    const auto partial = [&](i64 task) {
      return Table{&partials[task * partial_bytes], padded_bytes(width_)};
    };
    for_each(threads, groups() * pieces_, work, [&](i64 task, const Scratch& scratch) {
      const Group group = group_at(task / pieces_);
      const i64 begin = task % pieces_ * piece_blocks_;
      const Range<i64> blocks{begin, least(begin + piece_blocks_, blocks_)};
      ReadAhead ahead = reads_ahead_ ? read_ahead(task, group, blocks) : ReadAhead();
      if (call_.is_tangent()) load_coefficients(group, scratch);
      if (reduces_short_columns(group, scratch, ahead)) return;
      if (!reduces_short_runs(group, scratch, ahead)) {
        reduce(group, blocks, scratch.totals, scratch, ahead);
        merge_lanes(group, scratch);
      }
      if (pieces_ == 1) return write(group, scratch.totals, scratch);
      for (int i = 0; i < facts_.total_words; ++i) {
        std::memcpy(partial(task)[i], scratch.totals[i], group.outputs * word_);
      }
    });
    if (pieces_ == 1) return;
    for_each(threads, groups(), width_ * pieces_, [&](i64 number, const Scratch& scratch) {
      const Group group = group_at(number);
      const i64 first = number * pieces_;
      for (i64 gap = 1; gap < pieces_; gap *= 2) {
        for (i64 task = first; task + gap < first + pieces_; task += 2 * gap) {
          loops_.merge(partial(task), group.outputs, partial(task + gap));
        }
      }
      write(group, partial(first), scratch);
    });
  }

 private:
  struct Scratch {
    Table totals;  // one for each level of the tree
    Table outcome;
    Table coefficients;  // of a tangent, for each lane
    char *lane_positions, *staging, *transposed;
    bool is_slow_path = false;  // while a leaf of the tree is read a second time
  };

  template <typename Body>
  void for_each(xla::ffi::ThreadPool& threads, i64 tasks, double work, Body body) const {
    int levels = loops_.slow.clear || folds_ ? 2 : 1;
    for (i64 blocks = piece_blocks_; blocks > leaf_blocks_; blocks -= blocks / 2) ++levels;
    const i64 outcome = levels * facts_.total_words;
    const i64 coefficients = outcome + facts_.results + facts_.stats;
    const i64 positions = coefficients + (call_.is_tangent() ? 2 * fields_ : 0);
    const i64 staged = padded_bytes(least(kStagedWords, elements_));
    const i64 transposed = transposed_bytes() * (call_.is_tangent() ? 2 : 1);
    const i64 bytes = (positions + 1) * pitch_ + staged + transposed;
    parallel_for(threads, tasks, work, bytes, [&](Range<i64> own, void* memory) {
      const Table rows{static_cast<char*>(memory), pitch_};
      const Scratch scratch{rows,
                            rows.from_row(outcome),
                            rows.from_row(coefficients),
                            rows[positions],
                            rows[positions + 1],
                            rows[positions + 1] + staged};
      with_bits(word_, [&](auto bits) {
        auto* const of_lanes = reinterpret_cast<decltype(bits)*>(scratch.lane_positions);
        const i64 outputs = groups_rows_ ? 1 : width_;  // in a line of a matrix
        for (i64 lane = 1; lane < lanes_per_output_; ++lane)
          std::fill_n(of_lanes + lane * outputs, outputs, lane);
      });
      for (i64 task = own.begin; task < own.end; ++task) body(task, scratch);
    });
  }

  // For one array.
  i64 transposed_bytes() const {
    if (!transposes_) return 0;
    return round_up(height_, kWidestVector) * padded_bytes(kTransposedWords / height_);
  }

  void load_coefficients(const Group& group, const Scratch& scratch) const {
    const i64 run = groups_rows_ || folds_ ? lanes_per_output_ : 1;
    broadcast_coefficients({group.first_output, run, 0, group.outputs * run},
                           group.outputs * lanes_per_output_, scratch.coefficients,
                           scratch.coefficients.from_row(fields_));
  }

  bool has_shortcut_for_runs(i64 matrix, const Group& group) const {
    return groups_rows_ && lanes_per_output_ == kSplitLanes && loops_.of_x.shortcuts.reduce_runs &&
           reads_in_place(matrix + group.outputs * axes_.inner);
  }

  SplitRuns runs_at(i64 matrix, const Group& group, const Scratch& scratch) const {
    return {x_at(matrix), group.outputs, axes_.inner, scratch.lane_positions};
  }

  // Returns whether it has the group's totals.
  bool reduces_short_runs(const Group& group, const Scratch& scratch, ReadAhead& ahead) const {
    return blocks_ == 1 && has_shortcut_for_runs(group.first_element, group) &&
           loops_.of_x.shortcuts.reduce_runs(scratch.totals,
                                             runs_at(group.first_element, group, scratch), ahead);
  }

  // Returns whether it wrote the group's results. They go straight to y if nothing else is to do.
  bool reduces_short_columns(const Group& group, const Scratch& scratch, ReadAhead& ahead) const {
    const i64 first = group.first_element, lanes = group.outputs;
    if (blocks_ > 1 || lanes_per_output_ > 1 || maxima_.array ||
        !loops_.of_x.shortcuts.reduce_columns)
      return false;
    const bool is_direct = facts_.results == 1 && !call_.has_stats &&
                           byte_width(call_.output_type) == word_ && lanes % kWidestVector == 0;
    const Table outcome = is_direct
                              ? Table{at(call_.y[0], call_.output_type, group.first_output), 0}
                              : scratch.outcome;
    const ShortcutLoops& loops = loops_.of_x.shortcuts;
    const Outcomes to{outcome, !is_direct};
    const bool is_done = transposes_
                             ? reads_in_place(first + round_up(lanes, kWidestVector) * height_) &&
                                   loops.reduce_rows({x_at(first), height_ * element_bytes_},
                                                     height_, lanes, call_.counts(), to, ahead)
                             : height_ <= kStreams &&
                                   reads_in_place(first + (height_ - 1) * stride_ + lanes) &&
                                   loops.reduce_columns({x_at(first), stride_ * element_bytes_},
                                                        height_, lanes, call_.counts(), to, ahead);
    if (is_done && !is_direct) write_outcome(group, scratch);
    return is_done;
  }

  void reduce(const Group& group, Range<i64> blocks, Table totals, const Scratch& scratch,
              ReadAhead& ahead) const {
    const i64 lanes = group.outputs * lanes_per_output_;
    const Table others = totals.from_row(facts_.total_words);
    if (blocks.size() <= leaf_blocks_) {
      absorb_leaf(group, blocks, totals, scratch, ahead);
      if (!loops_.slow.clear || !loops_.slow.convert_fast(totals, lanes)) return;
      Scratch slow = scratch;
      slow.is_slow_path = true;
      ReadAhead none;
      absorb_leaf(group, blocks, others, slow, none);
      return loops_.slow.take(totals, lanes, others);
    }
    const i64 middle = blocks.begin + blocks.size() / 2;
    reduce(group, {blocks.begin, middle}, totals, scratch, ahead);
    reduce(group, {middle, blocks.end}, others, scratch, ahead);
    loops_.merge(totals, lanes, others);
  }

  void absorb_leaf(const Group& group, Range<i64> blocks, Table totals, const Scratch& scratch,
                   ReadAhead& ahead) const {
    (scratch.is_slow_path ? loops_.slow.clear : loops_.clear)(totals,
                                                              group.outputs * lanes_per_output_);
    for (i64 block = blocks.begin; block < blocks.end; ++block) {
      absorb_block(group, block, totals, scratch, ahead);
    }
  }

  decltype(ElementLoops::absorb) absorb_words(const Scratch& scratch) const {
    return scratch.is_slow_path ? loops_.slow.absorb_words : loops_.of_words.absorb;
  }

  Table from_lane(Table totals, i64 lane) const { return {totals.words + lane * word_, pitch_}; }

  // Leaves the total of output i in lane i.
  void merge_lanes(const Group& group, const Scratch& scratch) const {
    if (folds_) return fold(group, scratch.totals);
    if (groups_rows_) return loops_.merge_split(scratch.totals, group.outputs, lanes_per_output_);
    for (i64 half = lanes_per_output_ / 2 * group.outputs; half >= group.outputs; half /= 2) {
      loops_.merge(scratch.totals, half, from_lane(scratch.totals, half));
    }
  }

  // Transposes each field, so that the lanes of one output lie in a column, and merges the rows.
  void fold(const Group& group, Table totals) const {
    const Table turned = totals.from_row(facts_.total_words);
    const i64 width = round_up(group.outputs, kWidestVector);
    ReadAhead none;
    for (int i = 0; i < facts_.total_words; ++i) {
      loops_.of_words.transpose({totals[i], axes_.inner * word_}, group.outputs, axes_.inner,
                                {turned[i], width * word_}, none);
    }
    for (i64 rows = axes_.inner; rows > 1; rows -= rows / 2)
      loops_.merge(turned, rows / 2 * width, from_lane(turned, (rows - rows / 2) * width));
    for (int i = 0; i < facts_.total_words; ++i) std::memcpy(totals[i], turned[i], width * word_);
  }

  void absorb_block(const Group& group, i64 block, Table totals, const Scratch& scratch,
                    ReadAhead& ahead) const {
    const i64 matrix = matrix_of(group, block);
    if (transposes_) return absorb_runs(matrix, group.outputs, totals, scratch, ahead);
    const i64 begin = block % matrix_blocks_ * block_lines_;
    const i64 end = least(begin + block_lines_, height_);
    if (reads_ahead_ && begin == 0 && span_of(group) > kLongSpan) ahead = ReadAhead(x_at(matrix));
    if (!scratch.is_slow_path && has_shortcut_for_runs(matrix, group)) {
      return loops_.of_x.shortcuts.absorb_runs(totals, runs_at(matrix, group, scratch), ahead);
    }
    const i64 rows = groups_rows_ ? group.outputs : 1,
              lanes = groups_rows_ ? lanes_per_output_ : group.outputs * lanes_per_output_;
    for (i64 row = 0; row < rows; ++row) {
      const i64 first = matrix + row * axes_.inner;
      const i64 lane = row * lanes_per_output_;
      const auto absorb = [&](Range<i64> lines, i64 count) {
        const Table own = from_lane(totals, lane);
        if (!call_.is_tangent()) return absorb_lines(first, lines, count, own, scratch, ahead);
        const i64 top = first + lines.begin * stride_;
        const bool is_long = axes_.reduced() >= kLongTangent;
        loops_.tangent.absorb(
            {x_at(top), at(call_.t, call_.input_type, top), stride_, elements_ - top, is_long},
            lines.size(), count, from_lane(scratch.coefficients, lane), own, ahead);
      };
      absorb({begin, end}, lanes);
      if (end == height_ && tail_ > 0) absorb({end, end + 1}, tail_);
    }
  }

  // Whether the loops can read x in place, up to that element.
  bool reads_in_place(i64 end) const {
    return loops_.of_x.absorb && end + kWidestVector <= elements_;
  }

  // Turns some rows of x, or of its tangent, into words that follow each other.
  void stage(const void* array, i64 first, i64 stride, i64 rows, i64 width, const Scratch& scratch,
             ReadAhead& ahead) const {
    if (width == stride) stride = width *= std::exchange(rows, 1);
    const Table words{scratch.staging, width * word_};
    if (call_.has_mask) {
      return loops_.masked.widen({x_at(first), call_.mask + first, stride}, rows, width, words,
                                 ahead);
    }
    ahead.advance(rows * width * element_bytes_);
    for (i64 i = 0; i < rows; ++i)
      loops_.widen_x(at(array, call_.input_type, first + i * stride), width, words[i]);
  }

  // Transposes a few runs at a time, which stay in the L1 cache.
  void absorb_runs(i64 matrix, i64 runs, Table totals, const Scratch& scratch,
                   ReadAhead& ahead) const {
    ReadAhead none;
    const i64 at_once = round_up(kTransposedWords / height_, kWidestVector);
    const Table lines{scratch.transposed, at_once * word_};
    const Table of_t{lines.words + transposed_bytes(), lines.pitch};
    for (i64 run = 0; run < runs; run += at_once) {
      const i64 count = least(at_once, runs - run), first = matrix + run * height_;
      const Table own = from_lane(totals, run);
      transpose(call_.x, first, count, lines, scratch, ahead);
      if (call_.is_tangent()) {
        transpose(call_.t, first, count, of_t, scratch, none);
        loops_.tangent.absorb_words({lines.words, of_t.words, at_once, height_ * at_once, false},
                                    height_, count, from_lane(scratch.coefficients, run), own,
                                    none);
      } else {
        absorb_words(scratch)(own, count, lines, height_, {0, 1, scratch.lane_positions}, none);
      }
    }
  }

  void transpose(const void* array, i64 first, i64 runs, Table lines, const Scratch& scratch,
                 ReadAhead& ahead) const {
    if (reads_in_place(first + runs * height_)) {
      return loops_.of_x.transpose({at(array, call_.input_type, first), height_ * element_bytes_},
                                   runs, height_, lines, ahead);
    }
    ReadAhead none;
    stage(array, first, height_, runs, height_, scratch, ahead);
    loops_.of_words.transpose({scratch.staging, height_ * word_}, runs, height_, lines, none);
  }

  void absorb_lines(i64 matrix, Range<i64> lines, i64 lanes, Table totals, const Scratch& scratch,
                    ReadAhead& ahead) const {
    if (!scratch.is_slow_path && reads_in_place(matrix + (lines.end - 1) * stride_ + lanes)) {
      const Table from{x_at(matrix + lines.begin * stride_), stride_ * element_bytes_};
      return loops_.of_x.absorb(
          totals, lanes, from, lines.size(),
          {lines.begin * lanes_per_output_, lanes_per_output_, scratch.lane_positions}, ahead);
    }
    if (!scratch.is_slow_path && loops_.masked.absorb &&
        matrix + (lines.end - 1) * stride_ + lanes + kWidestVector <= elements_) {
      const i64 first = matrix + lines.begin * stride_, count = lines.size() & -kUnrolledLines;
      loops_.masked.absorb({x_at(first), call_.mask + first, stride_}, count, lanes, totals, ahead);
      lines.begin += count;
    }
    // A multiple of kUnrolledLines, so that staging changes no bit.
    const i64 at_once = kStagedLanes / least(lanes, kStagedLanes) * kUnrolledLines;
    ReadAhead none;
    for (i64 line = lines.begin; line < lines.end; line += at_once) {
      for (i64 lane = 0; lane < lanes; lane += kStagedLanes) {
        const i64 count = least(at_once, lines.end - line),
                  width = least(kStagedLanes, lanes - lane);
        const i64 first = matrix + line * stride_ + lane;
        const Table words{scratch.staging, width * word_};
        stage(call_.x, first, stride_, count, width, scratch, ahead);
        absorb_words(scratch)(from_lane(totals, lane), width, words, count,
                              {line * lanes_per_output_, lanes_per_output_, scratch.lane_positions},
                              none);
      }
    }
  }

  void write(const Group& group, Table totals, const Scratch& scratch) const {
    loops_.finish(totals, group.outputs, call_.counts(), scratch.outcome);
    if (maxima_.array) {  // they are the first field of a winner's total
      loops_.narrow(maxima_.type, totals[0], group.outputs,
                    at(maxima_.array, maxima_.type, group.first_output));
    }
    write_outcome(group, scratch);
  }

  void write_outcome(const Group& group, const Scratch& scratch) const {
    for (int i = 0; i < facts_.results; ++i) {
      loops_.narrow(call_.output_type, scratch.outcome[i], group.outputs,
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

  const Maxima maxima_;
  const bool reads_ahead_;
};

}  // namespace

void reduce_forward(const ReduceCall& call, Maxima maxima, xla::ffi::ThreadPool& threads) {
  const HugePages of_result(call.y[0], call.output_elements() * byte_width(call.output_type));
  const HugePages of_stats(call.stats, call.output_elements() * reducer_facts(call).stats *
                                           byte_width(call.accumulator));
  Forward(call, maxima, threads.num_threads()).run(threads);
}

void run_reduce(const ReduceCall& call, xla::ffi::ThreadPool& threads) {
  if (call.is_forward()) return reduce_forward(call, {}, threads);
  reduce_backward(call, threads);
}

Path reduce_path(const ReduceCall& call, i64 threads) {
  return call.is_forward() ? Forward(call, {}, threads).path() : reduce_backward_path(call);
}

}  // namespace baracuda::cpu
