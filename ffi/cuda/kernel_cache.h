#pragma once

#include "cuda/launch.h"

namespace baracuda::cuda {

// The kernel, ready to launch on the device. It is compiled at its first use on an architecture.
LoadedKernel prepared(const KernelLaunch& kernel, Stream stream, int device_ordinal);

// Only compiles, so that `prepared` need not. Several threads may do so at once.
void compile_ahead(const std::string& source, int device_ordinal);

}  // namespace baracuda::cuda
