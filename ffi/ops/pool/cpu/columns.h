// The first stage of separable pooling, within one task. For each row of a band of the result, it
// merges the source's planes and rows under it into one padded line. Lanes hold neighbouring
// elements of a row. Where windows are tall and overlap, it *slides*: the windows that contain one
// pivot row are each a suffix above the pivot merged with a prefix from it.
#pragma once

#include "ops/pool/cpu/divisors.h"
#include "ops/pool/cpu/rows.h"
#include "ops/pool/cpu/tasks.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// The planes or rows of the source that contribute to one of the result: first, first + stride, ...
struct Footprint {
  i64 first, count, stride;
  i64 tap;   // of the first, along its axis
  i64 unit;  // backward, each window of an average is weighted by unit / its own count

  BARACUDA_INLINE i64 end() const { return first + count * stride; }
};

// The part of the source that a band reads, apart from its rows. Columns outside the source are
// padding.
struct SourceRegion {
  i64 sample;
  Footprint planes;
  Range<i64> columns, channels;
};

template <typename Combiner, typename Line>
class Columns {
  static constexpr i64 kSweptRows = 8;      // more streams than that would upset the prefetcher
  static constexpr i64 kSummedRows = 1024;  // a longer running sum would lose digits

 public:
  Columns(const PoolCall& call, const LinePlan& plan, SweepFunction<Line> sweep,
          typename Line::Word padding, ScratchArrays& scratch)
      : call_(call),
        plan_(plan),
        sweep_(sweep),
        padding_(padding),
        bytes_(byte_width(call.is_forward() ? call.input_type : call.output_type)),
        depth_(source_size(call.windows.d)),
        height_(source_size(call.windows.h)),
        width_(source_size(call.windows.w)),
        weighs_(!call.is_forward() && call.op == PoolOp::kAverage && call.divisor == 0),
        unweighted_(weighs_ ? uncut_windows(call.windows.h, call.count_padding)
                            : Range<i64>{0, height_}),
        lines_(Line::take(scratch, plan.band_length)),
        prefix_(Line::take(scratch, plan.line_length)),
        block_(Line::take(scratch, plan.line_length)) {}

  // Returns the first of `count` lines, which are `plan.pitch` apart.
  __attribute__((noinline)) Line fill(const SourceRegion& region, const Footprint* rows,
                                      i64 count) {
    const Range<i64> real{greatest<i64>(region.columns.begin, 0),
                          least(region.columns.end, width_)};
    const bool is_empty = real.empty() || region.planes.count == 0;
    const i64 margin = is_empty ? 0 : (real.begin - region.columns.begin) * plan_.slice;
    const Line lines = lines_ + round_up(margin, kWidestVector);
    region_ = region;
    region_.columns = is_empty ? Range<i64>{0, 0} : real;
    length_ = region_.columns.size() * plan_.slice;
    if (rows[0].end() <= read_to_) read_to_ = rows[0].first;

    if (!is_empty && plan_.slides_down) {
      for (i64 phase = 0; phase < least(plan_.phases, count); ++phase) {
        for (i64 i = phase; i < count;) i = slide(rows, i, count, lines);
      }
    } else if (!is_empty) {
      for (i64 i = 0, alike; i < count; i += alike) {
        alike = count_alike(rows + i, count - i);
        merge_rows(rows[i], {}, lines + i * plan_.pitch, alike,
                   rows[i + (alike > 1)].first - rows[i].first);
      }
    }

    const auto padding = Line::padding(padding_);
    const i64 pitch = plan_.pitch, length = length_;
    lines_.fill(0, round_up(margin, kWidestVector), padding);
    for (i64 i = 0; i < count; ++i) {
      if (rows[i].count == 0 || length < region.columns.size() * plan_.slice) {
        (lines + i * pitch).fill(rows[i].count ? length : 0, pitch, padding);
      }
    }
    return lines + -margin;
  }

 private:
  i64 source_size(const WindowAxis<i64>& axis) const {
    return call_.is_forward() ? axis.size : axis.outputs;
  }

  // How many of the lines one sweep can fill. Their footprints must be alike and evenly spaced.
  i64 count_alike(const Footprint* rows, i64 count) const {
    const auto is_like_first = [&](const Footprint& row) {
      return row.count == rows[0].count && row.tap == rows[0].tap && row.unit == rows[0].unit &&
             unweighted_.holds(row.first) && unweighted_.holds(row.end() - row.stride);
    };
    if (plan_.slices > 1 || rows[0].count * region_.planes.count >= kSummedRows) return 1;
    i64 alike = 0;
    while (
        alike < count && is_like_first(rows[alike]) &&
        (alike < 2 || rows[alike].first - rows[alike - 1].first == rows[1].first - rows[0].first)) {
      ++alike;
    }
    return greatest<i64>(alike, 1);
  }

