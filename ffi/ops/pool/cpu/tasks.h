// How pooling is cut into tasks: what the planner decides and the kernels follow.
#pragma once

#include "cpu/table.h"
#include "ops/pool/call.h"

namespace baracuda::cpu {

// Kernels may read and write this many elements past the end of a scratch array.
inline constexpr i64 kScratchSlack = 64;

// The windows that are known to have every tap on the axis, or on its padding if that counts.
BARACUDA_INLINE Range<i64> uncut_windows(const WindowAxis<i64>& axis, bool count_padding) {
  if (!axis.is_strided()) return {0, 0};
  const i64 end = axis.pad_low + axis.size + (count_padding ? axis.pad_high : 0);
  return {count_padding ? 0 : ceil_div(axis.pad_low, axis.stride),
          floor_div(end - axis.extent(), axis.stride) + 1};
}

// Scratch is cut into arrays of these lengths, whose elements are as wide as the accumulator.
BARACUDA_INLINE constexpr i64 with_slack(i64 elements) {
  return (elements / kScratchSlack + 2) * kScratchSlack;
}

inline constexpr i64 kMostLines = 128;

// Sliding merges taps in groups until kFewTaps are left, or they lie kScannedStride words apart.
inline constexpr i64 kFewTaps = 5, kScannedStride = 2 * kWidestVector;
inline constexpr i64 kLongestSum = 4096;  // in terms; it bounds the rounding error
BARACUDA_INLINE constexpr i64 group_size(i64 stride) { return 2 * stride < kScannedStride ? 4 : 2; }

inline constexpr i64 kTreePixels = 16;

// How windows are merged along w: tap by tap, by sliding (slide.h), each by a tree of its own, or
// straight from the source, with no lines (whole_windows.h).
enum class RowMethod { kDirect, kSliding, kTree, kWhole };

// Whether neighbouring windows must be collected lane by lane, to fill a vector.
BARACUDA_INLINE bool is_gathered(const WindowAxis<i64>& w, i64 channels, i64 lanes) {
  if (2 * channels >= lanes) return false;
  return !w.is_strided() || w.stride > 2 || (w.stride == 2 && channels > 1);
}

// Whether such windows are collected a few taps at a time, and transposed.
BARACUDA_INLINE bool is_transposed(const WindowAxis<i64>& w, i64 channels) {
  return channels == 1 && w.dilation == 1;
}

// Part of one plane of the result.
struct Block {
  i64 sample, plane;
  Range<i64> rows, columns, channels;

  BARACUDA_INLINE Block of_rows(i64 first, i64 count) const {
    return {sample, plane, {rows.begin + first, rows.begin + first + count}, columns, channels};
  }
  BARACUDA_INLINE bool has_place_of(const Block& other) const {
    return plane == other.plane && rows.begin == other.rows.begin && rows.end == other.rows.end &&
           columns.begin == other.columns.begin;
  }
};

// A task's number has one digit for each axis. Removes the lowest digit, and returns the part of
// the axis that it names.
BARACUDA_INLINE Range<i64> take_part(i64& task, i64 size, i64 extent) {
  if (extent >= size) return {0, size};
  const i64 parts = ceil_div(size, extent), begin = task % parts * extent;
  task /= parts;
  return {begin, least(begin + extent, size)};
}

// For the separable kernels: the forward pass, and the gradient of a sum. A task is one block, or a
// piece of its windows.
struct LinePlan {
  i64 depth, height, width, channels;  // of the result
  i64 band, segment, slice;            // the rows, columns and channels of a block
  i64 slices;
  i64 lines;         // in scratch at once; each pixel of a line has `slice` words
  i64 rows_at_once;  // along w
  i64 pitch, spaced_pitch;
  bool reads_ahead, slides_down;
  bool reads_in_place = false;  // a line is a row of the source, where no padding is near
  i64 phases;                   // interleaved sets of rows, each of which slides on its own
  RowMethod row_method;
  i64 taps_per_chunk;  // along w; a wider window takes several chunks
  i64 pieces = 1;
  int cut_axis = 0;
  i64 band_length, line_length, slide_length, tree_length, segment_length, total_length;

  BARACUDA_INLINE Block block_at(i64 task) const {
    Block block;
    block.rows = take_part(task, height, band);
    block.channels = take_part(task, channels, slice);
    block.columns = take_part(task, width, segment);
    block.plane = take_part(task, depth, 1).begin;
    block.sample = task;
    return block;
  }

  // Calls visit(word of the block's totals, element of the result, count) for each contiguous run.
  template <typename Visit>
  BARACUDA_INLINE void for_each_run(const Block& block, Visit visit) const {
    const i64 rows = block.rows.size(), columns = block.columns.size();
    const i64 top = (block.sample * depth + block.plane) * height + block.rows.begin;
    const i64 first = (top * width + block.columns.begin) * channels + block.channels.begin;
    const i64 run_columns = slices > 1 ? 1 : columns;
    const i64 run_rows = slices == 1 && columns == width ? rows : 1;
    for (i64 row = 0; row < rows; row += run_rows) {
      for (i64 column = 0; column < columns; column += run_columns) {
        visit((row * columns + column) * slice, first + (row * width + column) * channels,
              run_rows * run_columns * block.channels.size());
      }
    }
  }
};

// The totals of the pieces of huge windows. Once they are done, a task merges those of one block.
struct Pieces {
  void* totals = nullptr;
  bool are_done = false;
};

// A tile is sparse if it has this many elements for each window on it.
inline constexpr i64 kSparseness = 16;

// For the gradients of selections and norms. A task is one tile of dx: some planes, some rows or a
// part of a row, of a slice of the channels.
struct TilePlan {
  i64 tile_d, tile_h, tile_w, slice;
  i64 chunk_outputs;  // windows along w whose dy is in scratch at once
  i64 tile_length;    // 0: the sums are kept in dx itself
  i64 log_length;     // of the winners of a sparse tile
  i64 line_length, chunk_length;
};

}  // namespace baracuda::cpu
