#pragma once

#include "cuda/plan.h"
#include "ops/segment/call.h"
#include "ops/segment/cuda/arguments.h"

namespace baracuda::cuda {

// cuda/run.h describes the members.
struct SegmentBackend {
  using Call = SegmentCall;
  using Arguments = SegmentArguments;

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments);
  static std::vector<int64_t> scratch(const Call& call);  // for each sample
};

struct FusedSegmentBackend : SegmentBackend {
  using Call = FusedSegmentCall;
  using Arguments = FusedSegmentArguments;

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments);
};

struct SoftmaxBackend : SegmentBackend {
  using Call = SoftmaxCall;

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments);
  static std::vector<int64_t> scratch(const Call& call);
};

// Its calls have ids in the place of starts.
struct ExtremesBackend : SegmentBackend {
  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static std::vector<int64_t> scratch(const Call&) { return {}; }
};

struct GroupBackend {
  using Call = GroupCall;
  using Arguments = GroupArguments;

  static std::vector<KernelLaunch> plan(const Call& call, i64 shared_limit);
  static PlanKey key_of(const Call& call);
  static void set_buffers(const Call& call, Arguments& arguments);
  static std::vector<int64_t> scratch(const Call& call);  // for each row
};

}  // namespace baracuda::cuda
