#pragma once

#include <cstddef>
#include <functional>

#include "cpu/path.h"
#include "ops/pool/cpu/tasks.h"

namespace baracuda::cpu {

// How to run any call that differs from the planned one only in its batch and its buffers.
struct PoolPlan {
  i64 blocks_per_sample;
  i64 pieces;            // tasks for each block
  double work_per_task;  // elements visited
  size_t scratch_bytes, piece_bytes;
  std::function<void(const PoolCall&, Range<i64> tasks, Pieces, void* scratch)> run;
};

// The order of a sum never depends on the batch, the number of threads or the instruction set.
// Both planners add their choices to `path`, unless it is null.
PoolPlan plan_lines(const PoolCall& call, bool may_cut_windows, bool reads_ahead, Path* path);
PoolPlan plan_tiles(const PoolCall& call, Path* path);

// Sizes are in elements. The most of `available` that fit a budget, but at least one.
inline i64 fit(i64 budget, i64 each, i64 available) {
  return greatest<i64>(least(budget / each, available), 1);
}

// A part's size, such that an axis is cut into as many parts as `most` would give, but evenly.
inline i64 evened(i64 size, i64 most) { return ceil_div(size, ceil_div(size, most)); }

// Slices of channels are whole cache lines, and whole vectors.
inline i64 slice_within(i64 budget, i64 channels) {
  constexpr i64 kUnit = 64;
  return least(channels, round_up(evened(channels, greatest(budget, kUnit)), kUnit));
}

}  // namespace baracuda::cpu
