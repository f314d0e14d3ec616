#pragma once

#include <string>

#include "cuda/launch.h"

namespace baracuda::cuda {

std::string listed(std::initializer_list<i64> values);

// Writes a kernel that calls a device function template with a struct of constants, its Config.
// Text arguments must be literals or made from checked numbers.
class KernelSource {
 public:
  KernelSource& type(const char* alias, const char* name);
  KernelSource& constant(const char* declaration, const std::string& value);
  KernelSource& constant(const char* declaration, i64 value);
  KernelSource& real(const char* declaration, double value);
  // Dynamic shared memory, which the kernel knows as kSharedBytes.
  KernelSource& shared_bytes(i64 bytes);

  // `function` is in cuda/kernels/<header>.cuh, and `label` goes into the kernel's name.
  KernelLaunch launch(const char* header, const char* function, const char* label, i64 blocks,
                      i64 threads, const Arguments& arguments) const;

 private:
  std::string config_;
  unsigned shared_bytes_ = 0;
};

}  // namespace baracuda::cuda
