// Where pooling windows lie. Every pool is 3-D here: fewer dimensions get leading unit axes.
#pragma once

#include "common/basics.h"

namespace baracuda {

// A tap is one position of a window; taps are numbered in row-major order. An offset is the tap
// that won, or all ones where a window holds only padding.
inline constexpr i64 kMaxTaps = 1 << 30;
inline constexpr u32 kNoTap = ~0u;

template <typename I>
struct WindowAxis {
  I size = 1, outputs = 1, window = 1, stride = 1, dilation = 1, pad_low = 0, pad_high = 0;

  BARACUDA_INLINE constexpr I extent() const { return (window - 1) * dilation + 1; }

  BARACUDA_INLINE constexpr I position(I output, I tap) const {
    return output * stride - pad_low + tap * dilation;
  }

  // The taps of one window that fall on `positions`.
  BARACUDA_INLINE constexpr Range<I> taps_on(I output, Range<I> positions) const {
    const I start = position(output, 0);
    return {ceil_div<I>(greatest<I>(positions.begin - start, 0), dilation),
            least(window, ceil_div<I>(greatest<I>(positions.end - start, 0), dilation))};
  }

  BARACUDA_INLINE constexpr Range<I> real_taps(I output) const {
    return taps_on(output, {0, size});
  }

  // The windows in which one of `taps`, or a dilation gap between them, falls on `positions`.
  BARACUDA_INLINE constexpr Range<I> windows_on(Range<I> positions, Range<I> taps) const {
    return {ceil_div<I>(greatest<I>(positions.begin - position(0, taps.end - 1), 0), stride),
            least(outputs,
                  ceil_div<I>(greatest<I>(positions.end - position(0, taps.begin), 0), stride))};
  }

  BARACUDA_INLINE constexpr Range<I> windows_on(Range<I> positions) const {
    return windows_on(positions, {0, window});
  }

  // This axis's factor of an average's divisor. The ceil_mode overhang never counts.
  BARACUDA_INLINE constexpr I counted_taps(I output, bool count_padding) const {
    return (count_padding ? taps_on(output, {-pad_low, size + pad_high}) : real_taps(output))
        .size();
  }
};

template <typename I>
struct Windows {
  WindowAxis<I> d, h, w;

  BARACUDA_INLINE constexpr I taps() const { return d.window * h.window * w.window; }

  BARACUDA_INLINE constexpr I tap(I kd, I kh, I kw) const {
    return (kd * h.window + kh) * w.window + kw;
  }
};

}  // namespace baracuda
