// Where pooling windows lie. Every pool is 3-D here: fewer dimensions get unit axes.
#pragma once

#include "base/basics.h"

namespace baracuda {

// A tap is one position of a window; taps are numbered in row-major order. An offset is the tap
// that won, or all ones where none did.
inline constexpr i64 kMaxTaps = 1 << 30;
inline constexpr u32 kNoTap = ~0u;

// What a forward pass writes beside y, or a backward pass reads beside dy.
enum class Saved { kNothing, kOffsets, kIndices, kNorms };

// Adaptive and fractional windows have no padding or dilation, and their `stride` is the mean
// distance rounded up. Adaptive ones vary in length, and their `window` is the longest.
enum class Placement { kStrided, kAdaptive, kFractional };

template <typename I>
struct WindowAxis {
  I size = 1, outputs = 1, window = 1, stride = 1, dilation = 1, pad_low = 0, pad_high = 0;
  Placement placement = Placement::kStrided;
  float sample = 0;  // in [0, 1]; places the fractional windows of one plane

  template <typename J>
  BARACUDA_INLINE constexpr WindowAxis<J> as() const {
    return {J(size),    J(outputs),  J(window), J(stride), J(dilation),
            J(pad_low), J(pad_high), placement, sample};
  }

  BARACUDA_INLINE constexpr bool is_strided() const { return placement == Placement::kStrided; }

  BARACUDA_INLINE constexpr bool is_unpooled() const {
    return is_strided() && outputs == size && window == 1 && stride == 1 && pad_low == 0;
  }

  BARACUDA_INLINE constexpr bool is_unit() const { return is_unpooled() && size == 1; }

  BARACUDA_INLINE constexpr I extent() const { return (window - 1) * dilation + 1; }

  BARACUDA_INLINE constexpr I start(I output) const {
    if (is_strided()) return output * stride - pad_low;
    if (placement == Placement::kAdaptive) return output * size / outputs;
    const I last = size - window;
    if (output == outputs - 1) return last;
    return least<I>(I((float(output) + sample) * mean_stride()) - I(sample * mean_stride()), last);
  }

  BARACUDA_INLINE constexpr I length(I output) const {
    if (placement != Placement::kAdaptive) return window;
    return ((output + 1) * size + outputs - 1) / outputs - start(output);
  }

  BARACUDA_INLINE constexpr I position(I output, I tap) const {
    return start(output) + tap * dilation;
  }

  // The taps of one window that fall on `positions`.
  BARACUDA_INLINE constexpr Range<I> taps_on(I output, Range<I> positions) const {
    const I first = start(output);
    return {ceil_div<I>(greatest<I>(positions.begin - first, 0), dilation),
            least(length(output), ceil_div<I>(greatest<I>(positions.end - first, 0), dilation))};
  }

  BARACUDA_INLINE constexpr Range<I> real_taps(I output) const {
    return is_strided() ? taps_on(output, {0, size}) : Range<I>{0, length(output)};
  }

  // The strided windows in which one of `taps`, or a gap between them, falls on `positions`.
  BARACUDA_INLINE constexpr Range<I> windows_on(Range<I> positions, Range<I> taps) const {
    return {ceil_div<I>(greatest<I>(positions.begin - position(0, taps.end - 1), 0), stride),
            least(outputs,
                  ceil_div<I>(greatest<I>(positions.end - position(0, taps.begin), 0), stride))};
  }

  // Every window with a tap on `positions`, and perhaps some with none.
  BARACUDA_INLINE constexpr Range<I> windows_on(Range<I> positions) const {
    if (is_strided()) return windows_on(positions, {0, window});
    if (placement == Placement::kAdaptive) {
      return {positions.begin * outputs / size, (positions.end * outputs + size - 1) / size};
    }
    if (outputs == 1) return {0, 1};
    // Window o starts less than 1 from o * mean_stride(), give or take rounding errors.
    const float low = (1 - 0x1p-19f) / mean_stride(), high = (1 + 0x1p-19f) / mean_stride();
    return {I(float(greatest<I>(positions.begin - window, 0)) * low),
            least<I>(outputs, I(float(positions.end) * high) + 1)};
  }

