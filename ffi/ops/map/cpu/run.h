#pragma once

#include "cpu/path.h"
#include "ops/map/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_apply(const ApplyCall& call, xla::ffi::ThreadPool& threads);
Path apply_path(const ApplyCall& call, i64 threads);

}  // namespace baracuda::cpu
