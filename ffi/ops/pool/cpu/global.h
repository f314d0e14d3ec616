#pragma once

#include "ops/pool/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// Runs the call, and returns true, if its one window is the plane and a reduction gives its result.
bool run_as_reduction(const PoolCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
