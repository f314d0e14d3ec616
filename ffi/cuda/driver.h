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

// The kernel belongs to no context, so it serves every device of its architecture.
LoadedKernel load_kernel(const std::string& cubin, const std::string& name);

// The kernel takes one parameter, at `argument`.
void enqueue(LoadedKernel kernel, unsigned blocks, unsigned threads, void* argument, Stream stream);

}  // namespace baracuda::cuda
