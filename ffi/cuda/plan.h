// The CUDA backend: the kernels that a call launches, in order. A call must have a result.
// Planning needs no GPU.
#pragma once

#include <vector>

#include "cuda/launch.h"
#include "handlers/pool_call.h"

namespace baracuda::cuda {

// The size of the fewest parts, of at most `limit`, that cover `total` most evenly.
constexpr i64 even_part(i64 total, i64 limit) { return ceil_div(total, ceil_div(total, limit)); }

// `shared_limit` is the most bytes of shared memory that a block can have.
std::vector<KernelLaunch> plan(const PoolCall& call, i64 shared_limit);
std::vector<KernelLaunch> plan(const UnpoolCall& call, i64 shared_limit);

}  // namespace baracuda::cuda
