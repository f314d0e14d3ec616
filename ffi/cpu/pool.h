#pragma once

#include "handlers/pool_call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

void run_pool(const PoolCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
