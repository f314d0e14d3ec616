#pragma once

#include "cpu/path.h"
#include "ops/fuse/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

void run_fuse(const FuseCall& call, xla::ffi::ThreadPool& threads);
Path fuse_path(const FuseCall& call, i64 threads);

}  // namespace baracuda::cpu
