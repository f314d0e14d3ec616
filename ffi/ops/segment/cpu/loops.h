// The loops of one segment reduction, compiled for each instruction set. Lanes hold neighbouring
// elements of a row. They never mix, so every vector width gives the same bits.
#pragma once

#include "cpu/instruction_set.h"
#include "cpu/read_ahead.h"
#include "cpu/table.h"
#include "ops/segment/call.h"

namespace baracuda::cpu {

inline constexpr int kRowsAtOnce = 4;

// The same `lanes` elements of each row of a sample.
struct Strip {
  const char *first, *end;  // `end` is that of the whole array
  i64 pitch, lanes, last_row;
  RowNumbers order;              // null for sorted rows
  i64 ahead;                     // how many rows to prefetch
  u64 to_dy = 0, to_result = 0;  // of a softmax, from an address in x

  // The row at that place among the sorted ones.
  BARACUDA_INLINE i64 row_at(i64 place) const {
    return order.data ? least<u64>(order[place], last_row) : place;
  }

  // Past the last place, it repeats that.
  BARACUDA_INLINE u64 address_at(i64 place) const {
    return address(first) + row_at(least(place, last_row)) * pitch;
  }
};

struct SegmentLoops {
  int total_words;
  // Writes the totals of some sorted rows. It also uses a table of the same size, `spare`.
  void (*absorb)(const Strip&, Range<i64> rows, Table totals, Table spare);
  void (*merge)(Table totals, i64 lanes, Table others);
  // Writes exactly `lanes` elements of y and of each stat, from `element` on.
  void (*finish)(const SegmentCall&, Table totals, i64 lanes, i64 rows, i64 element);
  // A softmax has this instead. It writes some rows of the segment with those totals.
  void (*write)(const Strip&, Range<i64> rows, Table totals, Table spare) = nullptr;
};

struct ExtremesLoops {
  // Writes the highest key of each segment and column, among some rows of one sample.
  void (*raise)(const SegmentCall&, Range<i64> rows, u32* keys);
  void (*finish)(u32* keys, i64 count);  // turns them into results
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(ExtremesLoops extremes_loops(const ReduceCall& call))
BARACUDA_DECLARE_FOR_EACH_WIDTH(SegmentLoops segment_loops(const ReduceCall& call))
BARACUDA_DECLARE_FOR_EACH_WIDTH(SegmentLoops softmax_loops(const SoftmaxCall& call))

}  // namespace baracuda::cpu
