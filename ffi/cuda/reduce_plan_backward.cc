// No element of dx is a sum, so these plans change no bit of it.
#include <algorithm>

#include "cuda/reduce_plan.h"

namespace baracuda::cuda {
namespace {

namespace tuned = tuning::spread;

KernelLaunch launch(const ReduceCall& call, KernelSource& source, const char* function, i64 vector,
                    i64 bunch, i64 threads) {
  const i64 stats_bytes = reducer_facts(call).stats * byte_width(call.accumulator);
  return source.constant("int kVector", vector)
      .constant("int kBunch", bunch)
      .constant("int kStatsChunk", std::gcd(stats_bytes, aligned_bytes(call.stats)))
      .launch("reduce_backward", function, label_of(call), ceil_div(threads, tuned::kBlockThreads),
              tuned::kBlockThreads, ReduceArguments{});
}

KernelLaunch plan_rows(const ReduceCall& call, i64 vector) {
  const i64 bunch = call.axes.inner < vector ? 1 : tuned::kRowBunch;
  KernelSource source = reduce_source(call);
  return launch(call, source, "spread_rows", vector, bunch,
                ceil_div(call.input_elements(), vector * bunch));
}

KernelLaunch plan_columns(const ReduceCall& call, i64 widest) {
  const auto [reduced, kept] = call.axes.pair[0];
  const i64 period = kept * call.axes.inner, slab = period * reduced;
  const i64 vector = std::gcd(slab, widest), repeat = std::lcm(period, vector);
  const i64 most_bunch =
      least(tuned::kColumnBytes / (vector * byte_width(call.input_type)), tuned::kColumnBunch);
  // A small slab gets few threads, so that each still has a whole bunch.
  const i64 repeats =
      least(ceil_div(tuned::kAcross * vector, repeat), ceil_div(slab, repeat * most_bunch));
  const i64 step = repeat * repeats, steps = ceil_div(slab, step);
  const i64 bunch = even_part(steps, most_bunch);

  const i64 slab_threads = step / vector * ceil_div(steps, bunch);
  KernelSource source = reduce_source(call);
  source.constant("i64 kStep", step);
  return launch(call, source, "spread_columns", vector, bunch,
                call.input_elements() / slab * slab_threads);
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
