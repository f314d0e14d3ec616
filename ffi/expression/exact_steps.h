// Steps that do not wrap. Kernels run them in 32 bits like any other, and check for an overflow. An
// element that has one takes the rest of the chain in 64 bits.
#pragma once

#include "expression/steps.h"

namespace baracuda {

// A scale never needs checking: the wrapping form is given only where no int32 can overflow it.
BARACUDA_INLINE constexpr bool is_checked(StepOp op, Overflow overflow) {
  return overflow != Overflow::kWrap && op != StepOp::kMin && op != StepOp::kMax &&
         op != StepOp::kScaleWrapping && op != StepOp::kScaleSaturating;
}

// Its top bit is set where a checked step may have overflowed on its way from `acc` to `result`.
// V is u32 or a CPU vector of them. high_product(a, b) is the high word of their signed product.
template <StepOp kOp, typename V, typename HighProduct>
BARACUDA_INLINE V overflow_of(V acc, const V* values, V result, HighProduct high_product) {
  using Signed = IntegersLike<V>;
  const auto of_sum = [](V a, V b, V sum) { return (sum ^ a) & (sum ^ b); };
  const auto of_product = [=](V a, V b) {
    return select(high_product(a, b) == Signed(a * b) >> 31, V{}, ~V{});
  };
  if constexpr (kOp == StepOp::kAdd) {
    return of_sum(acc, values[0], result);
  } else if constexpr (kOp == StepOp::kSub) {
    return of_sum(result, values[0], acc);
  } else if constexpr (kOp == StepOp::kSubFrom) {
    return of_sum(result, acc, values[0]);
  } else if constexpr (kOp == StepOp::kMul) {
    return of_product(acc, values[0]);
  } else if constexpr (kOp == StepOp::kAddOuter) {
    return of_product(values[0], values[1]) | of_sum(acc, values[0] * values[1], result);
  } else {
    return ~V{};
  }
}

BARACUDA_INLINE constexpr i32 nearest_word(i64 value) {
  return greatest(-0x80000000LL, least(value, 0x7fffffffLL));
}

// The step on a 64-bit accumulator. A product of matrices is added with kAdd.
BARACUDA_INLINE i64 after_wide_step(StepOp op, Overflow overflow, int ties, i64 acc,
                                    const i32* values) {
  const i64 value = values[0];
  const i64 rule = ties == kTiesInLastValue ? values[value_count(op, ties) - 1] : ties;
  switch (op) {
    case StepOp::kAdd:
      acc = wide_sum(acc, value);
      break;
    case StepOp::kSub:
      acc = wide_sum(acc, -value);
      break;
    case StepOp::kSubFrom:
      acc = wide_sum(-acc, value);
      break;
    case StepOp::kMul:
      acc = wide_scaled(acc, value, 0, 0);
      break;
    case StepOp::kMin:
      acc = least(acc, value);
      break;
    case StepOp::kMax:
      acc = greatest(acc, value);
      break;
    case StepOp::kAddOuter:
      acc = wide_sum(acc, value * values[1]);
      break;
    case StepOp::kScaleWrapping:
      acc = wide_scaled(acc, value, values[1], rule);
      break;
    default:
      acc = wide_scaled(acc, values[2] * (1LL << 32) + u32(value), values[1], rule) + values[3];
  }
  if (overflow == Overflow::kKeep) return acc;
  return overflow == Overflow::kSaturate ? nearest_word(acc) : i32(acc);
}

}  // namespace baracuda
