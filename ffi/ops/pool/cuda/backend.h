#pragma once

#include "cuda/plan.h"
#include "ops/pool/cuda/arguments.h"
#include "ops/pool/global.h"
#include "ops/reduce/cuda/arguments.h"

namespace baracuda::cuda {

// The gradient of a global sum or average runs as that of a reduction.
std::optional<ReduceCall> as_reduction_on_cuda(const PoolCall& call);

// cuda/run.h describes the members.
struct PoolBackend {
  using Call = PoolCall;
  union Arguments {
    PoolArguments pool;
    ReduceArguments reduction;
  };

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments);
  static std::vector<int64_t> scratch(const Call& call);  // for each element of y
};

}  // namespace baracuda::cuda
