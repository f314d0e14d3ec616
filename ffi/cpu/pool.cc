// Cuts a pooling call into tasks. No plan depends on the batch or on the number of threads.
#include "cpu/pool.h"

#include <algorithm>

#include "cpu/huge_pages.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace baracuda::cpu {
namespace {

// Sizes are in elements.
constexpr i64 kLine = 2048;         // input under a forward segment: with its taps, it stays in L1
constexpr i64 kStepSpan = 32768;    // input under the taps of one forward step
constexpr i64 kStepTaps = 4096;     // also bounds the rounding error of a long sum
constexpr i64 kTile = 65536;        // dx owned by a backward task: it stays in L2
constexpr i64 kPiece = 2048;        // dy staged at once
constexpr i64 kChunkWork = 131072;  // visited for each claim of tasks; less is not worth a thread

i64 fit(i64 budget, i64 each, i64 available) {
  return std::clamp<i64>(budget / each, 1, available);
}

i64 grain_for(double work_per_task) { return std::max(1.0, kChunkWork / work_per_task); }

size_t scratch_bytes(const PoolCall& call, i64 elements) {
  return elements * greatest(byte_width(call.type), 4);
}

void run_forward(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  const auto& [d, h, w] = call.windows;
  ForwardPlan plan;
  plan.taps_per_step = fit(kStepSpan / call.channels, w.dilation, least(w.window, kStepTaps));
  const i64 step_extent = (plan.taps_per_step - 1) * w.dilation + 1;
  // Neighbouring segments both reduce the columns that they share, so keep those a minority.
  const i64 columns = greatest(kLine / call.channels, 4 * (step_extent - w.stride));
  plan.segments = ceil_div(w.outputs, fit(columns, w.stride, w.outputs));
  plan.segment_outputs = ceil_div(w.outputs, plan.segments);
  const i64 line = ((plan.segment_outputs - 1) * w.stride + step_extent) * call.channels;
  const i64 segment = plan.segment_outputs * call.channels;
  plan.line_length = with_slack(line);
  plan.segment_length = with_slack(segment);

  const double work = 1.0 * line * d.window * h.window + 1.0 * segment * w.window;
  parallel_for(threads, call.batch * plan.segments * d.outputs * h.outputs, grain_for(work),
               scratch_bytes(call, ForwardPlan::kLineArrays * plan.line_length +
                                       ForwardPlan::kSegmentArrays * plan.segment_length),
               [&, run = kernels().pool_forward](Range<i64> tasks, void* scratch) {
                 run(call, plan, tasks, scratch);
               });
}

void run_backward(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  const auto& [d, h, w] = call.windows;
  // Neighbouring tiles both visit the windows that they share, so wide windows get larger tiles.
  const i64 budget = kTile * std::clamp<i64>(h.extent() / h.stride, 1, 8);
  BackwardPlan plan;
  plan.tile_w = fit(budget, call.channels, w.size);
  plan.tile_h = fit(budget, call.channels * w.size, h.size);
  plan.tile_d = fit(budget, call.channels * w.size * h.size, d.size);
  plan.piece_outputs = fit(kPiece, call.channels, w.outputs);
  const i64 line = plan.tile_w * call.channels, tile = plan.tile_d * plan.tile_h * line;
  plan.tile_length = byte_width(call.type) < 4 ? with_slack(tile) : 0;
  plan.line_length = call.op == PoolOp::kAverage ? with_slack(line) : 0;
  plan.piece_length = with_slack(plan.piece_outputs * call.channels);

  const i64 tiles =
      ceil_div(d.size, plan.tile_d) * ceil_div(h.size, plan.tile_h) * ceil_div(w.size, plan.tile_w);
  parallel_for(threads, call.batch * tiles, grain_for(tile),
               scratch_bytes(call, plan.tile_length + plan.line_length + 2 * plan.piece_length),
               [&, run = kernels().pool_backward](Range<i64> tasks, void* scratch) {
                 run(call, plan, tasks, scratch);
               });
}

}  // namespace

void run_pool(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  prefer_huge_pages(call.result, call.result_elements() * byte_width(call.type));
  if (call.pass == Pass::kForward) {
    prefer_huge_pages(call.offsets, call.result_elements() * call.offset_bytes);
  }
  (call.pass == Pass::kForward ? run_forward : run_backward)(call, threads);
}

}  // namespace baracuda::cpu
