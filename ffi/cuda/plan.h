// The kernels that a call launches, in order. A call must have a result. Planning needs no GPU.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "cuda/launch.h"
#include "handlers/chain_call.h"
#include "handlers/pool_call.h"
#include "handlers/reduce_call.h"

namespace baracuda::cuda {

inline constexpr i64 kVectorBytes = 16;
inline constexpr i64 kWarp = 32;

constexpr i64 whole_warps(i64 threads) { return round_up(threads, kWarp); }

// All that a plan may know of a buffer's address.
inline i64 aligned_bytes(const void* buffer) {
  return std::gcd<u64>(reinterpret_cast<uintptr_t>(buffer), kVectorBytes);
}

// The size of the fewest parts, of at most `limit`, that cover `total` most evenly.
constexpr i64 even_part(i64 total, i64 limit) { return ceil_div(total, ceil_div(total, limit)); }

// `shared_limit` is the most bytes of shared memory that a block can have. The launches' arguments
// have no buffers yet.
std::vector<KernelLaunch> plan(const PoolCall& call, i64 shared_limit);
std::vector<KernelLaunch> plan(const UnpoolCall& call, i64 shared_limit);
std::vector<KernelLaunch> plan(const ReduceCall& call, i64 shared_limit);
std::vector<KernelLaunch> plan(const ApplyCall& call, i64 shared_limit);

}  // namespace baracuda::cuda
