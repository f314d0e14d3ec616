// The FFI targets. A name, once released, keeps its operands, attributes and meaning, because
// exported programs refer to it.
#pragma once

#include <vector>

#include "cuda/launch.h"
#include "handlers/request.h"
#include "xla/ffi/api/c_api.h"

namespace baracuda {

struct Target {
  const char* name;
  XLA_FFI_Handler* cpu;
  XLA_FFI_Handler *cuda_initialize, *cuda;  // null, like `plan`, where only the CPU has a kernel
  std::vector<cuda::KernelLaunch> (*plan)(Request&, i64 shared_limit);  // what `cuda` would launch
};

std::vector<Target> pool_targets();
std::vector<Target> reduce_targets();
std::vector<Target> chain_targets();

}  // namespace baracuda
