#pragma once

#include "cpu/path.h"
#include "ops/matmul/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_matmul(const MatmulCall& call, xla::ffi::ThreadPool& threads);
Path matmul_path(const MatmulCall& call, i64 threads);

}  // namespace baracuda::cpu
