// The gradient of a sum, an average or a norm, which is a sum of coefficients over the windows that
// cover each element. A task owns one block of dx, and runs the forward pass's two stages on dy.
// Lanes hold neighbouring elements of a row. Rows of dx that the same windows cover use one line.
// Along a line, zeros are put between strided windows, so that their stride becomes 1.
#pragma once

#include "ops/pool/cpu/columns.h"
#include "ops/pool/cpu/slide.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Multiplies sums by the slope at x, in place. x starts at element `at` of the array.
template <typename A>
using Slope = void (*)(const PoolCall&, i64 at, const A* sums, A* x, i64 count);

// Computes one element of a norm's dx window by window.
template <typename A, typename Reducer>
__attribute__((noinline, cold)) A retry_gradient(const PoolCall& call, i64 at, double x) {
  const auto& [d, h, w] = call.windows;
  const i64 channel = at % call.channels, pixel = at / call.channels, row = pixel / w.size;
  const i64 first = pixel / call.windows.inputs() * call.windows.outputs();
  double sum = 0;
  call.windows.for_each_window_on(
      row / h.size % d.size, row % h.size, pixel % w.size, [&](i64 output) {
        const i64 own = (first + output) * call.channels + channel;
        A dy[kWidestVector];
        read_widened(call.output_type, call.source, call.output_elements(), own, 1, dy);
        const double norm = static_cast<const A*>(call.saved)[own];
        sum += times_derivative<Reducer, double>(dy[0], norm, x, call.p);
      });
  return sum;
}

template <typename A, typename Reducer>
void apply_slope(const PoolCall& call, i64 at, const A* sums, A* x, i64 count) {
  const double p = call.p;
  for (i64 i = 0; i < count; i += kLanes<A>) {
    if constexpr (Reducer::kScales) {
      Vector<A> dx = separable_gradient<Reducer>(load_at(sums + i), load_at(x + i), p);
      const auto is_unsafe = !(magnitude(dx) < A(infinity()));
      for (i64 lane = 0; any(is_unsafe) && lane < least<i64>(kLanes<A>, count - i); ++lane) {
        if (is_unsafe[lane])
          dx[lane] = retry_gradient<A, Reducer>(call, at + i + lane, x[i + lane]);
      }
      store(x + i, dx);
    } else {
      store(x + i, Reducer::with_slope(load_at(sums + i), load_at(x + i)));
    }
  }
}

template <typename A>
class SumGradient {
  using Sums = Line<A, false>;
  static constexpr int kWidth = kLanes<A>;

 public:
  SumGradient(const PoolCall& call, const LinePlan& plan, SweepFunction<Sums> sweep, Slope<A> slope,
              ScratchArrays scratch)
      : call_(call),
        plan_(plan),
        slope_(slope),
        columns_(call, plan, sweep, 0, scratch),
        slide_(scratch, plan.slide_length),
        spaced_(Sums::take(scratch, plan.slide_length)),
        totals_(Sums::take(scratch, plan.total_length)),
        spare_(Sums::take(scratch, plan.total_length)),
        counts_(call, plan.slice, scratch.take<A>(plan.line_length)) {}

