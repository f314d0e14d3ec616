// Runs a call on a GPU. An op supplies a *backend*, a struct with these members:
//
//   Call, Arguments               a checked call, and the one parameter of its kernels
//   plan(call, shared_limit)      its kernels in order, for blocks with that many bytes of shared
//   memory key_of(call)                  a PlanKey set_buffers(call, arguments)  fills in the
//   addresses, which a plan leaves out scratch(call)                 the last axes of the u32
//   scratch that it would like; empty for none
#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <mutex>

#include "cuda/plan.h"

namespace baracuda::cuda {

struct ReadyLaunch {
  LoadedKernel kernel;
  Grid grid;
  std::string arguments;
};

// Planning takes longer than launching, so a plan is kept for all calls with the same key.
class PlanCache {
 public:
  using Planner = std::function<std::vector<KernelLaunch>(i64 shared_limit)>;

  const std::vector<ReadyLaunch>& get(PlanKey key, const Planner& plan, Stream stream,
                                      int device_ordinal);

 private:
  std::mutex mutex_;
  std::map<std::pair<int, PlanKey>, const std::vector<ReadyLaunch>> plans_;
};

// Plans the call, and compiles and loads its kernels, so that `run` has only to launch them.
template <typename Backend>
const std::vector<ReadyLaunch>& prepare(const typename Backend::Call& call, Stream stream,
                                        int device_ordinal) {
  static PlanCache& cache = *new PlanCache;  // leaked: XLA's threads may outlive static destructors
  const auto plan = [&call](i64 shared_limit) { return Backend::plan(call, shared_limit); };
  return cache.get(Backend::key_of(call), plan, stream, device_ordinal);
}

template <typename Backend>
typename Backend::Arguments with_buffers(const std::string& planned,
                                         const typename Backend::Call& call) {
  typename Backend::Arguments arguments;
  std::memcpy(&arguments, planned.data(), sizeof arguments);
  Backend::set_buffers(call, arguments);
  return arguments;
}

template <typename Backend>
void run(const typename Backend::Call& call, const std::vector<ReadyLaunch>& launches,
         Stream stream) {
  for (const ReadyLaunch& launch : launches) {
    auto arguments = with_buffers<Backend>(launch.arguments, call);
    enqueue(launch.kernel, launch.grid, &arguments, stream);
  }
}

}  // namespace baracuda::cuda