  // This axis's factor of an average's divisor. The ceil_mode overhang never counts.
  BARACUDA_INLINE constexpr I counted_taps(I output, bool count_padding) const {
    return (count_padding ? taps_on(output, {-pad_low, size + pad_high}) : real_taps(output))
        .size();
  }

  // A sample is data, and may hold anything.
  BARACUDA_INLINE void take_sample(const float*& samples) {
    if (placement != Placement::kFractional) return;
    sample = *samples > 0 ? least(*samples, 1.0f) : 0;
    ++samples;
  }

 private:
  BARACUDA_INLINE constexpr float mean_stride() const {
    return float(size - window) / float(greatest<I>(outputs - 1, 1));
  }
};

template <typename I>
struct Windows {
  WindowAxis<I> d, h, w;

  template <typename J>
  BARACUDA_INLINE constexpr Windows<J> as() const {
    return {d.template as<J>(), h.template as<J>(), w.template as<J>()};
  }

  BARACUDA_INLINE constexpr I taps() const { return d.window * h.window * w.window; }
  BARACUDA_INLINE constexpr I inputs() const { return d.size * h.size * w.size; }
  BARACUDA_INLINE constexpr I outputs() const { return d.outputs * h.outputs * w.outputs; }

  BARACUDA_INLINE constexpr bool is_strided() const {
    return d.is_strided() && h.is_strided() && w.is_strided();
  }

  BARACUDA_INLINE constexpr int samples_per_plane() const {
    constexpr Placement kSampled = Placement::kFractional;
    return (d.placement == kSampled) + (h.placement == kSampled) + (w.placement == kSampled);
  }

  // The windows of one plane, which is one channel of one sample.
  BARACUDA_INLINE Windows of_plane(const float* samples, i64 plane) const {
    Windows own = *this;
    samples += plane * samples_per_plane();
    own.d.take_sample(samples);
    own.h.take_sample(samples);
    own.w.take_sample(samples);
    return own;
  }

  BARACUDA_INLINE constexpr I tap(I kd, I kh, I kw) const {
    return (kd * h.window + kh) * w.window + kw;
  }

  // A flat position within a plane.
  BARACUDA_INLINE constexpr I index(I id, I ih, I iw) const {
    return (id * h.size + ih) * w.size + iw;
  }

  // A tap is at corner() + distance(). Either may wrap, so I must be unsigned.
  BARACUDA_INLINE constexpr I corner(I od, I oh, I ow) const {
    return index(d.start(od), h.start(oh), w.start(ow));
  }
  BARACUDA_INLINE constexpr I distance(I tap) const {
    const I row = d.window * h.window == 1 ? 0 : tap / w.window;
    const I plane = d.window == 1 ? 0 : row / h.window;
    return index(plane * d.dilation, (row - plane * h.window) * h.dilation,
                 (tap - row * w.window) * w.dilation);
  }

  // Calls visit(index) for each real tap of one window.
  template <typename Visit>
  BARACUDA_INLINE void for_each_index(I od, I oh, I ow, Visit visit) const {
    const Range<I> planes = d.real_taps(od), rows = h.real_taps(oh), columns = w.real_taps(ow);
    BARACUDA_COLD_LOOP
    for (I kd = planes.begin; kd < planes.end; ++kd) {
      BARACUDA_COLD_LOOP
      for (I kh = rows.begin; kh < rows.end; ++kh) {
        BARACUDA_COLD_LOOP
        for (I kw = columns.begin; kw < columns.end; ++kw) {
          visit(index(d.position(od, kd), h.position(oh, kh), w.position(ow, kw)));
        }
      }
    }
  }

  // Calls visit(flat position in a plane of y) for each window with a tap on one element.
  template <typename Visit>
  BARACUDA_INLINE void for_each_window_on(I id, I ih, I iw, Visit visit) const {
    const auto along = [](const WindowAxis<I>& axis, I position, auto on_window) {
      const Range<I> own{position, position + 1}, near = axis.windows_on(own);
      BARACUDA_COLD_LOOP
      for (I output = near.begin; output < near.end; ++output) {
        if (!axis.taps_on(output, own).empty()) on_window(output);
      }
    };
    along(d, id, [&](I od) {
      along(h, ih, [&](I oh) {
        along(w, iw, [&](I ow) { visit((od * h.outputs + oh) * w.outputs + ow); });
      });
    });
  }
};

}  // namespace baracuda
