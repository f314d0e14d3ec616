// Runs a pooling call, in its own layout or, a group of planes at a time, in the other one.
#include <algorithm>
#include <memory>

#include "cpu/huge_pages.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/pool_global.h"
#include "cpu/pool_plan.h"
#include "cpu/run.h"

namespace baracuda::cpu {
namespace {

// Sizes are in elements.
constexpr i64 kWidestVector = 16;
constexpr i64 kSmallPlane = 4096;
constexpr i64 kPackedGroup = 4096;       // of small planes; it stays in L1
constexpr i64 kUnpackedGroup = 1 << 20;  // of fractional planes

PoolPlan plan_pool(const PoolCall& call, bool may_cut_windows, bool reads_ahead) {
  const bool is_separable = call.is_forward() || !(call.selects() || call.scales());
  return is_separable ? plan_lines(call, may_cut_windows, reads_ahead) : plan_tiles(call);
}

void run_in_place(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  const i64 bytes = call.is_forward() ? call.input_elements() * byte_width(call.input_type)
                                      : call.output_elements() * byte_width(call.output_type);
  const PoolPlan plan = plan_pool(call, true, is_worth_reading_ahead(bytes, threads));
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

// A channels-first row has a fixed cost, and its windows fill few lanes if there are few of them.
// As channels, such planes fill every lane, and sums keep their order.
bool is_better_as_channels(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const bool rows_are_light = w.size * h.stride * d.stride <= 8 * kWidestVector;
  return call.channels == 1 && !call.samples && 2 * w.outputs <= kWidestVector &&
         (rows_are_light || (call.is_forward() && h.window * d.window == 1)) &&
         greatest(call.windows.inputs(), call.windows.outputs()) <= kSmallPlane;
}

// One of a call's arrays, and the room for a group of its planes in scratch.
struct Copy {
  void* array;
  i64 positions;
  int bytes;
  bool is_result;
  size_t offset = 0;
};

// `inner` is the call on one group, whose planes are copied to and from scratch.
void run_in_groups(const PoolCall& call, const PoolCall& inner, xla::ffi::ThreadPool& threads) {
  const PoolPlan plan = plan_pool(inner, false, false);
  const bool forward = call.is_forward(), packs = call.channels == 1;
  const i64 group = inner.batch * inner.channels;
  const i64 inputs = call.windows.inputs(), outputs = call.windows.outputs();
  const int input_bytes = byte_width(call.input_type), output_bytes = byte_width(call.output_type);
  Copy copies[] = {
      {forward ? const_cast<void*>(call.source) : call.result, inputs, input_bytes, !forward},
      {forward ? call.result : const_cast<void*>(call.source), outputs, output_bytes, forward},
      {call.saved, call.saved ? outputs : 0, byte_width(call.saved_type), forward},
      {const_cast<void*>(call.x), call.x ? inputs : 0, input_bytes, false}};
  size_t bytes = plan.scratch_bytes;
  for (Copy& copy : copies) {
    copy.offset = bytes;
    bytes += ceil_div<i64>(group * copy.positions * copy.bytes, 64) * 64;
  }

  const auto transpose = kernels().transpose;
  // Groups are cut from the whole batch, or from the channels of each sample.
  const i64 planes = packs ? call.batch : call.channels, groups = ceil_div(planes, group);
  const auto run_group = [&](i64 task, char* scratch) {
    const i64 sample = task / groups, first = task % groups * group;
    const i64 count = least(group, planes - first);
    const auto move = [&](bool results) {
      for (const Copy& copy : copies) {
        if (copy.is_result != results || copy.positions == 0) continue;
        const i64 start = sample * planes * copy.positions + first * (packs ? copy.positions : 1);
        const Table array{static_cast<char*>(copy.array) + start * copy.bytes,
                          (packs ? copy.positions : planes) * copy.bytes};
        const Table staged{scratch + copy.offset, (packs ? group : copy.positions) * copy.bytes};
        const bool from_planes = packs != results;
        transpose(results ? staged : array, from_planes ? count : copy.positions,
                  from_planes ? copy.positions : count, copy.bytes, results ? array : staged);
      }
    };
    PoolCall part = inner;
    part.source = scratch + copies[forward ? 0 : 1].offset;
    part.result = scratch + copies[forward ? 1 : 0].offset;
    part.saved = scratch + copies[2].offset;
    part.x = scratch + copies[3].offset;
    if (call.samples) part.samples += (sample * planes + first) * call.windows.samples_per_plane();
    move(false);
    plan.run(part, {0, (packs ? 1 : count) * plan.blocks_per_sample}, {}, scratch);
    move(true);
  };
  parallel_for(threads, (packs ? 1 : call.batch) * groups, 1.0 * group * (inputs + outputs), bytes,
               [&](Range<i64> tasks, void* scratch) {
                 for (i64 task = tasks.begin; task < tasks.end; ++task) {
                   run_group(task, static_cast<char*>(scratch));
                 }
               });
}

}  // namespace

void run(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  if (run_as_reduction(call, threads)) return;
  const bool forward = call.is_forward();
  const i64 results = call.result_elements();
  prefer_huge_pages(call.result,
                    results * byte_width(forward ? call.output_type : call.input_type));
  if (forward && call.saved) prefer_huge_pages(call.saved, results * byte_width(call.saved_type));

  const i64 plane = greatest(call.windows.inputs(), call.windows.outputs());
  PoolCall inner = call;
  if (is_better_as_channels(call)) {
    inner.batch = 1;
    inner.channels = std::clamp<i64>(kPackedGroup / plane / kWidestVector, 1, 16) * kWidestVector;
    return run_in_groups(call, inner, threads);
  }
  if (call.samples && call.channels > 1) {  // each channel has windows of its own
    inner.batch = std::clamp<i64>(kUnpackedGroup / plane, 1, least(call.channels, kWidestVector));
    inner.channels = 1;
    return run_in_groups(call, inner, threads);
  }
  run_in_place(call, threads);
}

}  // namespace baracuda::cpu
