// The loops of a matrix product on one type of accumulator, compiled for each instruction set.
// A packed word holds a *group* of elements that are neighbours along the inner axis. Integers are
// multiplied as unsigned a by signed b: a byte of the other kind has its top bit flipped.
#pragma once

#include "base/element_type.h"
#include "cpu/table.h"
#include "ops/matmul/layout.h"

namespace baracuda::cpu {

inline constexpr i64 kMostMicroPanelRows = 32;
inline constexpr i64 kStreamRows = 4;     // the most that `stream` takes
inline constexpr i64 kBlockGroups = 256;  // the most that are packed at once
inline constexpr i64 kMicroPanelPitch = kBlockGroups + kWidestVector;  // in words

// Part of a factor. Loops may read past it, but not past `end`.
struct Elements {
  ElementType type;
  const char *first, *end;
  i64 pitch;  // in bytes
};

// A packed block of b is a series of panels, as packed weights are: each is one cache line wide,
// and has a line for each group.
struct Panels {
  const char* first;
  i64 pitch;  // in bytes
};

BARACUDA_INLINE constexpr i64 pitch_of_panels(i64 groups) {
  return (groups | 1) * kPanelLineBytes;  // so that they do not share cache sets
}

// An output pixel's first tap. The offsets of taps in the padding may wrap.
struct Patch {
  i64 y, x;
  u64 offset;
  i32 padding;
};

// Elements of a patch that are neighbours in memory, and their distance from its first tap.
struct Run {
  i64 y, x;
  u64 offset;
  i64 length;
};

// `by_line` joins neighbouring taps, for a patch that has none to the side of the image.
struct PatchSource {
  Elements x;
  const Convolution& convolution;
  Range<const Run*> by_tap, by_line;
};

// The taps of some neighbouring pixels of a depthwise convolution. Each points into x, or is
// `padding`. All move on by `step` from one pixel to the next.
struct Taps {
  Elements x;
  const char* padding;
  const char* const* of;  // in whole groups
  i64 count, step, pixels;
};

// Integer loops add the factors' elements, as they multiply them, to `sums`: one for each row of a
// or column of b.
struct ProductLoops {
  i64 micro_panel_rows;  // rows of a, which the microkernel takes at once
  i64 group;             // elements
  i64 span;  // columns, to a multiple of which packed blocks and their sums must be padded
  i64 micro_panel_columns;  // that the microkernel takes at once

  // `rows` are counted in elements from the start of `a`. `sums` may be null.
  void (*pack_micro_panel)(const Elements& a, const i64* rows, i64 count, i64 depth, void* to,
                           u32* sums);
  void (*pack_block)(const Elements& b, i64 depth, i64 columns, void* to, u32* sums);
  // Both multiply a micro-panel by a block, and add that to the tile or set it. They may write all
  // the rows of a micro-panel. The first may read kWidestVector spans past the block, and the
  // second takes packed weights.
  using Multiply = void (*)(const void* micro_panel, i64 rows, Panels, i64 depth, i64 columns,
                            bool adds, Table);
  Multiply multiply, multiply_packed;
  // Adds to the tile, reading b unpacked. The tile must have kStreamRows rows of whole spans.
  void (*stream)(const void* micro_panel, i64 rows, const Elements& b, i64 depth, i64 columns,
                 Table, u32* sums);
  // `stream` leaves the columns of each span permuted. This puts a row, or the sums, in order.
  void (*unzip)(void* words, i64 columns);
  // Sets one word and both sums, from a row of a and the only column of b.
  void (*dot)(const Elements& a, const Elements& b, i64 depth, void* to, u32* a_sum, u32* b_sum);
  void (*subtract_outer)(Table, i64 rows, i64 columns, const u32* by_row, const u32* by_column);

  // The rest are for convolutions.
  void (*pack_patches)(const PatchSource&, const Patch*, i64 count, void* to, u32* sums);
  // Prepares depthwise weights for `sum_taps`: a word for each group of taps and each column.
  void (*zip_taps)(const Elements& w, i64 taps, i64 columns, void* to);
  // Sets a row of the tile for each pixel, in whole spans.
  void (*sum_taps)(const Taps&, const void* weights, i64 columns, Table);
};

inline constexpr i32 kLargestSmallWeight = 64;

// Those of this processor. Some have faster ones for small weights.
ProductLoops best_product_loops(ElementType accumulator, bool has_small_weights);

}  // namespace baracuda::cpu
