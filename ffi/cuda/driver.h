// The few calls of the CUDA driver that launching needs. Failures throw std::runtime_error.
#pragma once

#include <string>

namespace baracuda::cuda {

using Stream = struct OpaqueStream*;
using LoadedKernel = struct OpaqueKernel*;

// 1000 * major + 10 * minor.
int driver_version();

// 90 for sm_90.
int architecture_of(int device_ordinal);

// The most shared memory that a block can have.
int shared_bytes_of(int device_ordinal);

// `image` is a cubin or PTX. The kernel belongs to no context, so it serves every device of its
// architecture.
LoadedKernel load_kernel(const std::string& image, const std::string& name);

// Into the stream's context. The driver would otherwise put this off until the first launch.
void load_into_context(LoadedKernel kernel, Stream stream);

// A launch needs this for more than 48 KiB of dynamic shared memory.
void allow_shared_bytes(LoadedKernel kernel, unsigned bytes, int device_ordinal);

struct Grid {
  unsigned blocks, threads, shared_bytes;
  // The kernel may start before the previous one ends, and waits for that itself.
  bool starts_early = false;
};

// The kernel takes one parameter, at `argument`.
void enqueue(LoadedKernel kernel, Grid grid, const void* argument, Stream stream);

}  // namespace baracuda::cuda
