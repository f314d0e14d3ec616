#pragma once

#include "cpu/path.h"
#include "ops/pool/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_pool(const PoolCall& call, xla::ffi::ThreadPool& threads);
Path pool_path(const PoolCall& call, i64 threads);

}  // namespace baracuda::cpu
