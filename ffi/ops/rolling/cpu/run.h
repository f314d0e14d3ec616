#pragma once

#include "cpu/path.h"
#include "ops/rolling/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_rolling(const RollingCall& call, xla::ffi::ThreadPool& threads);
Path rolling_path(const RollingCall& call, i64 threads);

}  // namespace baracuda::cpu
