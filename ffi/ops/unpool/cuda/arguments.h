// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "base/basics.h"

namespace baracuda::cuda {

struct UnpoolArguments {
  const void *source, *indices;
  void *result, *ranges;
  i64 batch;
  i64 run_length;  // in pixels of the indices
};

}  // namespace baracuda::cuda
