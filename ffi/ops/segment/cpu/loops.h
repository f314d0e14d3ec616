// The loops of one segment reduction, compiled for each instruction set. Lanes hold neighbouring
// elements of a row. They never mix, so every vector width gives the same bits.
#pragma once

#include "cpu/instruction_set.h"
#include "cpu/table.h"
#include "ops/segment/call.h"

namespace baracuda::cpu {

inline constexpr int kRowsAtOnce = 4;

// The same `lanes` elements of each row of a sample.
struct Strip {
  const char *first, *end;  // `end` is that of the whole array
  i64 pitch, lanes, last_row;
  RowNumbers order;  // null for sorted rows
  i64 ahead;         // how many rows to prefetch

  // The row at that place among the sorted ones.
  BARACUDA_INLINE i64 row_at(i64 place) const {
    return order.data ? least<u64>(order[place], last_row) : place;
  }
};

struct SegmentLoops {
  int total_words;
  // Writes the totals of some sorted rows. It also uses a table of the same size, `spare`.
  void (*absorb)(const Strip&, Range<i64> rows, Table totals, Table spare);
  void (*merge)(Table totals, i64 lanes, Table others);
  // Writes exactly `lanes` elements of y and of each stat, from `element` on.
  void (*finish)(const SegmentCall&, Table totals, i64 lanes, i64 rows, i64 element);
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(SegmentLoops segment_loops(const ReduceCall& call))

}  // namespace baracuda::cpu
