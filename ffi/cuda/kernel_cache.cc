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
  std::string image;  // until it is loaded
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

void compile_ahead(const std::string& source, int device_ordinal) {
  const int architecture = architecture_of(device_ordinal);
  CacheEntry& entry = cache_entry(architecture, source);
  std::lock_guard lock(entry.mutex);
  if (!entry.kernel && entry.image.empty()) entry.image = compile(source, architecture);
}

LoadedKernel prepared(const KernelLaunch& kernel, Stream stream, int device_ordinal) {
  compile_ahead(kernel.source, device_ordinal);
  CacheEntry& entry = cache_entry(architecture_of(device_ordinal), kernel.source);
  std::lock_guard lock(entry.mutex);
  if (!entry.kernel) entry.kernel = load_kernel(entry.image, kernel.name);
  entry.image = std::string();
  load_into_context(entry.kernel, stream);
  if (kernel.grid.shared_bytes > 0) {
    allow_shared_bytes(entry.kernel, kernel.grid.shared_bytes, device_ordinal);
  }
  return entry.kernel;
}

}  // namespace baracuda::cuda
