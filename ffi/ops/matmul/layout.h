// Where the elements of a convolution and of packed weights lie, for both backends.
#pragma once

#include "base/basics.h"

namespace baracuda {

// Packed weights are int8. Each group's matrix is a series of *panels* of 16 columns. A panel is a
// series of 64-byte lines, which hold four neighbouring rows: a word for each column. Zeros pad the
// rows to a multiple of 64. The *totals* start on the next line: an i32 with the sum of each
// column, and one with the largest magnitude. Users store this layout, so it never changes.
inline constexpr i64 kPanelColumns = 16, kPanelLineBytes = 64, kPackedDepthUnit = 64;

BARACUDA_INLINE constexpr i64 packed_panel_bytes(i64 depth) {
  return round_up(depth, kPackedDepthUnit) * kPanelColumns;
}

BARACUDA_INLINE constexpr i64 packed_group_bytes(i64 depth, i64 columns) {
  return ceil_div(columns, kPanelColumns) * packed_panel_bytes(depth);
}

struct ConvolvedAxis {
  i64 size, outputs, window, stride, dilation, pad_low;

  // Of an output's first tap.
  BARACUDA_INLINE constexpr i64 start(i64 output) const { return output * stride - pad_low; }
  BARACUDA_INLINE constexpr i64 reach() const { return (window - 1) * dilation; }
};

// The input is channels-last. A row of the product is an output pixel, and its inner axis goes by
// tap, and then by the channels of a group. With one input and one output channel in each of
// several groups it is *depthwise*, and its weights are not panels but a matrix of taps by
// channels.
struct Convolution {
  ConvolvedAxis down, across;
  i64 channels, groups;

  BARACUDA_INLINE constexpr i64 taps() const { return down.window * across.window; }
  BARACUDA_INLINE constexpr i64 group_channels() const { return channels / groups; }
};

}  // namespace baracuda
