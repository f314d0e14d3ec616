#pragma once

#include <string>
#include <variant>

#include "cuda/driver.h"
#include "cuda/kernels/arguments.h"

namespace baracuda::cuda {

using Arguments = std::variant<PoolArguments, UnpoolArguments, ReduceArguments, ApplyArguments>;
inline constexpr const char* kArgumentsNames[] = {"PoolArguments", "UnpoolArguments",
                                                  "ReduceArguments", "ApplyArguments"};

struct KernelLaunch {
  std::string name, source;
  Grid grid;
  Arguments arguments;
};

}  // namespace baracuda::cuda
