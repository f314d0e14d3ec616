// The loops of a matrix product on one type of accumulator, compiled for each instruction set.
// A packed word holds a *group* of elements that are neighbours along the inner axis. Integers are
// multiplied as unsigned a by signed b: a byte of the other kind has its top bit flipped.
#pragma once

#include "base/element_type.h"
#include "cpu/table.h"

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

// Integer loops add the factors' elements, as they multiply them, to `sums`: one for each row of a
// or column of b.
struct ProductLoops {
  i64 micro_panel_rows;  // rows of a, which the microkernel takes at once
  i64 group;             // elements
  i64 span;  // columns, to a multiple of which packed blocks and their sums must be padded

  // `rows` are counted in elements from the start of `a`. `sums` may be null.
  void (*pack_micro_panel)(const Elements& a, const i64* rows, i64 count, i64 depth, void* to,
                           u32* sums);
  void (*pack_block)(const Elements& b, i64 depth, i64 columns, void* to, u32* sums);
  // Multiplies a micro-panel by a block, and adds that to the tile or sets it. It may read
  // kWidestVector spans past the block.
  void (*multiply)(const void* micro_panel, const void* block, i64 depth, i64 columns, bool adds,
                   Table);
  // Adds to the tile, reading b unpacked. The tile must have kStreamRows rows of whole spans.
  void (*stream)(const void* micro_panel, i64 rows, const Elements& b, i64 depth, i64 columns,
                 Table, u32* sums);
  // `stream` leaves the columns of each span permuted. This puts a row, or the sums, in order.
  void (*unzip)(void* words, i64 columns);
  // Sets one word and both sums, from a row of a and the only column of b.
  void (*dot)(const Elements& a, const Elements& b, i64 depth, void* to, u32* a_sum, u32* b_sum);
  void (*subtract_outer)(Table, i64 rows, i64 columns, const u32* by_row, const u32* by_column);
};

// Those of this processor.
ProductLoops best_product_loops(ElementType accumulator);

}  // namespace baracuda::cpu
