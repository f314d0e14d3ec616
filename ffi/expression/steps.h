// The steps of a chain, and the rounding rule of fixed-point scaling. V is an accumulator or a CPU
// vector of them. Integer accumulators are unsigned, so that they wrap.
#pragma once

#include "base/combiners.h"
#include "expression/fixed_point.h"

namespace baracuda {

// Exported programs hold these numbers. The comments name each step's values.
enum class StepOp {
  kAdd,
  kSub,
  kSubFrom,
  kMul,
  kMin,
  kMax,
  kAddOuter,         // two factors
  kScaleWrapping,    // multiplier, shift, [ties]
  kScaleSaturating,  // the multiplier's low word, shift, its high word, zero point, [ties]
  kAddMatMul,        // a, b
  kScaleTiny,        // as kScaleSaturating, with shifts up to 94
};

// What a step on integers does with a result that int32 cannot hold. A step's number is its op plus
// kOverflowUnit times this.
enum class Overflow { kWrap, kSaturate, kKeep };
inline constexpr int kOverflowUnit = 16;

inline constexpr int kMostStepValues = 5, kMostOperands = 168;  // of one step, and of a chain

BARACUDA_INLINE constexpr bool scales(StepOp op) {
  return op == StepOp::kScaleWrapping || op == StepOp::kScaleSaturating || op == StepOp::kScaleTiny;
}

BARACUDA_INLINE constexpr int value_count(StepOp op, int ties) {
  const bool has_two = is_one_of(op, StepOp::kAddOuter, StepOp::kScaleWrapping, StepOp::kAddMatMul);
  const int own = has_two ? 2 : scales(op) ? 4 : 1;
  return own + (ties == kTiesInLastValue);
}

// For the steps that do not scale.
template <StepOp kOp, typename V>
BARACUDA_INLINE V after_step(V acc, const V* values) {
  const V value = values[0];
  if constexpr (kOp == StepOp::kAdd) {
    return acc + value;
  } else if constexpr (kOp == StepOp::kSub) {
    return acc - value;
  } else if constexpr (kOp == StepOp::kSubFrom) {
    return value - acc;
  } else if constexpr (kOp == StepOp::kMul) {
    return acc * value;
  } else if constexpr (kOp == StepOp::kAddOuter) {
    return acc + value * values[1];
  } else if constexpr (kIsInteger<Lane<V>>) {
    const auto a = IntegersLike<V>(acc), b = IntegersLike<V>(value);
    return V(kOp == StepOp::kMin ? select(b < a, b, a) : select(a < b, b, a));
  } else {
    return kOp == StepOp::kMin ? -larger(-acc, -value) : larger(acc, value);
  }
}

// Below, W is i64 or a CPU vector of them. An argument that is a 32-bit word stands in the low half
// of its lane, and the high half may hold anything.

// word_product(a, b) is signed_word(a) * signed_word(b), for which a CPU may have an instruction.
template <StepOp kOp, typename W, typename WordProduct>
BARACUDA_INLINE W after_scaling(W acc, const W* values, W ties, WordProduct word_product) {
  if constexpr (kOp == StepOp::kScaleWrapping) {
    return rounded_shift(word_product(acc, values[0]), values[1], ties);
  } else {
    const W multiplier = signed_word(values[2]) * (1LL << 32) + (values[0] & 0xffffffff);
    const W rounded = rounded_shift(signed_word(acc) * multiplier, values[1], ties);
    const W sum = rounded + signed_word(values[3]), high = W{} + 0x7fffffff;
    return select(sum > high, high, select(sum < ~high, ~high, sum));
  }
}

// The nearest value that the integer type T holds.
template <typename T>
BARACUDA_INLINE i32 clamped(i32 value) {
  if constexpr (sizeof(T) == 4) {
    return value;
  } else {
    constexpr i32 kValues = 1 << 8 * sizeof(T), kLowest = T(-1) < 0 ? -kValues / 2 : 0;
    return greatest(kLowest, least(value, kLowest + kValues - 1));
  }
}

}  // namespace baracuda
