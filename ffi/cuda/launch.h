#pragma once

#include <string>
#include <variant>

#include "cuda/driver.h"
#include "cuda/kernels/arguments.h"

namespace baracuda::cuda {

using Arguments = std::variant<PoolArguments, UnpoolArguments>;

struct KernelLaunch {
  std::string name, source;
  Grid grid;
  Arguments arguments;
};

}  // namespace baracuda::cuda
