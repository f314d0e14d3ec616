// Forward pooling, one segment of an output row at a time, in two passes.
// The first reduces the window's rows into a padded line of scratch. Rows are contiguous in
// either layout, so it needs only plain vector loads. The second reduces the line along w, with
// lanes across channels, or along the row where a pixel is narrower than a vector.
#pragma once

#include "common/reducers.h"
#include "cpu/kernels.h"
#include "cpu/pool_divisors.h"
#include "cpu/simd.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename T, typename Reducer, bool kOffsets>
class PoolForward {
  using A = Accumulator<T>;
  using Tap = If<sizeof(A) == 8, i64, i32>;
  using Part = Partial<Vector<A>, Vector<Tap>>;
  static constexpr int kWidth = kLanes<A>;
  static constexpr auto kEachLane = std::make_index_sequence<kWidth>();
  // Above every real tap, so that padding loses a tie with a real -inf.
  static constexpr Tap kPaddingTap = kMaxTaps;

  struct Parts {
    A* values;
    Tap* taps;

    Parts(ScratchArrays& scratch, i64 length)
        : values(scratch.take<A>(length)), taps(scratch.take<Tap>(length)) {}

    // read(array) gives a vector from either array.
    template <typename Read>
    BARACUDA_INLINE Part get_with(Read read) const {
      if constexpr (kOffsets) return {read(values), read(taps)};
      return {read(values), Vector<Tap>{}};
    }
    BARACUDA_INLINE Part get(i64 i) const {
      return get_with([i](auto* from) { return load_at(from + i); });
    }
    BARACUDA_INLINE void set(i64 i, Part part) const {
      store(values + i, part.value);
      if constexpr (kOffsets) store(taps + i, part.tap);
    }
    BARACUDA_INLINE void pad(i64 begin, i64 end) const {
      for (i64 i = begin; i < end; i += kWidth) set(i, padding());
    }
  };

 public:
  PoolForward(const PoolCall& call, const ForwardPlan& plan, ScratchArrays scratch)
      : call_(call),
        plan_(plan),
        line_(scratch, plan.line_length),
        total_(scratch, plan.segment_length),
        step_(scratch, plan.segment_length),
        divisors_(call, scratch.take<A>(plan.segment_length)),
        first_taps_(scratch.take<Tap>(plan.segment_length)),
        x_end_(static_cast<const T*>(call.source) + call.input_elements()) {
    if (!gathers()) return;
    for (i64 ow = 0, i = 0; ow < plan.segment_outputs; ++ow) {
      for (i64 c = 0; c < call.channels; ++c) {
        first_taps_[i++] = ow * call.windows.w.stride * call.channels + c;
      }
    }
  }

  void run(Range<i64> tasks) {
    const auto& [d, h, w] = call_.windows;
    for (i64 task = tasks.begin; task < tasks.end;) {
      const i64 plane = task / h.outputs, od = plane % d.outputs;
      const i64 sample = plane / d.outputs / plan_.segments;
      const i64 first = plane / d.outputs % plan_.segments * plan_.segment_outputs;
      const Range<i64> segment{first, least(first + plan_.segment_outputs, w.outputs)};
      for (i64 oh = task % h.outputs; oh < h.outputs && task < tasks.end; ++oh, ++task) {
        reduce(sample, od, oh, segment);
        if constexpr (Reducer::kAverages) divisors_.move_to(od, oh, segment);
        const i64 row = (sample * d.outputs + od) * h.outputs + oh;
        write((row * w.outputs + first) * call_.channels, segment.size() * call_.channels);
      }
    }
  }

 private:
  template <typename E>
  BARACUDA_INLINE static Vector<E> load_at(const E* from) {
    return load<Vector<E>>(from);
  }

  BARACUDA_INLINE static Part padding() {
    return {splat<A>(Reducer::identity()), splat(kPaddingTap)};
  }

  // Merges part_at(0) to part_at(count - 1) in blocks, so that a long sum keeps its digits.
  template <typename PartAt>
  BARACUDA_INLINE static Part reduce_in_order(i64 count, PartAt part_at) {
    constexpr i64 kBlock = Reducer::kAverages ? 1024 : kMaxTaps;
    const auto block_at = [=](i64 begin) __attribute__((always_inline)) {
      Part part = part_at(begin);
      for (i64 i = begin + 1; i < least(begin + kBlock, count); ++i) {
        part = merge_in_order<Reducer>(part, part_at(i));
      }
      return part;
    };
    Part total = block_at(0);
    if constexpr (Reducer::kAverages) {
      for (i64 begin = kBlock; __builtin_expect(begin < count, 0); begin += kBlock) {
        total = merge_in_order<Reducer>(total, block_at(begin));
      }
    }
    return total;
  }

  bool gathers() const {
    const i64 stride = call_.windows.w.stride;
    return stride > 1 && 2 * call_.channels < kWidth && (stride > 2 || call_.channels > 1);
  }

  void reduce(i64 sample, i64 od, i64 oh, Range<i64> segment) {
    const WindowAxis<i64>& w = call_.windows.w;
    const i64 count = segment.size() * call_.channels;
    const Range<i64> taps{w.real_taps(segment.end - 1).begin, w.real_taps(segment.begin).end};
    if (taps.empty()) return total_.pad(0, count);
    for (i64 kw = taps.begin; kw < taps.end; kw += plan_.taps_per_step) {
      const Range<i64> step{kw, least(kw + plan_.taps_per_step, taps.end)};
      reduce_rows(sample, od, oh,
                  {w.position(segment.begin, kw), w.position(segment.end - 1, step.end - 1) + 1});
      reduce_line(segment.size(), step, kw == taps.begin ? total_ : step_);
      if (kw == taps.begin) continue;
      for (i64 i = 0; i < count; i += kWidth) {
        total_.set(i, merge<Reducer>(total_.get(i), step_.get(i)));
      }
    }
  }

