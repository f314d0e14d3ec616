// No element of dx is a sum, so these plans change no bit of it.
#include "cuda/map_plan.h"
#include "ops/reduce/cuda/source.h"

namespace baracuda::cuda {
namespace {

namespace tuned = tuning::backward;

constexpr Kernel kRows{"ops/reduce/cuda/backward.cuh", "backward_rows", "ReduceBackwardConfig"};
constexpr Kernel kColumns{kRows.header, "backward_columns", kRows.config};

KernelLaunch launch(const ReduceCall& call, const Kernel& kernel, const MapPlan& map) {
  const i64 stats_bytes = reducer_facts(call).stats * byte_width(call.accumulator);
  const i64 blocks = ceil_div(map.threads(call.input_elements()), tuned::kBlockThreads);
  KernelSource source = reduce_source(call);
  return map.describe(source)
      .constant("kStatsChunk", std::gcd(stats_bytes, aligned_bytes(call.stats)))
      .launch(kernel, label_of(call), blocks, tuned::kBlockThreads, ReduceArguments{});
}

KernelLaunch plan_rows(const ReduceCall& call, i64 vector) {
  const i64 unroll = call.axes.inner < vector ? 1 : tuned::kRowUnroll;
  const bool has_tail = call.axes.elements() % vector > 0;
  return launch(call, kRows, {vector, unroll, tuned::kBlockThreads * vector, 0, has_tail});
}

KernelLaunch plan_columns(const ReduceCall& call, i64 widest) {
  const auto [reduced, kept] = call.axes.pair[0];
  const i64 period = kept * call.axes.inner, slab = period * reduced;
  const i64 vector = std::gcd(slab, widest), repeat = std::lcm(period, vector);
  const i64 most_unroll =
      least(tuned::kColumnBytes / (vector * byte_width(call.input_type)), tuned::kColumnUnroll);
  // A small slab gets few threads, so that each still has several vectors.
  const i64 repeats =
      least(ceil_div(tuned::kAcross * vector, repeat), ceil_div(slab, repeat * most_unroll));
  const i64 spacing = repeat * repeats;
  const i64 unroll = even_part(ceil_div(slab, spacing), most_unroll);
  return launch(call, kColumns, {vector, unroll, spacing, slab, false});
}

}  // namespace

KernelLaunch plan_reduce_backward(const ReduceCall& call) {
  const i64 vector =
      least(aligned_bytes(call.x), aligned_bytes(call.dx)) / byte_width(call.input_type);
  const bool fills_vectors = call.axes.inner % vector == 0 && call.axes.inner > 1;
  return takes_columns(call) && !fills_vectors ? plan_columns(call, vector)
                                               : plan_rows(call, vector);
}

}  // namespace baracuda::cuda
