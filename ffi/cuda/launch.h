#pragma once

#include <string>
#include <variant>

#include "cuda/driver.h"
#include "cuda/kernels/arguments.h"

namespace baracuda::cuda {

using Arguments = std::variant<PoolArguments, UnpoolArguments>;

struct KernelLaunch {
  std::string name, source;
  Grid grid;
  Arguments arguments;
};

// Compiles the kernel at its first use on an architecture. Later calls only enqueue.
void launch(KernelLaunch& kernel, Stream stream, int device_ordinal);

}  // namespace baracuda::cuda
