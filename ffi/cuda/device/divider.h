#pragma once

#include "base/basics.h"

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

}  // namespace baracuda::cuda
