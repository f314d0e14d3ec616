// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "ops/rolling/rollers.h"

namespace baracuda::cuda {

struct RollingArguments {
  const void* inputs[kMostRollingArrays];
  void *results[kMostRollingArrays], *scratch;
  i64 batch;
  double min_count, ddof;
};

}  // namespace baracuda::cuda
