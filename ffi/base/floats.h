// The parts of a float, and the exponential and logarithm that a CPU builds from them.
// V is a scalar or a CPU vector.
#pragma once

#include "base/values.h"

namespace baracuda {

// By value, because NVRTC copies from a reference into device memory one byte at a time.
template <typename To, typename From>
BARACUDA_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  BARACUDA_MATH(memcpy)(&to, &from, sizeof to);
  return to;
}

// Signed integers as wide as the lanes of V.
template <typename V>
using IntegersLike = If<kIsVector<V>, decltype(V{} == 1), If<sizeof(V) == 4, i32, i64>>;

template <typename V>
struct FloatFormat {
  using Bits = IntegersLike<V>;
  static constexpr bool kSingle = kSame<Lane<V>, float>;
  static constexpr int kFractionBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  static constexpr Lane<Bits> kOne = Lane<Bits>(kBias) << kFractionBits;
  static constexpr Lane<Bits> kExponentMask = Lane<Bits>(2 * kBias + 1) << kFractionBits;
  static constexpr double kSmallestNormal = kSingle ? 0x1p-126 : 0x1p-1022;
  static constexpr double kLargest = kSingle ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
  static constexpr double kHuge = kSingle ? 0x1p64 : 0x1p512;  // about the root of the largest
  // A sum with this is a whole number, which stands in its low bits.
  static constexpr double kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;
};

// One instruction. If `b` is NaN it gives `a`, and if `a` is NaN it may give either.
template <typename V>
BARACUDA_INLINE V maximum(V a, V b) {
#ifdef __CUDACC__
  return fmax(a, b);
#else
  return select(a < b, b, a);
#endif
}

template <typename V>
BARACUDA_INLINE V minimum(V a, V b) {
  return -maximum(-a, -b);
}

// A GPU rounds once. A CPU rounds twice, because not all of its instruction sets can do otherwise.
template <typename V>
BARACUDA_INLINE V multiply_add(V a, V b, V c) {
#ifdef __CUDACC__
  return fma(a, b, c);
#else
  return a * b + c;
#endif
}

// Markstein's correction rounds as a division does. An infinite sum leaves a NaN remainder.
template <typename V>
BARACUDA_INLINE V corrected_quotient(V sum, V divisor, V reciprocal) {
  const V estimate = sum * reciprocal, remainder = multiply_add(-estimate, divisor, sum);
  return multiply_add(maximum(constant<V>(-0x1p127), remainder), reciprocal, estimate);
}

// A GPU's own division of floats takes several times as long.
template <typename V>
BARACUDA_INLINE V divided_by_count(V sum, V count) {
#ifdef __CUDACC__
  if constexpr (kSame<V, float>) return corrected_quotient(sum, count, inverse(count));
#endif
  return sum / count;
}

template <typename V>
BARACUDA_INLINE auto is_finite(V x) {
  return magnitude(x) < constant<V>(infinity());
}

template <typename Mask, typename V>
BARACUDA_INLINE V one_if(Mask mask, V) {
  return select(mask, constant<V>(1), V{});
}

template <typename V>
BARACUDA_INLINE V nearest_whole(V x) {
  const V rounder = constant<V>(FloatFormat<V>::kRounder);
  return (x + rounder) - rounder;
}

// A normal x is mantissa_of(x) * 2^exponent_of(x), with a mantissa from 1 to 2 in magnitude.
template <typename V>
BARACUDA_INLINE V mantissa_of(V x) {
  using F = FloatFormat<V>;
  return bit_cast<V>((bit_cast<typename F::Bits>(x) & ~F::kExponentMask) | F::kOne);
}

template <typename V>
BARACUDA_INLINE V exponent_of(V x) {
  using F = FloatFormat<V>;
  const auto biased = (bit_cast<typename F::Bits>(x) & F::kExponentMask) >> F::kFractionBits;
  const auto rounder = bit_cast<typename F::Bits>(constant<V>(F::kRounder));
  return bit_cast<V>(biased | rounder) - constant<V>(F::kRounder + F::kBias);
}

// The largest power of two that is at most |x|.
template <typename V>
BARACUDA_INLINE V binade_of(V x) {
  using F = FloatFormat<V>;
  return bit_cast<V>(bit_cast<typename F::Bits>(x) & F::kExponentMask);
}

// Exact, for a power of two whose reciprocal is normal.
template <typename V>
BARACUDA_INLINE V inverse_of_binade(V binade) {
  using F = FloatFormat<V>;
  return bit_cast<V>(2 * F::kOne - bit_cast<typename F::Bits>(binade));
}

