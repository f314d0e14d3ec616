// The geometry of the sliding and routing kernels, shared with their planners.
#pragma once

#include "ops/pool/window.h"

namespace baracuda::cuda {

// One axis of a pass from a source to a result: x to y, or dy to dx. Windows slide over it as if
// the stride were 1, with y spread out a stride apart. Dilation cuts it into interleaved
// phases. In a phase, the window at place i covers [i, i + window) of the source, whose
// first element has `lead` positions before it.
struct SlidingAxis {
  i64 sources, results, window, dilation, lead, source_stride, result_stride;

  BARACUDA_INLINE static constexpr SlidingAxis of(WindowAxis<i64> axis, bool forward) {
    if (forward) {
      return {axis.size, axis.outputs, axis.window, axis.dilation, axis.pad_low, 1, axis.stride};
    }
    const i64 lead = axis.extent() - 1 - axis.pad_low;
    return {axis.outputs, axis.size, axis.window, axis.dilation, lead, axis.stride, 1};
  }

  BARACUDA_INLINE constexpr i64 span() const { return (results - 1) * result_stride + 1; }
  BARACUDA_INLINE constexpr i64 phases() const { return least(dilation, span()); }
  BARACUDA_INLINE constexpr i64 places() const { return ceil_div(span(), dilation); }  // of a phase

  // The places from one element to the next that a thread need look at.
  BARACUDA_INLINE constexpr i64 source_skip() const { return dilation == 1 ? source_stride : 1; }
  BARACUDA_INLINE constexpr i64 result_skip() const { return dilation == 1 ? result_stride : 1; }
};

BARACUDA_INLINE constexpr i64 plane_results(Windows<i64> windows, bool forward) {
  return SlidingAxis::of(windows.h, forward).results * SlidingAxis::of(windows.w, forward).results;
}

// Whole vectors, with room to shift the elements to the alignment of their array.
BARACUDA_INLINE constexpr i64 gathering_bytes(i64 elements, i64 width) {
  return round_up<i64>(elements * width, 16) + 16;
}

// A task is a strip of rows, `columns` by `channels` wide. A block walks down `tasks` of them side
// by side, a band of `rows` at a time. Along a row, a thread takes a `segment` of columns.
struct Band {
  int tasks, rows, columns, channels, segment;

  BARACUDA_INLINE constexpr int lines() const { return tasks * rows; }
  BARACUDA_INLINE constexpr int width() const { return columns * channels; }
};

inline constexpr int kVectorLead = 8;  // the most columns that aligned loads add before a task

// The shared memory of the sliding kernel, in cells.
struct SlidingLayout {
  Band band;
  int first_loaded, loaded;  // columns; all others are padding, which neighbouring rows share
  int pitch, result_pitch;   // the latter is 0 where a segment finishes its own results
  int totals, run;           // of segments, that a window covers and that are summed up again
  int along;                 // columns of one channel that move together
  bool lanes_along_rows;     // else down the band
  int gathered_bytes;        // of finished results, after the cells
  int results_in_cell;       // totals whose windows are complete may be smaller than cells

  BARACUDA_INLINE constexpr int segments() const { return ceil_div(band.columns, band.segment); }
  BARACUDA_INLINE constexpr int row_totals() const { return totals ? segments() + totals - 1 : 0; }

  // The cell of column 0, which aligns the first loaded one.
  BARACUDA_INLINE constexpr int origin() const {
    const int first = first_loaded * band.channels;
    return round_up(greatest(first, 0), 4) - first;
  }

  // The last segment of the last row reads past its end.
  BARACUDA_INLINE constexpr int band_cells(int window) const {
    const int reach = origin() + (segments() * band.segment + window - 1) * band.channels;
    return round_up((band.lines() - 1) * pitch + greatest(reach, origin() + pitch), 4);
  }

  BARACUDA_INLINE constexpr int result_cells() const {
    return round_up(ceil_div(band.lines() * result_pitch, results_in_cell), 4);
  }

  BARACUDA_INLINE constexpr int total_cells() const {
    return round_up(band.lines() * (row_totals() | 1) * band.channels, 4);
  }

  BARACUDA_INLINE constexpr int cells(int window) const {
    return band_cells(window) + result_cells() + total_cells() * (run > 1 ? 2 : 1);
  }
};

// The shared memory of the routing kernel. A row has a slot for each column, an unused one that
// stands for no column, and one for each segment.
struct RoutingLayout {
  Band band;
  int segments;  // of the windows that reach a task
  int lanes;     // channels that a thread takes along a row

  BARACUDA_INLINE constexpr int pitch() const {
    return round_up((band.columns + 1 + segments) * band.channels, 8);
  }
  BARACUDA_INLINE constexpr int cells() const { return round_up(band.lines() * pitch(), 16); }
  BARACUDA_INLINE constexpr int items() const {
    return band.lines() * segments * band.channels / lanes;
  }
  BARACUDA_INLINE constexpr int last_columns() const { return round_up(items() * lanes, 4); }
};

// In the scattering kernel, a task is one thread's, and its segment is the windows that reach it.
struct ScatteringLayout {
  Band band;
  int ring;  // rows of sums
};

}  // namespace baracuda::cuda
