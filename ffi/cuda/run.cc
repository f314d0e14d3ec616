#include "cuda/run.h"

#include "cuda/kernel_cache.h"
#include "cuda/nvrtc.h"

namespace baracuda::cuda {
namespace {

// Code for an older architecture does not wait for the previous kernel. Graphs can capture such a
// launch from CUDA 12.3 on.
bool can_start_early(int device_ordinal) {
  return compiled_architecture(architecture_of(device_ordinal)) >= 90 && driver_version() >= 12030;
}

}  // namespace

const std::vector<ReadyLaunch>& PlanCache::get(PlanKey key, const Planner& plan, Stream stream,
                                               int device_ordinal) {
  const std::pair on_device{device_ordinal, std::move(key)};
  std::unique_lock lock(mutex_);
  if (const auto found = plans_.find(on_device); found != plans_.end()) return found->second;

  lock.unlock();  // compiling must not hold up other calls
  std::vector<ReadyLaunch> launches;
  for (const KernelLaunch& launch : plan(shared_bytes_of(device_ordinal))) {
    launches.push_back({prepared(launch, stream, device_ordinal), launch.grid, launch.arguments});
    launches.back().grid.starts_early &= can_start_early(device_ordinal);
  }
  lock.lock();
  return plans_.emplace(on_device, std::move(launches)).first->second;
}

}  // namespace baracuda::cuda
