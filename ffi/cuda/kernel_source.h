#pragma once

#include <string>

#include "cuda/launch.h"

namespace baracuda::cuda {

std::string listed(std::initializer_list<i64> values);

// Where a kernel is written: a function template, and the template that declares its constants.
struct Kernel {
  const char *header, *function, *config;
};

// Writes the source of one kernel. The constants that are given here become a struct, `Planned`.
// The kernel's Config takes each from there, and is where they are declared and explained.
// Text arguments must be literals or made from checked numbers.
class KernelSource {
 public:
  KernelSource& type(const char* alias, const std::string& name);
  KernelSource& constant(const char* name, i64 value);
  KernelSource& real(const char* name, double value);
  KernelSource& aggregate(const std::string& type, const char* name, const std::string& fields);
  // Declarations of any other kind.
  KernelSource& members(const std::string& text);
  // Neighbouring blocks that run together, which the kernel knows as kCluster. Several need sm_90.
  KernelSource& cluster(i64 blocks);
  // Limits the registers, so that a multiprocessor holds so many blocks.
  KernelSource& resident_blocks(i64 blocks);
  // Dynamic shared memory, which the kernel knows as kSharedBytes.
  KernelSource& shared_bytes(i64 bytes);

  // `label` goes into the kernel's name, which profilers show.
  template <typename Arguments>
  KernelLaunch launch(const Kernel& kernel, const char* label, i64 blocks, i64 threads,
                      const Arguments& arguments) const {
    KernelLaunch launch = without_arguments(kernel, label, blocks, threads);
    launch.arguments = bytes_of(arguments);
    return launch;
  }

 private:
  KernelLaunch without_arguments(const Kernel& kernel, const char* label, i64 blocks,
                                 i64 threads) const;

  std::string planned_;
  unsigned shared_bytes_ = 0;
  i64 cluster_ = 1, resident_blocks_ = 0;
};

}  // namespace baracuda::cuda
