// What the operations of fixed point do, for both backends. operations.h lists them.
#pragma once

#include "base/floats.h"
#include "expression/operations.h"

namespace baracuda {

#ifdef __CUDACC__
BARACUDA_INLINE i64 wide_product(i32 a, i32 b);  // cuda/device/intrinsics.cuh defines it
#else
BARACUDA_INLINE i64 wide_product(i32 a, i32 b) { return i64(a) * b; }
#endif

// A tie goes down if an odd number of the set bits' conditions hold for the integer above it.
enum Ties { kTiesAlways = 1, kTiesIfPositive = 2, kTiesIfOdd = 4, kTiesInLastValue = 8 };

// product / 2^shift, to the nearest integer. W is a signed integer or a CPU vector of them. A shift
// that reaches the sign bit gives an unspecified result.
template <typename W>
BARACUDA_INLINE W rounded_shift(W product, W shift, W ties) {
  constexpr int kSignBit = 8 * sizeof(Lane<W>) - 1;
  shift &= kSignBit;
  const W unit = (W{} + 1) << shift, can_tie = ~unit & 1;
  // Bit 0 of each describes the integer above a tie. Taking 1 off changes nothing but a tie.
  const W is_positive = ~(product >> kSignBit), is_odd = ~(product >> shift);
  const W goes_down = (ties ^ (is_positive & (ties >> 1 & 1)) ^ (is_odd & ties >> 2)) & can_tie;
  return (product + (unit >> 1) - goes_down) >> shift;
}

// Below, W is i64 or a CPU vector of them. An argument that is a 32-bit word stands in the low half
// of its lane, and the high half may hold anything.

// kScaleSaturating. The multiplier is given as its two words.
template <typename W>
BARACUDA_INLINE W scaled_saturating(W acc, W low, W shift, W high, W zero_point, W ties) {
  const W multiplier = signed_word(high) * (1LL << 32) + (low & 0xffffffff);
  const W sum = rounded_shift(signed_word(acc) * multiplier, shift, ties) + signed_word(zero_point);
  const W most = W{} + 0x7fffffff;
  return select(sum > most, most, select(sum < ~most, ~most, sum));
}

// The wrapped result of a checked operation. It sets the top bit of `overflows` where that is not
// the exact one. V is u32 or a CPU vector of them. high_product(a, b) is the high word of their
// signed product.
template <Op kOp, typename V, typename HighProduct>
BARACUDA_INLINE V checked(V a, V b, V& overflows, [[maybe_unused]] HighProduct high_product) {
  const V result = kOp == Op::kCheckedAdd ? a + b : kOp == Op::kCheckedSubtract ? a - b : a * b;
  if constexpr (kOp == Op::kCheckedAdd) {
    overflows |= (result ^ a) & (result ^ b);
  } else if constexpr (kOp == Op::kCheckedSubtract) {
    overflows |= (a ^ result) & (a ^ b);
  } else {
    overflows |= select(high_product(a, b) == IntegersLike<V>(result) >> 31, V{}, ~V{});
  }
  return result;
}

BARACUDA_INLINE constexpr i64 within(i64 value, i64 limit) {
  return greatest(-limit, least(value, limit));
}

// kWideAdd. It saturates at 2^63 - 1 on either side, so that the result can be negated.
BARACUDA_INLINE constexpr i64 wide_sum(i64 a, i64 b) {
  constexpr i64 kMost = ~0ULL >> 1;
  return b > 0 ? least(a, kMost - b) + b : greatest(a, -kMost - b) + b;
}

// kWideScale. A result far outside int32 only stays outside it.
BARACUDA_INLINE i64 wide_scaled(i64 acc, i64 multiplier, i64 shift, i64 ties) {
  multiplier = within(multiplier, 0xffffffff);
  shift = greatest(0LL, least(shift, 94LL));
  const i64 low = i32(acc) * multiplier, word = u32(low);
  const i64 high = ((acc >> 32) + (i32(acc) < 0)) * multiplier + (low >> 32);
  // Of the bits well below the half, only whether any is set can matter.
  const int dropped = greatest(0LL, least(shift - 2, 32LL)), kept = 32 - dropped;
  const i64 top = within(high, 1LL << (62 - kept)) * (1LL << kept) + (word >> dropped);
  return rounded_shift<i64>(top | (word >> dropped << dropped != word), shift - dropped, ties);
}

// kAddScaled: the integer nearest to a * of_a + (b * of_b + offset), within 2^22. Each
// `multiply_add` must round once. F is float or a CPU vector of them.
template <typename F, typename MultiplyAdd>
BARACUDA_INLINE auto added_scaled(F a, F b, F of_a, F of_b, F offset, MultiplyAdd multiply_add) {
  const F most = constant<F>(0x1p22), rounder = constant<F>(FloatFormat<F>::kRounder);
  const F sum = minimum(most, maximum(-most, multiply_add(a, of_a, multiply_add(b, of_b, offset))));
  return bit_cast<IntegersLike<F>>(sum + rounder) - bit_cast<IntegersLike<F>>(rounder);
}

// For the operations that are not checked, on single words.
template <Op kOp, typename T, typename... Others>
BARACUDA_INLINE T in_fixed_point(T a, Others... others) {
  const T b[] = {others...};
  if constexpr (kOp == Op::kClamp) return least(greatest(a, b[0]), b[1]);
  if constexpr (kOp == Op::kScale) return rounded_shift<i64>(wide_product(a, b[0]), b[1], b[2]);
  if constexpr (kOp == Op::kScaleSaturating) return scaled_saturating<i64>(a, others...);
  if constexpr (kOp == Op::kAddScaled) {
    return added_scaled<float>(
        a, b[0], bit_cast<float>(b[1]), bit_cast<float>(b[2]), bit_cast<float>(b[3]),
        [](float x, float y, float z) { return BARACUDA_MATH(fmaf)(x, y, z); });
  }
  if constexpr (kOp == Op::kWideAdd) return wide_sum(a, others...);
  if constexpr (kOp == Op::kWideScale) return wide_scaled(a, others...);
}

}  // namespace baracuda
