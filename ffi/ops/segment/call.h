// Segment reductions whose buffers and attributes agree: what a handler gives to a backend.
#pragma once

#include "ops/reduce/call.h"

namespace baracuda {

inline constexpr int kMostSegmentStats = 3;

// Numbers of rows, as i32 or i64. Their values are not trusted.
struct RowNumbers {
  void* data;
  bool is_wide;

  BARACUDA_INLINE i64 operator[](i64 i) const {
    return is_wide ? static_cast<const i64*>(data)[i] : static_cast<const i32*>(data)[i];
  }
  BARACUDA_INLINE RowNumbers from(i64 i) const {
    return {static_cast<char*>(data) + i * (is_wide ? 8 : 4), is_wide};
  }
};

// Sorts the rows of each sample by their ids, stably. Rows with an id out of range come last,
// unless the ids are sorted already. Then it finds only the starts.
struct GroupCall {
  i64 batch, rows, segments;
  const i32* ids;
  RowNumbers starts;  // of each segment among the sorted rows, and then the end of the last
  // Gets the numbers of the sorted rows, or with `values` the rows themselves. It may be null.
  void* sorted;
  const void* values;
  i64 row_bytes;

  BARACUDA_INLINE i64 result_elements() const { return batch * (segments + 1); }
};

// x and dx have the shape (batch, rows, width). y, dy and each stat have `segments` for `rows`.
struct SegmentCall {
  ReduceCall reduction;  // for its op and types, and its x, y and dx
  i64 batch, rows, segments, width;
  int stat_count;  // backward, any further one that the reducer has is 1
  void* stats[kMostSegmentStats];

  bool is_sorted;            // forward, there is then no `order`
  RowNumbers starts, order;  // forward
  const i32* ids;            // backward

  BARACUDA_INLINE i64 result_elements() const {
    return batch * (reduction.is_forward() ? segments : rows) * width;
  }
};

}  // namespace baracuda