  // Locals stand in for members in the loops, because a vector store may alias any member.
  void reduce_rows(i64 sample, i64 od, i64 oh, Range<i64> columns) const {
    const auto& [d, h, w] = call_.windows;
    const Parts line = line_;
    const i64 channels = call_.channels, length = columns.size() * channels;
    const Range<i64> kd = d.real_taps(od), kh = h.real_taps(oh);
    const Range<i64> real{greatest<i64>(columns.begin, 0), least(columns.end, w.size)};
    if (kd.empty() || kh.empty() || real.empty()) return line.pad(0, length);

    const i64 row =
        (sample * d.size + d.position(od, kd.begin)) * h.size + h.position(oh, kh.begin);
    const T* const first =
        static_cast<const T*>(call_.source) + (row * w.size + real.begin) * channels;
    const T* const end = x_end_;
    const i64 planes = kd.size(), rows = kh.size();
    const i64 row_step = rows > 1 ? h.dilation * w.size * channels : 0;
    const i64 plane_step = planes > 1 ? d.dilation * h.size * w.size * channels : 0;
    const Tap first_tap = call_.windows.tap(kd.begin, kh.begin, 0);
    const Tap row_taps = w.window, plane_taps = h.window * w.window;
    const i64 margin = (real.begin - columns.begin) * channels, count = real.size() * channels;

    line.pad(0, margin);
    for (i64 i = 0; i < count; i += kWidth) {
      line.set(margin + i, reduce_in_order(planes, [=](i64 p) __attribute__((always_inline)) {
                 return reduce_in_order(rows, [=](i64 r) __attribute__((always_inline)) {
                   return Part{load_widened(first + i + p * plane_step + r * row_step, end),
                               splat<Tap>(first_tap + p * plane_taps + r * row_taps)};
                 });
               }));
    }
    line.pad(margin + count, length);
  }

  void reduce_line(i64 outputs, Range<i64> taps, const Parts into) const {
    const Parts line = line_;
    const i64 channels = call_.channels, stride = call_.windows.w.stride;
    const i64 count = outputs * channels, tap_step = call_.windows.w.dilation * channels;
    // read(array) gives the lanes of the tap at which `array` starts.
    const auto over_taps = [=](auto read) __attribute__((always_inline)) {
      const auto part_at = [=](i64 k) __attribute__((always_inline)) {
        Part part = line.get_with([=](auto* from) { return read(from + k * tap_step); });
        part.tap += Tap(taps.begin + k);
        return part;
      };
      Part part = part_at(0);
      for (i64 k = 1; k < taps.size(); ++k) part = merge<Reducer>(part, part_at(k));
      return part;
    };

    if (stride == 1) {
      for (i64 i = 0; i < count; i += kWidth) {
        into.set(i, over_taps([=](auto* from) { return load_at(from + i); }));
      }
    } else if (stride == 2 && channels == 1) {
      for (i64 i = 0; i < count; i += kWidth) {
        into.set(i, over_taps([=](auto* from) { return load_even(from + 2 * i, kEachLane); }));
      }
    } else if (gathers()) {
      for (i64 i = 0; i < count; i += kWidth) {
        const Tap* at = first_taps_ + i;
        into.set(i, over_taps([=](auto* from) { return gather(from, at, kEachLane); }));
      }
    } else {
      // Lanes past a pixel's last channel are overwritten by the next pixel.
      for (i64 ow = 0; ow < outputs; ++ow) {
        for (i64 c = 0; c < channels; c += kWidth) {
          const i64 i = ow * stride * channels + c;
          into.set(ow * channels + c, over_taps([=](auto* from) { return load_at(from + i); }));
        }
      }
    }
  }

  void write(i64 at, i64 count) const {
    write_elements(static_cast<T*>(call_.result) + at, count,
                   [values = total_.values, divisors = divisors_](i64 i) {
                     const Vector<A> total = load_at(values + i);
                     return narrowed<T>(Reducer::kAverages ? total / divisors.at(i) : total);
                   });
    if constexpr (kOffsets) {
      if (call_.offset_bytes == 1) write_offsets<u8>(at, count);
      if (call_.offset_bytes == 2) write_offsets<u16>(at, count);
      if (call_.offset_bytes == 4) write_offsets<u32>(at, count);
    }
  }

  template <typename Offset>
  void write_offsets(i64 at, i64 count) const {
    write_elements(static_cast<Offset*>(call_.offsets) + at, count, [taps = total_.taps](i64 i) {
      const Vector<Tap> tap = load_at(taps + i);
      return __builtin_convertvector(tap < kPaddingTap ? tap : splat(Tap(kNoTap)),
                                     Vector<Offset, kWidth>);
    });
  }

  const PoolCall& call_;
  const ForwardPlan& plan_;
  const Parts line_, total_, step_;
  Divisors<A> divisors_;
  Tap* const first_taps_;  // where each lane's window starts in the line, when gathering
  const T* const x_end_;
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
