// The CUDA backend. A call must have a result. Nothing here waits for the GPU.
#pragma once

#include "cuda/driver.h"

namespace baracuda::cuda {

// run.cc instantiates it for each kind of call that has a `plan`.
template <typename Call>
void run(const Call& call, Stream stream, int device_ordinal);

}  // namespace baracuda::cuda
