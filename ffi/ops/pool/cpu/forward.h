// Forward pooling. A task owns one block of y: a band of rows, a segment of columns and a slice of
// channels. It first merges the rows under each row of windows into a line of scratch (columns.h),
// and then merges each line along w (along_row.h). Lanes hold neighbouring elements of a row.
// A huge window is cut into pieces, each a task. A second round of tasks merges their totals.
#pragma once

#include "ops/pool/cpu/along_row.h"
#include "ops/pool/cpu/columns.h"
#include "ops/pool/cpu/forward_loops.h"
#include "ops/pool/cpu/whole_windows.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A, typename Combiner, bool kOffsets>
class PoolForward {
  using Totals = Line<A, kOffsets>;
  using Tap = TapOf<A>;
  using Divisor = DivisorOf<A>;

 public:
  PoolForward(const PoolCall& call, const LinePlan& plan, ForwardLoops<A, kOffsets> loops,
              ScratchArrays scratch)
      : call_(call),
        plan_(plan),
        loops_(loops),
        windows_(call.windows),
        columns_(call, plan, loops.sweep, loops.padding, scratch),
        along_(plan, windows_.w, loops.padding, scratch),
        whole_(call, plan, loops.sweep, loops.padding),
        totals_(Totals::take(scratch, plan.total_length)),
        spare_(Totals::take(scratch, plan.total_length)),
        counts_(call, plan.slice, scratch.take<Divisor>(plan.segment_length)),
        divisors_(scratch.take<Divisor>(plan.total_length)) {}

