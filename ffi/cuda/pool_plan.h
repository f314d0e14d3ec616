#pragma once

#include "cuda/kernels/pool_arguments.h"
#include "cuda/launch.h"
#include "handlers/pool_call.h"

namespace baracuda::cuda {

struct PoolLaunch {
  KernelLaunch kernel;
  PoolArguments arguments;
};

// The call must have a result. Needs no GPU.
PoolLaunch plan_pool(const PoolCall& call);

}  // namespace baracuda::cuda
