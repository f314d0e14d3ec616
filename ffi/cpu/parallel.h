#pragma once

#include <functional>

#include "common/basics.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

using TaskBody = std::function<void(Range<i64> tasks, void* scratch)>;

// Runs `body` over [0, tasks), `grain` tasks at a time, and returns when all are done. Each thread
// has its own zeroed, cache-line-aligned scratch. Throws std::bad_alloc if there is no room for it.
void parallel_for(xla::ffi::ThreadPool& threads, i64 tasks, i64 grain, size_t scratch_bytes,
                  TaskBody body);

}  // namespace baracuda::cpu
