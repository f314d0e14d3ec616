// What the kernel of an expression learns at launch. All else is a constant of its Config.
#pragma once

#include "base/basics.h"

namespace baracuda::cuda {

inline constexpr int kMostArguments = 169, kMostConstants = 32;

struct ExpressionArguments {
  i64 outer, inner;  // how many values each index of a Place takes
  i64 pieces, rows_across;
  u32* partials;
  u64 constants[kMostConstants];  // their bits, and then the sizes of overhung buffers
  void* buffers[kMostArguments];
};

}  // namespace baracuda::cuda
