// Chooses how to run a pooling call: as a reduction, in its own layout, or transposed to the other
// layout a group of planes at a time. A task is a block of the result, or a whole group if groups
// are small.
#include "ops/pool/cpu/run.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/window_reducers.h"
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "ops/pool/cpu/groups.h"
#include "ops/pool/cpu/picking.h"
#include "ops/pool/cpu/plan.h"
#include "ops/pool/global.h"
#include "ops/reduce/cpu/pass.h"
#include "ops/reduce/cpu/run.h"

namespace baracuda::cpu {
namespace {

// Sizes are in elements.
constexpr i64 kSmallPlane = 4096;
constexpr i64 kShortRow = 4096;
constexpr i64 kLongestAxis = INT32_MAX;
constexpr i64 kPackedGroup = 4096;       // of small planes; it stays in L1
constexpr i64 kUnpackedGroup = 1 << 18;  // of fractional planes

PoolPlan plan_pool(const PoolCall& call, bool may_cut_windows, bool reads_ahead, Path* path) {
  const bool is_separable =
      call.is_forward() || (call.scales() ? has_separable_gradient(call.p) : !call.selects());
  return is_separable ? plan_lines(call, may_cut_windows, reads_ahead, path)
                      : plan_tiles(call, path);
}

PoolPlan plan_in_place(const PoolCall& call, i64 threads, Path* path = nullptr) {
  const i64 bytes = call.is_forward() ? call.input_elements() * byte_width(call.input_type)
                                      : call.output_elements() * byte_width(call.output_type);
  return plan_pool(call, true, is_worth_reading_ahead(bytes, threads), path);
}

PoolPlan plan_small_groups(const PoolCall& call, i64 size, Path* path = nullptr) {
  PoolCall transposed = call;
  transposed.channels = call.channels == 1 ? size : 1;
  return plan_pool(transposed, false, false, path);
}

void run_in_place(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  const PoolPlan plan = plan_in_place(call, threads.num_threads());
  const i64 blocks = call.batch * plan.blocks_per_sample;
  const std::unique_ptr<char[]> totals(
      plan.pieces > 1 ? new char[blocks * plan.pieces * plan.piece_bytes]() : nullptr);
  const auto run_tasks = [&](i64 count, double work, Pieces pieces) {
    parallel_for(threads, count, work, plan.scratch_bytes,
                 [&](Range<i64> tasks, void* scratch) { plan.run(call, tasks, pieces, scratch); });
  };
  run_tasks(blocks * plan.pieces, plan.work_per_task, {totals.get(), false});
  if (totals) run_tasks(blocks, plan.pieces * plan.piece_bytes / 4, {totals.get(), true});
}

// A channels-first row has a fixed cost, and a row of few windows leaves most lanes empty.
// Transposed into channels, such planes fill every lane, and sums keep their order.
bool is_better_as_channels(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const bool rows_are_light = w.size * h.stride * d.stride <= 8 * kWidestVector;
  return call.channels == 1 && !call.samples && 2 * w.outputs <= kWidestVector &&
         (rows_are_light || (call.is_forward() && h.window * d.window == 1)) &&
         greatest(call.windows.inputs(), call.windows.outputs()) <= kSmallPlane;
}

// Planes that are pooled only with each other become rows, down which windows can slide. A short
// row is too little for a task, so those of the batch become one plane.
PoolCall with_rows_joined(PoolCall call) {
  auto& [d, h, w] = call.windows;
  if (d.window > 1 && h.is_unpooled() && w.is_unpooled() && h.size * w.size <= kLongestAxis) {
    w.size = w.outputs = h.size * w.size;
    h = std::exchange(d, {});
  }
  const bool is_short = greatest(w.size, w.outputs) * call.channels <= kShortRow;
  if (d.is_unit() && h.is_unit() && is_short && call.batch <= kLongestAxis && !call.samples &&
      call.saves != Saved::kIndices) {
    h.size = h.outputs = std::exchange(call.batch, 1);
  }
  return call;
}

struct Layout {
  enum Kind { kInPlace, kSmallGroups, kLargeGroups } kind;
  i64 group = 0;  // planes that are transposed together
};

Layout choose_layout(const PoolCall& call) {
  const i64 plane = greatest(call.windows.inputs(), call.windows.outputs());
  if (is_better_as_channels(call)) {
    return {Layout::kSmallGroups, fit(kPackedGroup / kWidestVector, plane, 16) * kWidestVector};
  }
  if (call.samples && call.channels > 1) {  // each channel has windows of its own
    const i64 most = least(call.channels, kWidestVector);
    if (plane > kUnpackedGroup) return {Layout::kLargeGroups, most};
    return {Layout::kSmallGroups, fit(kUnpackedGroup, plane, most)};
  }
  return {Layout::kInPlace};
}

// Each thread stages whole groups in its scratch.
void run_in_small_groups(const PoolCall& call, i64 size, xla::ffi::ThreadPool& threads) {
  const PlaneGroups groups(call, size);
  const PoolPlan plan = plan_small_groups(call, size);
  const double work = 1.0 * size * (call.windows.inputs() + call.windows.outputs());
  parallel_for(threads, groups.count(), work, groups.bytes() + plan.scratch_bytes,
               [&](Range<i64> own, void* scratch) {
                 char* const staging = static_cast<char*>(scratch);
                 for (i64 group = own.begin; group < own.end; ++group) {
                   const PoolCall part = groups.call_on(group, staging);
                   groups.stage(group, staging);
                   plan.run(part, {0, part.batch * plan.blocks_per_sample}, {},
                            staging + groups.bytes());
                   groups.unstage(group, staging);
                 }
               });
}

// All threads work on one group at a time.
void run_in_large_groups(const PoolCall& call, i64 size, xla::ffi::ThreadPool& threads) {
  const PlaneGroups groups(call, size);
  const std::unique_ptr<char[]> staging(new char[groups.bytes()]);
  const HugePages of_staging(staging.get(), groups.bytes());
  const i64 parts = ceil_div(call.windows.inputs(), kSmallPlane);
  for (i64 group = 0; group < groups.count(); ++group) {
    parallel_for(threads, parts, size * kSmallPlane, 0,
                 [&](Range<i64> own, void*) { groups.stage(group, staging.get(), own, parts); });
    run_in_place(groups.call_on(group, staging.get()), threads);
    parallel_for(threads, parts, size * kSmallPlane, 0,
                 [&](Range<i64> own, void*) { groups.unstage(group, staging.get(), own, parts); });
  }
}

}  // namespace

void run_pool(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  const bool forward = call.is_forward();
  if (const auto global = as_reduction(call)) {
    if (global->op != ReduceOp::kArgMax) return run_reduce(*global, threads);
    return reduce_forward(*global, {call.result, call.output_type}, threads);
  }
  const i64 results = call.result_elements();
  const HugePages of_result(call.result,
                            results * byte_width(forward ? call.output_type : call.input_type));
  const HugePages of_saved(call.is_derivative() ? nullptr : call.saved,
                           results * byte_width(call.saved_type));
  if (call.is_tangent && call.selects()) return run_picking(call, threads);

  const auto [kind, group] = choose_layout(call);
  if (kind == Layout::kSmallGroups) return run_in_small_groups(call, group, threads);
  if (kind == Layout::kLargeGroups) return run_in_large_groups(call, group, threads);
  run_in_place(with_rows_joined(call), threads);
}

Path pool_path(const PoolCall& call, i64 threads) {
  if (const auto global = as_reduction(call)) return reduce_path(*global, threads);
  if (call.is_tangent && call.selects()) return picking_path(call);
  constexpr const char* kLayouts[] = {"in place", "small groups", "large groups"};
  const auto [kind, group] = choose_layout(call);
  Path path{{"layout", kLayouts[kind]}};
  if (kind == Layout::kInPlace) {
    plan_in_place(with_rows_joined(call), threads, &path);
    return path;
  }
  path["groups"] = PlaneGroups(call, group).count();
  if (kind == Layout::kSmallGroups) plan_small_groups(call, group, &path);
  return path;
}

}  // namespace baracuda::cpu
