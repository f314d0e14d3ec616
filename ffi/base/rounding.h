// Roundings that the hardware's conversions do not give.
#pragma once

#include "base/values.h"

namespace baracuda {

// The nearest value that the integer type T holds, ties to even. NaN gives 0.
// Floats come from pools of narrow integers, whose results are below 2^22.
template <typename T, typename V>
BARACUDA_INLINE V saturated(V value) {
  if constexpr (sizeof(T) == 8) return value;
  const V low = constant<V>(lowest<T>()), high = constant<V>(highest<T>());
  value = select(value < low, low, select(value > high, high, value));
  if constexpr (kIsInteger<Lane<V>>) {
    return value;
  } else {
    const V shift = constant<V>(kSame<Lane<V>, float> ? 0x1.8p23 : 0x1.8p52);
    return select(value == value, (value + shift) - shift, V{});
  }
}

// A float that rounds to a half type as `value` itself would: an inexact one is made odd, so that
// it cannot pass for a tie.
BARACUDA_INLINE float rounded_to_odd(double value) {
  float near = value;
  if (near == value || value != value) return near;
  u32 bits;
  BARACUDA_MATH(memcpy)(&bits, &near, 4);
  bits = (bits - (magnitude<double>(near) > magnitude(value))) | 1;
  BARACUDA_MATH(memcpy)(&near, &bits, 4);
  return near;
}

// Ties go to even, and a divisor of 0 gives 0. It is exact where the divisor is a whole number.
BARACUDA_INLINE i64 rounded_quotient(i64 sum, double divisor) {
  constexpr double kHuge = 0x1p62;
  if (divisor == 0) return 0;
  if (divisor == 1) return sum;
  if (magnitude(divisor) > kHuge || divisor != i64(divisor)) {
    return BARACUDA_MATH(rint)(greatest(-kHuge, least(sum / divisor, kHuge)));
  }
  const u64 top = sum < 0 ? -sum : sum, bottom = magnitude(divisor);
  const u64 quotient = top / bottom;
  const i64 rounded = quotient + (2 * (top % bottom) + quotient % 2 > bottom);
  return (sum < 0) == (divisor < 0) ? rounded : -rounded;
}

// What an average divides its accumulator A by.
template <typename A>
using DivisorOf = If<kIsInteger<A>, double, A>;

template <typename V, typename Divisor>
BARACUDA_INLINE V quotient(V sum, Divisor divisor) {
  if constexpr (!kIsInteger<Lane<V>>) {
    return sum / divisor;
  } else if constexpr (kIsVector<V>) {
    for (u32 i = 0; i < sizeof sum / sizeof sum[0]; ++i) sum[i] = quotient(sum[i], divisor[i]);
    return sum;
  } else {
    return rounded_quotient(sum, divisor);
  }
}

}  // namespace baracuda
