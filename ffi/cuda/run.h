// The CUDA backend. A call must have a result. Nothing here waits for the GPU.
#pragma once

#include "cuda/driver.h"
#include "handlers/chain_call.h"
#include "handlers/pool_call.h"
#include "handlers/reduce_call.h"

namespace baracuda::cuda {

void run(const PoolCall& call, Stream stream, int device_ordinal);
void run(const UnpoolCall& call, Stream stream, int device_ordinal);
void run(const ReduceCall& call, Stream stream, int device_ordinal);
void run(const ApplyCall& call, Stream stream, int device_ordinal);

}  // namespace baracuda::cuda