// For a whole n up to the bias in magnitude. The lowest gives 0.
template <typename V>
BARACUDA_INLINE V two_to_the(V n) {
  using F = FloatFormat<V>;
  const auto biased = bit_cast<typename F::Bits>(n + constant<V>(F::kRounder + F::kBias));
  return bit_cast<V>((biased & (2 * F::kBias + 1)) << F::kFractionBits);
}

// For a mantissa near 1, and any whole exponent.
template <typename V>
BARACUDA_INLINE V from_parts(V mantissa, V exponent) {
  const V limit = constant<V>(2 * FloatFormat<V>::kBias - 2);
  exponent = minimum(maximum(exponent, -limit), limit);
  const V half = nearest_whole(exponent * constant<V>(0.5));
  return mantissa * two_to_the(half) * two_to_the(exponent - half);
}

inline constexpr double kLog2OfE = 1.4426950408889634;

#ifdef __CUDACC__

BARACUDA_INLINE float exponential(float x) { return approximate_exp2(x * float(kLog2OfE)); }
BARACUDA_INLINE double exponential(double x) { return exp(x); }
BARACUDA_INLINE float logarithm_of_one_plus(float x) { return log1pf(x); }
BARACUDA_INLINE double logarithm_of_one_plus(double x) { return log1p(x); }

#else

inline constexpr double kLogOf2 = 0.6931471805599453;

// The coefficient of f^k in a polynomial for 2^f, from -1/2 to 1/2. A float's is a minimax fit.
template <bool kSingle>
BARACUDA_INLINE constexpr double coefficient(int k) {
  constexpr double kFit[] = {
      1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272};
  if (kSingle) return kFit[k];
  double taylor = 1;
  while (k > 0) taylor *= kLogOf2 / k--;
  return taylor;
}

// The terms from kFirst on, over f^kFirst. Taking two at a time halves the chain of dependencies.
template <int kFirst, typename V>
BARACUDA_INLINE V power_series(V f) {
  constexpr bool kSingle = FloatFormat<V>::kSingle;
  constexpr double kEven = coefficient<kSingle>(kFirst), kOdd = coefficient<kSingle>(kFirst + 1);
  const V pair = constant<V>(kEven) + constant<V>(kOdd) * f;
  if constexpr (kFirst + 2 == (kSingle ? 6 : 14)) {
    return pair;
  } else {
    return pair + (f * f) * power_series<kFirst + 2>(f);
  }
}

// For x at most 0, infinite or NaN.
template <typename V>
BARACUDA_INLINE V exponential(V x) {
  using F = FloatFormat<V>;
  const V floor = constant<V>(-F::kBias), rounder = constant<V>(F::kRounder + F::kBias);
  const V unbounded = x * constant<V>(kLog2OfE),
          exponent = select(unbounded < floor, floor, unbounded);
  const V biased = exponent + rounder;
  const V scale = bit_cast<V>(bit_cast<typename F::Bits>(biased) << F::kFractionBits);
  return select(x > V{}, x, power_series<0>(exponent - (biased - rounder)) * scale);
}

// For x that is 0, normal and positive, infinite or NaN. It sums the series of 2 artanh(z).
template <typename V>
BARACUDA_INLINE V logarithm(V x) {
  constexpr int kTerms = FloatFormat<V>::kSingle ? 5 : 11;
  const V one = constant<V>(1), high = one_if(mantissa_of(x) > constant<V>(1.4142), x);
  const V mantissa = mantissa_of(x) * (one - high * constant<V>(0.5)), n = exponent_of(x) + high;
  const V z = (mantissa - one) / (mantissa + one);
  V series{};
#pragma GCC unroll 11
  for (int k = kTerms - 1; k >= 0; --k) series = series * (z * z) + constant<V>(2.0 / (2 * k + 1));
  const V sum = n * constant<V>(kLogOf2) + series * z;
  return select(x == V{}, constant<V>(-infinity()), select(is_finite(x), sum, x));
}

// Adds back what rounding takes from 1 + x.
template <typename V>
BARACUDA_INLINE V logarithm_of_one_plus(V x) {
  const V one = constant<V>(1), sum = one + x, lost = (x - (sum - one)) * inverse(sum);
  return logarithm(sum) + select(lost == lost, lost, V{});
}

#endif

}  // namespace baracuda
