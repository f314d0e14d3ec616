// What the planners of the reduction kernels share.
#pragma once

#include "cuda/kernel_source.h"
#include "cuda/plan.h"
#include "ops/reduce/call.h"
#include "ops/reduce/cuda/arguments.h"
#include "ops/reduce/cuda/tuning.h"

namespace baracuda::cuda {

std::vector<KernelLaunch> plan_reduce_forward(const ReduceCall& call);
KernelLaunch plan_reduce_backward(const ReduceCall& call);

// Whether neighbouring threads take neighbouring outputs, rather than parts of one run.
inline bool takes_columns(const ReduceCall& call) {
  return call.axes.pairs > 0 && call.axes.inner <= tuning::kShortRun;
}

// The constants that every reduction kernel has.
KernelSource reduce_source(const ReduceCall& call);
const char* label_of(const ReduceCall& call);

}  // namespace baracuda::cuda
