#pragma once

#include "cuda/plan.h"
#include "ops/map/call.h"
#include "ops/map/cuda/arguments.h"

namespace baracuda::cuda {

// cuda/run.h describes the members.
struct ApplyBackend {
  using Call = ApplyCall;
  using Arguments = ApplyArguments;

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments);
  static std::vector<int64_t> scratch(const Call&) { return {}; }
};

}  // namespace baracuda::cuda