  // Fills the lines of one phase, from `first` on, that have a pivot row in common. Returns the
  // next line.
  i64 slide(const Footprint* rows, i64 first, i64 count, Line lines) {
    const i64 gap = plan_.phases, stride = rows[first].stride;
    const auto follows = [&](const Footprint& before, const Footprint& row) {
      return row.count > 0 && before.first <= row.first && before.end() <= row.end() &&
             row.first < rows[first].end() &&
             (stride == 1 || (row.first - before.first) % stride == 0);
    };
    i64 last = first;
    while (last + gap < count && follows(rows[last], rows[last + gap])) last += gap;

    // Taps are numbered as the last line's are, until a line is complete.
    const Footprint pivot = rows[last];
    const auto between = [&](i64 begin, i64 end) -> Footprint {
      return {begin, floor_div(end - begin, stride), stride,
              pivot.tap + floor_div(begin - pivot.first, stride), pivot.unit};
    };
    const auto line = [&](i64 i) { return lines + i * plan_.pitch; };
    Line suffix{};
    for (i64 i = last - gap; i >= first; i -= gap) {
      const Footprint own = between(rows[i].first, rows[i + gap].first);
      if (own.count == 0 && suffix) merge_taps<Combiner>(suffix, {1, 0}, {}, line(i), length_);
      merge_rows(own, suffix, line(i));
      if (own.count > 0 || suffix) suffix = line(i);
    }
    for (i64 i = first; i <= last && pivot.count > 0; i += gap) {
      const Footprint own = between(i == first ? pivot.first : rows[i - gap].end(), rows[i].end());
      merge_rows(own, i == first ? Line{} : prefix_, prefix_);
      const i64 shift = (rows[i].tap - between(rows[i].first, 0).tap) * call_.windows.w.window;
      complete(prefix_, rows[i].first < pivot.first, shift, line(i), length_);
    }
    return last + gap;
  }

  static void complete(Line prefix, bool has_suffix, typename Line::Tap shift, Line line,
                       i64 length) {
    for (i64 i = 0; i < length; i += Line::kWidth) {
      auto part = prefix.get(i);
      if (has_suffix) part = merge<Combiner>(line.get(i), part);
      line.set(i, {part.value, part.tap + shift});
    }
  }

  // Merges `with` and some rows of each plane, for `lines` lines whose rows are `row_stride` apart.
  void merge_rows(const Footprint& rows, Line with, Line into, i64 lines = 1, i64 row_stride = 0) {
    const auto& [d, h, w] = call_.windows;
    const Footprint& planes = region_.planes;
    const i64 channels = call_.channels, pitch = width_ * channels;
    const bool sliced = plan_.slices > 1;
    Sweep sweep{call_.source,
                call_.batch * depth_ * height_ * pitch,
                0,
                sliced ? region_.channels.size() : length_,
                {0, rows.count > 1 ? rows.stride * pitch : 0, 0, w.window},
                sliced ? region_.columns.size() : lines,
                sliced ? channels : row_stride * pitch,
                sliced ? plan_.slice : plan_.pitch,
                0,
                call_.p,
                1,
                call_.is_tangent ? call_.x : call_.saved};
    Line target = into;
    i64 summed = 0;
    for (i64 p = 0; p < planes.count; ++p) {
      const i64 plane = planes.first + p * planes.stride;
      const i64 top =
          ((region_.sample * depth_ + plane) * height_ * width_ + region_.columns.begin) *
              channels +
          region_.channels.begin;
      for (i64 done = 0; done < rows.count; done += sweep.rows.count) {
        const i64 row = rows.first + done * rows.stride, left = rows.count - done;
        i64& count = sweep.rows.count = left > 3 * kSweptRows / 2 ? kSweptRows : left;
        if (weighs_) {
          const bool is_whole = unweighted_.holds(row);
          count = is_whole ? least(count, ceil_div(unweighted_.end - row, rows.stride)) : 1;
          sweep.weight = double(planes.unit * rows.unit) /
                         (d.counted_taps(plane, call_.count_padding) *
                          (is_whole ? h.window : h.counted_taps(row, call_.count_padding)));
        }
        const i64 end = row + (count - 1) * rows.stride + 1;
        sweep.first = top + row * pitch;
        sweep.rows.first = call_.windows.tap(planes.tap + p, rows.tap + done, 0);
        const i64 unread =
            lines > 1 ? row_stride - (rows.end() - rows.stride + 1 - end) : end - read_to_;
        sweep.fresh_rows = greatest<i64>(least(sliced ? 1 : count, unread), 0);
        sweep_(sweep, with, target, read_ahead(top, end - sweep.fresh_rows, end));
        with = target;
        if (!Combiner::kSelects && (summed += count) >= kSummedRows) {
          if (target.values != into.values)
            merge_taps<Combiner>(target, {1, 0}, into, into, length_);
          target = block_;
          with = {};
          summed = 0;
        }
      }
    }
    if (with && target.values != into.values)
      merge_taps<Combiner>(target, {1, 0}, into, into, length_);
    read_to_ = greatest(read_to_, rows.end() - rows.stride + 1 + (lines - 1) * row_stride);
  }

  // For a sweep whose fresh rows are [row, end), in the plane whose region starts at `top`.
  BARACUDA_INLINE ReadAhead read_ahead(i64 top, i64 row, i64 end) const {
    const i64 pixel = call_.channels * bytes_, pitch = width_ * pixel;
    const u64 start = reinterpret_cast<u64>(call_.source) + top * bytes_;
    if (row == end || !plan_.reads_ahead) return {};
    if (plan_.slices > 1)
      return {0, {0, 1}, region_.channels.size() * bytes_, pixel, start + end * pitch};
    const i64 span = region_.columns.size() * pixel;
    if (span == pitch || height_ == 1) return ReadAhead(start + row * pitch);
    const i64 to_next = region_.columns.end < width_ ? span : span + (height_ - 1) * pitch;
    return {start, {row, height_}, span, pitch, start + to_next};
  }

  const PoolCall& call_;
  const LinePlan& plan_;
  const SweepFunction<Line> sweep_;
  const typename Line::Word padding_;
  const i64 bytes_, depth_, height_, width_;  // of the source
  const bool weighs_;
  const Range<i64> unweighted_;  // rows whose windows count every tap along h
  const Line lines_, prefix_, block_;
  SourceRegion region_;  // without its padding
  i64 length_, read_to_ = 0;
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
