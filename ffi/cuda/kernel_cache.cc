#include "cuda/kernel_cache.h"

#include <map>
#include <mutex>
#include <unordered_map>

#include "cuda/nvrtc.h"

namespace baracuda::cuda {
namespace {

// Each kernel has its own lock, so that compiling one does not hold up the others.
struct CacheEntry {
  std::mutex mutex;
  LoadedKernel kernel = nullptr;
};

CacheEntry& cache_entry(int architecture, const std::string& source) {
  static std::mutex mutex;
  // Leaked, because XLA's threads may outlive static destructors.
  static auto& cache = *new std::map<int, std::unordered_map<std::string, CacheEntry>>;
  std::lock_guard lock(mutex);
  return cache[architecture][source];
}

}  // namespace

LoadedKernel prepared(const KernelLaunch& kernel, Stream stream, int device_ordinal) {
  const int architecture = architecture_of(device_ordinal);
  CacheEntry& entry = cache_entry(architecture, kernel.source);
  std::lock_guard lock(entry.mutex);
  if (!entry.kernel) entry.kernel = load_kernel(compile(kernel.source, architecture), kernel.name);
  load_into_context(entry.kernel, stream);
  if (kernel.grid.shared_bytes > 0) {
    allow_shared_bytes(entry.kernel, kernel.grid.shared_bytes, device_ordinal);
  }
  return entry.kernel;
}

}  // namespace baracuda::cuda
