#pragma once

#include "ops/reduce/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_reduce(const ReduceCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
