#include "ops/reduce/cuda/backend.h"

#include "ops/reduce/cuda/source.h"

namespace baracuda::cuda {

std::vector<KernelLaunch> ReduceBackend::plan(const ReduceCall& call, i64) {
  return call.is_forward() ? plan_reduce_forward(call) : std::vector{plan_reduce_backward(call)};
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey ReduceBackend::key_of(const ReduceCall& call) {
  const auto& [op, pass, batch, axes, input_type, output_type, accumulator, tests_nonzero,
               skips_nan, has_mask, ddof, primal_op, x, t, mask, y, has_stats, stats, dx,
               scratch_bytes, scratch] = call;
  PlanKey key;
  key.add(op, pass, batch, input_type, output_type, accumulator, tests_nonzero, ddof, x, y[0], y[1],
          has_stats, stats, dx, scratch_bytes, scratch, axes.inner, skips_nan, has_mask, mask,
          primal_op, t);
  for (int p = 0; p < axes.pairs; ++p) key.add(axes.pair[p].reduced, axes.pair[p].kept);
  return key;
}

void ReduceBackend::set_buffers(const ReduceCall& call, ReduceArguments& arguments) {
  arguments = {
      call.x, {call.y[0], call.y[1]}, call.stats, call.dx, call.scratch, call.batch, call.mask,
      call.t};
}

// Several blocks take a long reduction, and their totals meet in scratch. Its size bounds the
// pieces of a sum, so it never depends on the batch. An unused buffer would cost microseconds on
// every call.
std::vector<int64_t> ReduceBackend::scratch(const ReduceCall& call) {
  const i64 words =
      call.axes.reduced() * byte_width(call.input_type) / tuning::kBytesPerScratchWord;
  ReduceCall with_scratch = call;
  with_scratch.scratch_bytes = call.axes.outputs() * words * sizeof(u32);
  if (plan(with_scratch, 0).size() == 1) return {};
  return {words};
}

}  // namespace baracuda::cuda
