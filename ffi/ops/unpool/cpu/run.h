#pragma once

#include "cpu/path.h"
#include "ops/unpool/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_unpool(const UnpoolCall& call, xla::ffi::ThreadPool& threads);
Path unpool_path(const UnpoolCall& call, i64 threads);

}  // namespace baracuda::cpu
