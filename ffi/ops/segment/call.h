// Segment reductions whose buffers and attributes agree: what a handler gives to a backend.
#pragma once

#include "base/row_numbers.h"
#include "expression/expression.h"
#include "ops/reduce/call.h"

namespace baracuda {

inline constexpr int kMostSegmentStats = 3;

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

  i64 scratch_bytes;  // for each sample, on a GPU
  void* scratch;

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
  const i32* ids;            // backward, or for extremes that are not grouped

  BARACUDA_INLINE i64 result_elements() const {
    return batch * (reduction.is_forward() ? segments : rows) * width;
  }
};

// A softmax, or with `dy` its gradient. Either goes to y, which has the shape and type of x.
struct SoftmaxCall : SegmentCall {
  const void* dy;
  int inputs;  // 2 with dy, and else 1

  BARACUDA_INLINE i64 result_elements() const { return batch * rows * width; }
};

// A forward call with no x. The last node of its *producer* marks the value that stands for x, and
// the producer's reduced axes are the rows.
struct FusedSegmentCall : SegmentCall {
  Expression producer;

  AxisSet column_axes() const {
    return producer.all_axes() & ~(producer.reduced | (producer.reduced - 1));
  }
};

}  // namespace baracuda
