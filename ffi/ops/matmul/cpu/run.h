#pragma once

#include "ops/matmul/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_matmul(const MatmulCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
