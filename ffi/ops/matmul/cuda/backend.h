#pragma once

#include "expression/cuda/chain_launch.h"
#include "ops/matmul/call.h"

namespace baracuda::cuda {

// cuda/run.h describes the members.
struct MatmulBackend {
  using Call = MatmulCall;
  using Arguments = ExpressionArguments;

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments) {
    cuda::set_buffers(call, arguments);
  }
  static std::vector<int64_t> scratch(const Call&) { return {}; }
};

}  // namespace baracuda::cuda
