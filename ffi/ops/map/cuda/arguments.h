// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "expression/steps.h"

namespace baracuda::cuda {

struct ApplyArguments {
  const void* operands[kMostOperands];
  void* result;
  i64 size;
};

}  // namespace baracuda::cuda
