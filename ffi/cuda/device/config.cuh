#pragma once

#include "base/basics.h"

namespace baracuda::cuda {

// A kernel's Config declares all that it knows at compile time, and starts from this. The values
// come from its planner, through the struct `Planned` that cuda/kernel_source.h writes.
template <typename Planned, typename TheArguments>
struct KernelConfig {
  using Arguments = TheArguments;
  using Index = typename Planned::Index;  // 32 bits wide where the arrays allow
  static constexpr int kBlockThreads{Planned::kBlockThreads};
};

}  // namespace baracuda::cuda
