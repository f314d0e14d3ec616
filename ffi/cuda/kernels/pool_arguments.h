// What a pooling kernel learns at launch. All else is a constant of its Config (see pool_plan.cc).
#pragma once

#include "common/basics.h"

namespace baracuda::cuda {

// Divides numbers below 2^31 by a multiplication and a shift (Granlund and Montgomery).
struct Divider {
  i64 divisor;
  u32 multiplier, shift;

  static constexpr Divider by(i64 divisor) {
    u32 shift = 0;
    while (shift < 31 && (1LL << shift) < divisor) ++shift;
    return {divisor, u32((u64((1LL << shift) - divisor) << 32) / divisor + 1), shift};
  }
};

struct AxisExtents {
  i64 size, outputs;
  Divider tiles;
};

struct PoolArguments {
  const void* source;
  void* result;
  void* offsets;
  i64 threads, channels;
  Divider channel_tiles;
  AxisExtents d, h, w;
};

}  // namespace baracuda::cuda
