#pragma once

#include <string>

#include "cuda/driver.h"

namespace baracuda::cuda {

struct KernelLaunch {
  std::string name, source;
  unsigned blocks, threads;
};

// Compiles the kernel at its first use on an architecture. Later calls only enqueue.
void launch(const KernelLaunch& kernel, void* argument, Stream stream, int device_ordinal);

}  // namespace baracuda::cuda
