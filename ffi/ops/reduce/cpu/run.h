#pragma once

#include "cpu/path.h"
#include "ops/reduce/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_reduce(const ReduceCall& call, xla::ffi::ThreadPool& threads);
Path reduce_path(const ReduceCall& call, i64 threads);

}  // namespace baracuda::cpu
