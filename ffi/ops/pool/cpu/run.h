#pragma once

#include "ops/pool/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_pool(const PoolCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
