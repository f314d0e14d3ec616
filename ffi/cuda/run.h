// Makes a call ready to launch on a GPU. An op supplies a *backend*, a struct with these members:
//
// - `Call` is a checked call, and `Arguments` is the one parameter of its kernels, or a union of
// several.
// - `plan(call, shared_limit)` gives its kernels in order, for that many bytes of shared memory.
// - `key_of(call)` gives a PlanKey.
// - `set_buffers(call, arguments)` fills in the addresses, which a plan leaves out.
// - `scratch(call)` gives the last axes of the u32 scratch that it would like, or none.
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

template <typename Backend>
void set_addresses(const typename Backend::Call& call, std::string& bytes) {
  typename Backend::Arguments arguments{};
  const size_t size = least(bytes.size(), sizeof arguments);
  std::memcpy(&arguments, bytes.data(), size);
  Backend::set_buffers(call, arguments);
  std::memcpy(bytes.data(), &arguments, size);
}

// Plans the call, and compiles and loads its kernels, so that they have only to be enqueued.
template <typename Backend>
std::vector<ReadyLaunch> prepare(const typename Backend::Call& call, Stream stream,
                                 int device_ordinal) {
  static PlanCache& cache = *new PlanCache;  // leaked: XLA's threads may outlive static destructors
  const auto plan = [&call](i64 shared_limit) { return Backend::plan(call, shared_limit); };
  std::vector<ReadyLaunch> launches =
      cache.get(Backend::key_of(call), plan, stream, device_ordinal);
  for (ReadyLaunch& launch : launches) set_addresses<Backend>(call, launch.arguments);
  return launches;
}

}  // namespace baracuda::cuda
