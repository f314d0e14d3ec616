// The CUDA backend. A call must have a result.
#pragma once

#include "cuda/driver.h"

namespace baracuda::cuda {

// run.cc instantiates both for each kind of call that has a `plan`.

// Plans the call, and compiles and loads its kernels, so that `run` has only to launch them.
template <typename Call>
void prepare(const Call& call, Stream stream, int device_ordinal);

template <typename Call>
void run(const Call& call, Stream stream, int device_ordinal);

}  // namespace baracuda::cuda
