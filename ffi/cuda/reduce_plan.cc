#include "cuda/reduce_plan.h"

namespace baracuda::cuda {
namespace {

// In the order of ReduceOp.
constexpr const char* kLabels[] = {"sum",    "mean",      "prod", "max", "min",
                                   "norm2",  "logsumexp", "var",  "std", "moments",
                                   "argmax", "argmin",    "and",  "or"};

// Kernels number places past the end of x: by a block's worth, or by less than its own size.
constexpr i64 kNarrowElements = (1LL << 31) - (1 << 24);

std::string constants_of(const FoldedAxes<>& axes) {
  std::string pairs;
  for (int p = 0; p < axes.pairs; ++p) {
    pairs += "{" + listed({axes.pair[p].reduced, axes.pair[p].kept}) + "}, ";
  }
  return listed({axes.inner, axes.pairs}) + ", {" + pairs + "}";
}

}  // namespace

KernelSource reduce_source(const ReduceCall& call) {
  const std::string axes = "FoldedAxes<" + listed({call.axes.pairs}) + "> kAxes";
  return KernelSource()
      .type("Reducer", reducer_facts(call).name)
      .type("Input", device_name(call.input_type))
      .type("Output", device_name(call.output_type))
      .type("Accumulator", device_name(call.accumulator))
      .type("Index", call.input_elements() <= kNarrowElements ? "u32" : "u64")
      .constant(axes.c_str(), constants_of(call.axes))
      .real("double kDivisor", call.counts().divisor)
      .real("double kDdof", call.ddof);
}

const char* label_of(const ReduceCall& call) { return kLabels[int(call.op)]; }

std::vector<KernelLaunch> plan(const ReduceCall& call, i64) {
  return call.is_forward() ? plan_reduce_forward(call) : std::vector{plan_reduce_backward(call)};
}

}  // namespace baracuda::cuda
