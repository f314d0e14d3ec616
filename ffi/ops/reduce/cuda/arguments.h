// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "base/basics.h"

namespace baracuda::cuda {

struct ReduceArguments {
  const void* x;
  void* y[2];  // backward, their cotangents
  void *stats, *dx, *partials;
  i64 batch;
  const u8* mask;
  const void* t;
};

}  // namespace baracuda::cuda