  void run(Range<i64> tasks, Pieces pieces) {
    const i64 each = pieces.are_done ? 1 : plan_.pieces;
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      const Block block = plan_.block_at(floor_div(task, each));
      if (call_.samples) windows_ = call_.windows.of_plane(call_.samples, block.sample);
      if (!kOffsets && plan_.reads_in_place && reduces_in_place(block)) continue;
      if (plan_.pieces == 1) {
        reduce(block, 0, totals_);
      } else if (!pieces.are_done) {
        reduce(block, task % each, partial(pieces, task));
      } else {
        const Totals first = partial(pieces, task * plan_.pieces);
        merge_taps<Combiner>(first, {plan_.pieces, (1 + kOffsets) * plan_.total_length, 0, 0}, {},
                             totals_, block.columns.size() * plan_.slice);
        write(block);
      }
    }
  }

 private:
  Totals partial(Pieces pieces, i64 task) const {
    ScratchArrays own(static_cast<A*>(pieces.totals) + task * (1 + kOffsets) * plan_.total_length);
    return Totals::take(own, plan_.total_length);
  }

  // The taps that one piece takes.
  Range<i64> cut(Range<i64> taps, int axis, i64 piece) const {
    if (plan_.pieces == 1 || axis != plan_.cut_axis) return taps;
    return {taps.begin + taps.size() * piece / plan_.pieces,
            taps.begin + taps.size() * (piece + 1) / plan_.pieces};
  }

  BARACUDA_INLINE Footprint footprint(const WindowAxis<i64>& along, int axis, i64 output,
                                      i64 piece) const {
    const Range<i64> taps = cut(along.real_taps(output), axis, piece);
    return {along.position(output, taps.begin), taps.size(), along.dilation, taps.begin, 1};
  }

  // Returns whether it wrote the block. Loops read past its windows, which must stay in the source.
  bool reduces_in_place(const Block& block) {
    const auto& [d, h, w] = windows_;
    const auto [first, end] = block.columns;
    const i64 pitch = w.size * plan_.slice, rows = block.rows.size();
    const i64 top = (block.sample * h.size + block.rows.begin) * pitch;
    const i64 past_row = (w.start(end + kWidestVector) + w.extent()) * plan_.slice + kScratchSlack;
    if (w.start(first) < 0 || w.start(end - 1) + w.extent() > w.size ||
        top + (rows - 1) * pitch + past_row > call_.input_elements()) {
      return false;
    }
    A* const source = static_cast<A*>(const_cast<void*>(call_.source));
    along_.locate(block.columns, false);
    along_.merge_directly({source + top + w.start(first) * plan_.slice}, pitch, rows, end - first,
                          {w.window, w.dilation * plan_.slice}, totals_);
    write(block);
    return true;
  }

  void reduce(const Block& block, i64 piece, Totals totals) {
    const auto& [d, h, w] = windows_;
    const auto [first, end] = block.columns;
    const i64 rows = block.rows.size(), width = (end - first) * plan_.slice;
    if (block.rows.begin != footprints_row_ || plan_.pieces > 1 || call_.samples) {
      const bool is_alone = h.is_unpooled() && plan_.pieces == 1;  // as in a batch of short rows
      for (i64 i = 0, row = block.rows.begin; i < rows; ++i, ++row)
        footprints_[i] =
            is_alone ? Footprint{row, 1, h.dilation, 0, 1} : footprint(h, 1, row, piece);
      footprints_row_ = block.rows.begin;
    }
    if (plan_.row_method == RowMethod::kWhole) {
      const Footprint planes = footprint(d, 0, block.plane, piece);
      for (i64 row = 0; row < rows; row += plan_.rows_at_once) {
        const i64 count = least(plan_.rows_at_once, rows - row);
        for (i64 i = 0; i < count; ++i)
          whole_.merge(block, planes, footprints_[row + i], totals + i * width);
        write(block.of_rows(row, count));
      }
      return;
    }
    along_.locate(block.columns, call_.samples);
    Range<i64> taps{0, w.window};
    if (w.is_strided()) taps = {w.real_taps(end - 1).begin, w.real_taps(first).end};
    taps = cut(taps, 2, piece);
    SourceRegion region{block.sample, footprint(d, 0, block.plane, piece), {}, block.channels};
    if (taps.empty()) {
      taps = {0, 1};
      region.planes.count = 0;
    }

    for (i64 kw = taps.begin; kw < taps.end; kw += plan_.taps_per_chunk) {
      const Range<i64> chunk{kw, least(kw + plan_.taps_per_chunk, taps.end)};
      region.columns = {w.position(first, kw), w.position(end - 1, chunk.end - 1) + 1};
      const Totals lines = columns_.fill(region, footprints_, rows);
      for (i64 row = 0; row < rows; row += plan_.rows_at_once) {
        const i64 count = least(plan_.rows_at_once, rows - row);
        along_.merge_lines(lines + row * plan_.pitch, count, end - first, chunk,
                           kw == taps.begin ? totals : spare_);
        if (kw > taps.begin) merge_taps<Combiner>(spare_, {1, 0}, totals, totals, count * width);
        if (chunk.end == taps.end && plan_.pieces == 1) write(block.of_rows(row, count));
      }
    }
  }

  Divisors<Divisor> divisors_of(const Block& block) {
    if (call_.op != PoolOp::kAverage) return {nullptr, 1};
    const auto of_row = [&](i64 oh) {
      return counts_.divisors(block.columns,
                              windows_.d.counted_taps(block.plane, call_.count_padding) *
                                  windows_.h.counted_taps(oh, call_.count_padding));
    };
    if (call_.divisor != 0 || block.rows.size() == 1) return of_row(block.rows.begin);
    Block place = block;
    if (windows_.h.is_unpooled()) place.rows = {0, block.rows.size()};  // all count alike
    if (!place.has_place_of(divided_)) {
      const i64 width = block.columns.size() * plan_.slice;
      for (i64 row = 0; row < block.rows.size(); ++row) {
        const auto [words, factor] = of_row(block.rows.begin + row);
        for (i64 i = 0; i < width; i += kLanes<Divisor>) {
          store(divisors_ + row * width + i, load_at(words + i) * factor);
        }
      }
      divided_ = place;
    }
    return {divisors_, 1};
  }

  void write(const Block& block) {
    const Divisors<Divisor> divisors = divisors_of(block);
    plan_.for_each_run(block, [&](i64 word, i64 at, i64 count) {
      loops_.finish(call_, totals_.values + word, divisors + word, at, count, spare_.values);
      if constexpr (kOffsets) write_offsets(totals_ + word, at, count);
    });
  }

  void write_offsets(Totals totals, i64 at, i64 count) const {
    with_bits(byte_width(call_.saved_type), [=, saved = call_.saved](auto bits) {
      using Offset = If<sizeof bits == 8, u32, decltype(bits)>;  // none is 8 bytes wide
      write_elements(static_cast<Offset*>(saved) + at, count, [totals](i64 i) {
        auto [value, tap] = totals.get(i);
        if constexpr (Combiner::kSkipsNan) tap = value == value ? tap : splat(Tap(kNoTap));
        return truncated<Offset>(tap < Tap(kPaddingTap) ? tap : splat(Tap(kNoTap)));
      });
    });
  }

  const PoolCall& call_;
  const LinePlan& plan_;
  const ForwardLoops<A, kOffsets> loops_;
  Windows<i64> windows_;  // of the current plane
  Columns<Combiner, Totals> columns_;
  AlongRow<Combiner, Totals> along_;
  const WholeWindows<Totals> whole_;
  const Totals totals_, spare_;
  CountsAlongRow<Divisor> counts_;
  Divisor* const divisors_;
  Block divided_{};  // the block that divisors_ was filled for
  Footprint footprints_[kMostLines];
  i64 footprints_row_ = -1;  // the first row of the band that footprints_ describes
};

template <typename Combiner, typename A, bool kOffsets>
__attribute__((noinline)) void pool_forward(const PoolCall& call, const LinePlan& plan,
                                            ForwardLoops<A, kOffsets> loops, Range<i64> tasks,
                                            Pieces pieces, void* scratch) {
  PoolForward<A, Combiner, kOffsets>(call, plan, loops, ScratchArrays(scratch)).run(tasks, pieces);
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
