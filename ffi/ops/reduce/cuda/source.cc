#include "ops/reduce/cuda/source.h"

#include <algorithm>
#include <iterator>

namespace baracuda::cuda {
namespace {

// Kernels number places past the end of x: by a block's worth, or by less than its own size.
constexpr i64 kNarrowElements = (1LL << 31) - (1 << 24);

std::string constants_of(const CollapsedAxes<>& axes) {
  std::string pairs;
  for (int p = 0; p < axes.pairs; ++p) {
    pairs += "{" + listed({axes.pair[p].reduced, axes.pair[p].kept}) + "}, ";
  }
  return listed({axes.inner, axes.pairs}) + ", {" + pairs + "}";
}

}  // namespace

KernelSource reduce_source(const ReduceCall& call) {
  return KernelSource()
      .type("Reducer", reducer_facts(call).name)
      .type("Input", device_name(call.input_type))
      .type("Output", device_name(call.output_type))
      .type("Accumulator", device_name(call.accumulator))
      .type("Index", call.input_elements() <= kNarrowElements ? "u32" : "u64")
      .aggregate("CollapsedAxes<" + listed({call.axes.pairs}) + ">", "kAxes",
                 constants_of(call.axes))
      .real("kDivisor", call.counts().divisor)
      .real("kDdof", call.ddof);
}

const char* label_of(const ReduceCall& call) {
  const auto is_own = [&call](const Named<ReduceOp>& each) { return each.value == call.op; };
  return std::find_if(std::begin(kReduceOps), std::end(kReduceOps), is_own)->name;
}

}  // namespace baracuda::cuda
