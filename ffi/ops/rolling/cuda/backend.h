#pragma once

#include "cuda/plan.h"
#include "ops/rolling/call.h"
#include "ops/rolling/cuda/arguments.h"

namespace baracuda::cuda {

// cuda/run.h describes the members.
struct RollingBackend {
  using Call = RollingCall;
  using Arguments = RollingArguments;

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments);
  static std::vector<int64_t> scratch(const Call& call);  // for each column
};

}  // namespace baracuda::cuda
