#pragma once

#include "cpu/path.h"
#include "ops/scan/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// The call must have a result.
void run_scan(const ScanCall& call, xla::ffi::ThreadPool& threads);
Path scan_path(const ScanCall& call, i64 threads);

}  // namespace baracuda::cpu
