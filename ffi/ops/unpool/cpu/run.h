#pragma once

#include "ops/unpool/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_unpool(const UnpoolCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