  void run(Range<i64> tasks) {
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      const Block block = plan_.block_at(task);
      for (i64 row = block.rows.begin; row < block.rows.end; row = first_rows_[lines_]) {
        if (row != first_rows_[0] || lines_ == 0) group_rows({row, block.rows.end});
        run_block(block);
      }
    }
  }

 private:
  Footprint footprint(const WindowAxis<i64>& axis, i64 position) const {
    const Range<i64> near = axis.windows_on({position, position + 1});
    Footprint found{near.begin, near.size(), 1, 0, axis.window};
    if (axis.dilation > 1 && axis.window > 1 && !near.empty()) {
      i64 common = axis.stride;
      for (i64 other = axis.dilation; other > 0;) {
        const i64 rest = common % other;
        common = other;
        other = rest;
      }
      found.stride = axis.dilation / common;
      // The first window has the last tap that falls on the position. Such taps recur.
      const i64 distance = position - axis.start(near.begin);
      i64 tap = distance / axis.dilation;
      const i64 lowest = greatest<i64>(tap - axis.stride / common + 1, 0);
      while (tap >= lowest && (distance - tap * axis.dilation) % axis.stride != 0) --tap;
      found.first += (distance - tap * axis.dilation) / axis.stride;
      found.count =
          tap < lowest ? 0 : greatest<i64>(ceil_div(near.end - found.first, found.stride), 0);
    }
    // A lone window is divided only once, by its own count.
    if (found.count == 1 && !plan_.slides_down)
      found.unit = axis.counted_taps(found.first, call_.count_padding);
    return found;
  }

  // Gives one line to each run of rows with the same footprint, until the band has no line left.
  void group_rows(Range<i64> rows) {
    i64 row = rows.begin;
    for (lines_ = 0; row < rows.end; ++row) {
      const Footprint own = footprint(call_.windows.h, row);
      if (lines_ > 0 && own.first == footprints_[lines_ - 1].first &&
          own.count == footprints_[lines_ - 1].count)
        continue;
      if (lines_ == plan_.lines) break;
      first_rows_[lines_] = row;
      footprints_[lines_++] = own;
    }
    first_rows_[lines_] = row;
  }

  void run_block(const Block& block) {
    const WindowAxis<i64>& w = call_.windows.w;
    // The loop takes chunks of the taps of strided windows, or chunks of the adaptive windows.
    Range<i64> all = w.windows_on(block.columns);
    if (w.is_strided()) {
      all = {w.taps_on(w.outputs - 1, block.columns).begin, w.taps_on(0, block.columns).end};
      if (all.empty()) all = {0, 1};
    }
    SourceRegion region{block.sample, footprint(call_.windows.d, block.plane), {}, block.channels};
    for (i64 begin = all.begin; begin < all.end; begin += plan_.taps_per_chunk) {
      const Range<i64> chunk{begin, least(begin + plan_.taps_per_chunk, all.end)};
      const Range<i64> windows = w.is_strided() ? w.windows_on(block.columns, chunk) : chunk;
      region.columns = is_dense() ? Range<i64>{block.columns.begin - w.position(0, chunk.end - 1),
                                               block.columns.end - w.position(0, chunk.begin)}
                                  : windows;
      const Sums lines = columns_.fill(region, footprints_, lines_);
      for (i64 line = 0; line < lines_; line += plan_.rows_at_once) {
        const i64 count = least(plan_.rows_at_once, lines_ - line);
        const Sums coefficients = lines + line * plan_.pitch;
        if (call_.op == PoolOp::kAverage && !windows.empty() && region.planes.count > 0) {
          divide(coefficients + (windows.begin - region.columns.begin) * plan_.slice,
                 {line, line + count}, region.planes.unit, windows);
        }
        const Sums into = begin == all.begin ? totals_ : spare_;
        if (w.is_strided()) {
          sum_strided(coefficients, count, windows, chunk, block.columns, into);
        } else {
          sum_adaptive(coefficients, count, windows, block.columns, into);
        }
        if (begin > all.begin) {
          merge_taps<Addition>(spare_, {1, 0}, totals_, totals_,
                               count * block.columns.size() * plan_.slice);
        }
        if (chunk.end == all.end) write(block, {line, line + count});
      }
    }
  }

  bool is_dense() const { return call_.windows.w.is_strided() && call_.windows.w.stride == 1; }

  __attribute__((flatten)) void divide(Sums coefficients, Range<i64> lines, i64 planes,
                                       Range<i64> windows) {
    const i64 length = windows.size() * plan_.slice, pitch = plan_.pitch;
    for (i64 line = lines.begin; line < lines.end; ++line, coefficients = coefficients + pitch) {
      const auto divided = counts_.divisors(windows, planes * footprints_[line].unit).division();
      i64 i = 0;
      for (; i + kWidth <= length; i += kWidth)
        store(coefficients.values + i, divided(load_at(coefficients.values + i), i));
      if (i == length) continue;
      const Vector<A> last = load_at(coefficients.values + i);
      const auto is_own = lane_numbers<Vector<TapOf<A>>>() < TapOf<A>(length - i);
      store(coefficients.values + i, is_own ? divided(last, i) : last);
    }
  }

  void sum_strided(Sums coefficients, i64 lines, Range<i64> windows, Range<i64> own,
                   Range<i64> columns, Sums into) const {
    const WindowAxis<i64>& w = call_.windows.w;
    const i64 channels = plan_.slice, width = columns.size() * channels;
    const i64 pitch = plan_.spaced_pitch;
    Taps taps{own.size(), w.dilation * channels};
    if (!is_dense()) {
      spaced_.fill(0, lines * pitch, Sums::padding(0));
      const i64 first = (w.position(windows.begin, own.end - 1) - columns.begin) * channels;
      for (i64 line = 0; line < lines && !windows.empty(); ++line) {
        space_out(coefficients.values + line * plan_.pitch, windows.size(), channels, w.stride,
                  spaced_.values + line * pitch + first);
      }
      coefficients = spaced_;
    }
    if (plan_.row_method == RowMethod::kSliding) {
      coefficients = slide_(coefficients, taps.count, taps.stride, (lines - 1) * pitch + width);
      taps.count = 1;
    }
    for (i64 line = 0; line < lines; ++line) {
      merge_taps<Addition>(coefficients + line * pitch, taps, {}, into + line * width, width);
    }
  }

  static void space_out(const A* __restrict from, i64 pixels, i64 channels, i64 stride,
                        A* __restrict to) {
    if (channels == 1) {
      for (i64 i = 0; i < pixels; ++i) to[i * stride] = from[i];
      return;
    }
    for (i64 i = 0; i < pixels * channels; i += channels)
      add_to(to + i * stride, from + i, channels);
  }

  void sum_adaptive(Sums coefficients, i64 lines, Range<i64> windows, Range<i64> columns,
                    Sums into) const {
    const WindowAxis<i64> w = call_.windows.w;
    const i64 channels = plan_.slice, width = columns.size() * channels, pitch = plan_.pitch;
    into.fill(0, lines * width, Sums::padding(0));
    for (i64 ow = windows.begin; ow < windows.end; ++ow) {
      const Range<i64> own = w.taps_on(ow, columns);
      const i64 first = (w.position(ow, own.begin) - columns.begin) * channels, count = own.size();
      for (i64 line = 0; line < lines; ++line) {
        const A* const coefficient =
            coefficients.values + line * pitch + (ow - windows.begin) * channels;
        A* const sums = into.values + line * width + first;
        if (channels == 1) {
          const A only = *coefficient;
          for (i64 i = 0; i < count; ++i) sums[i] += only;
        } else {
          for (i64 i = 0; i < count; ++i) add_to(sums + i * channels, coefficient, channels);
        }
      }
    }
  }

  void write(Block block, Range<i64> lines) const {
    const auto write_rows = [&](Range<i64> rows, const A* totals) {
      block.rows = rows;
      plan_.for_each_run(block, [&](i64 word, i64 at, i64 count) {
        const A* sums = totals + word;
        if (slope_) {
          read_widened(call_.input_type, call_.x, call_.input_elements(), at, count, spare_.values);
          slope_(call_, at, sums, spare_.values, count);
          sums = spare_.values;
        }
        write_narrowed(call_.input_type, call_.result, at, count, sums);
      });
    };
    const Range<i64> rows{first_rows_[lines.begin], first_rows_[lines.end]};
    if (rows.size() == lines.size()) return write_rows(rows, totals_.values);
    const i64 width = block.columns.size() * plan_.slice;
    for (i64 line = lines.begin; line < lines.end; ++line) {
      for (i64 row = first_rows_[line]; row < first_rows_[line + 1]; ++row) {
        write_rows({row, row + 1}, totals_.values + (line - lines.begin) * width);
      }
    }
  }

  const PoolCall& call_;
  const LinePlan& plan_;
  const Slope<A> slope_;
  Columns<Addition, Sums> columns_;
  const Slide<Addition, Sums> slide_;
  const Sums spaced_, totals_, spare_;
  CountsAlongRow<A> counts_;
  i64 lines_ = 0;
  Footprint footprints_[kMostLines];
  i64 first_rows_[kMostLines + 1] = {};  // of dx, for each line
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
