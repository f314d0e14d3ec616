// The tangent of a selection, which is that of each window's winner.
#pragma once

#include "cpu/path.h"
#include "ops/pool/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

void run_picking(const PoolCall& call, xla::ffi::ThreadPool& threads);
Path picking_path(const PoolCall& call);

}  // namespace baracuda::cpu
