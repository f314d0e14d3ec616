// The CUDA backend: the kernels that a call launches, in order. A call must have a result.
// Planning needs no GPU.
#pragma once

#include <vector>

#include "cuda/launch.h"
#include "handlers/pool_call.h"

namespace baracuda::cuda {

// `shared_limit` is the most bytes of shared memory that a block can have.
std::vector<KernelLaunch> plan(const PoolCall& call, i64 shared_limit);
std::vector<KernelLaunch> plan(const UnpoolCall& call, i64 shared_limit);

}  // namespace baracuda::cuda
