#pragma once

#include "cpu/path.h"
#include "expression/expression.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// For an expression with no reduction.
void run_map(const Expression& expression, xla::ffi::ThreadPool& threads);
Path map_path(const Expression& expression, i64 threads);

}  // namespace baracuda::cpu
