#include "cuda/launch.h"

#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "cuda/nvrtc.h"

namespace baracuda::cuda {
namespace {

// Each kernel has its own lock, so that compiling one does not hold up launches of others.
struct CacheEntry {
  std::mutex mutex;
  LoadedKernel kernel = nullptr;
  std::set<int> prepared_devices;
};

CacheEntry& cache_entry(int architecture, const std::string& source) {
  static std::mutex mutex;
  // Leaked, because XLA's threads may outlive static destructors.
  static auto& cache = *new std::map<int, std::unordered_map<std::string, CacheEntry>>;
  std::lock_guard lock(mutex);
  return cache[architecture][source];
}

LoadedKernel prepared(const KernelLaunch& kernel, int device_ordinal) {
  const int architecture = architecture_of(device_ordinal);
  CacheEntry& entry = cache_entry(architecture, kernel.source);
  std::lock_guard lock(entry.mutex);
  if (!entry.kernel) entry.kernel = load_kernel(compile(kernel.source, architecture), kernel.name);
  if (kernel.grid.shared_bytes > 0 && !entry.prepared_devices.count(device_ordinal)) {
    allow_shared_bytes(entry.kernel, kernel.grid.shared_bytes, device_ordinal);
    entry.prepared_devices.insert(device_ordinal);
  }
  return entry.kernel;
}

}  // namespace

void launch(KernelLaunch& kernel, Stream stream, int device_ordinal) {
  void* argument = std::visit([](auto& held) -> void* { return &held; }, kernel.arguments);
  enqueue(prepared(kernel, device_ordinal), kernel.grid, argument, stream);
}

}  // namespace baracuda::cuda
