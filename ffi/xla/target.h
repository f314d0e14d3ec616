// An FFI target. A name, once released, keeps its operands, attributes and meaning, because
// exported programs refer to it.
#pragma once

#include <vector>

#include "cpu/path.h"
#include "cuda/launch.h"
#include "xla/ffi/api/c_api.h"
#include "xla/request.h"

namespace baracuda {

struct Target {
  const char* name;
  XLA_FFI_Handler* cpu;
  // The path that `cpu` would take on so many threads. It is empty if the result is.
  cpu::Path (*cpu_path)(Request&, i64 threads);

  XLA_FFI_Handler *cuda_initialize, *cuda;
  // What `cuda` would launch, and the scratch that it would like. cuda/run.h describes both.
  std::vector<cuda::KernelLaunch> (*cuda_plan)(Request&, i64 shared_limit);
  Shape (*cuda_scratch)(Request&);
};

// The table of targets: each family lists its own in ops/<family>/handlers.cc.
std::vector<Target> reduce_targets();
std::vector<Target> scan_targets();
std::vector<Target> rolling_targets();
std::vector<Target> segment_targets();
std::vector<Target> pool_targets();
std::vector<Target> unpool_targets();
std::vector<Target> map_targets();
std::vector<Target> fuse_targets();
std::vector<Target> matmul_targets();

}  // namespace baracuda
