// Elementary functions of vectors of f32, for every argument, within the few ULPs that
// tests/fuse/test_functions.py states. They use no fused multiply-add and no approximate
// instruction, so every instruction set gives the same bits. Subnormals count as 0, as they do on
// XLA's threads. The polynomials are minimax fits.
#pragma once

#include "cpu/simd/simd.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET::functions {

inline constexpr float kRounder = FloatFormat<float>::kRounder;
// Their sum is log(2), and the first has so few bits that its multiples are exact.
inline constexpr float kLogOf2High = 0.693359375f, kLogOf2Low = kLogOf2 - kLogOf2High;
inline constexpr float kLargeExponent = 88.375f;  // a little less than 127.5 log(2)

// The constant term comes first.
template <typename... Rest>
BARACUDA_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return first + x * polynomial(x, rest...);
  }
}

// Both keep a NaN.
BARACUDA_INLINE Floats at_least(float low, Floats x) { return greater_or_second(splat(low), x); }
BARACUDA_INLINE Floats at_most(float high, Floats x) { return lesser_or_second(splat(high), x); }

BARACUDA_INLINE Floats with_sign_of(Floats sign, Floats size) {
  return Floats((Words(sign) & 0x80000000) | Words(magnitude(size)));
}

// The nearest whole number n, from -127 to 127, and its power of two, which is 0 for the lowest.
struct Whole {
  Floats n, power;

  BARACUDA_INLINE explicit Whole(Floats x) {
    const Floats biased = x + (kRounder + 127);
    n = biased - (kRounder + 127);
    power = Floats(Words(biased) << 23);
  }

  BARACUDA_INLINE Floats taken_from(Floats x) const { return x - n * kLogOf2High - n * kLogOf2Low; }
};

// For r up to log(2) / 2 in magnitude. Terms in pairs make a shorter chain of dependencies.
BARACUDA_INLINE Floats exp_near_zero(Floats r) {
  const Floats z = r * r;
  const Floats rest = (0.49999148f + 0.16667649f * r) + z * (0.041898157f + 0.00828962f * r);
  return 1 + (0.9999997f * r + z * rest);
}

// For x up to kLargeExponent.
BARACUDA_INLINE Floats bounded_exp(Floats x) {
  x = at_least(-88, x);
  const Whole whole(x * float(kLog2OfE));
  return exp_near_zero(whole.taken_from(x)) * whole.power;
}

// The last binade needs a power of two that f32 lacks. So those lanes work out half, and double it.
BARACUDA_INLINE Floats exp(Floats x) {
  x = at_most(89, at_least(-88, x));
  const Whole whole(x * float(kLog2OfE));
  const Words is_large = Words(x > kLargeExponent);
  const Floats part =
      exp_near_zero(whole.taken_from(x)) * Floats(Words(whole.power) + (is_large << 23));
  return part + Floats(Words(part) & is_large);
}

BARACUDA_INLINE Floats exp2(Floats x) {
  x = at_most(128, at_least(-127, x));
  const Floats extra = one_if(x > 127, x);
  const Whole whole(x - extra);
  return exp_near_zero((x - extra - whole.n) * float(kLogOf2)) * whole.power * (1 + extra);
}

// For x up to kLargeExponent.
BARACUDA_INLINE Floats bounded_expm1(Floats x) {
  x = at_least(-20, x);
  const Whole whole(x * float(kLog2OfE));
  const Floats r = whole.taken_from(x);
  const Floats rest =
      r * r * polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f);
  return (r + rest) * whole.power + (whole.power - 1);
}

BARACUDA_INLINE Floats expm1(Floats x) {
  const auto is_large = x > kLargeExponent;
  const Floats usual = with_sign_of(x, bounded_expm1(x));
  return __builtin_expect(any(is_large), 0) ? select(is_large, exp(x), usual) : usual;
}

// log(x) + small. With x = 2^n (1 + f) and s = f / (2 + f), log(1 + f) is 2 artanh(s).
BARACUDA_INLINE Floats log_plus(Floats x, Floats small) {
  constexpr u32 kRootOfHalf = 0x3f3504f3;
  const Words shifted = Words(x) - kRootOfHalf;
  const Floats n = __builtin_convertvector(Vector<i32>(shifted) >> 23, Floats);
  const Floats f = Floats((shifted & 0x7fffff) + kRootOfHalf) - 1, s = f / (2 + f), z = s * s;
  const Floats series = z * polynomial(z, 0.66666776f, 0.39977583f, 0.29870808f);
  const Floats sum = f - (s * (f - series) - (n * kLogOf2Low + small)) + n * kLogOf2High;
  const Floats of_small = select(x < 0, splat<float>(not_a_number()), splat<float>(-infinity()));
  return select(x < 0x1p-126f, of_small, select(x < float(infinity()), sum, x));
}

BARACUDA_INLINE Floats log(Floats x) { return log_plus(x, Floats{}); }

// Adds back what rounding takes from 1 + x.
BARACUDA_INLINE Floats log1p(Floats x) {
  const Floats sum = 1 + x;
  return select(sum == 1, x, log_plus(sum, (x - (sum - 1)) / sum));
}

BARACUDA_INLINE Floats logistic(Floats x) {
  const Floats small = bounded_exp(-magnitude(x));
  return select(x < 0, small, splat(1.0f)) / (1 + small);
}

BARACUDA_INLINE Floats tanh(Floats x) {
  const Floats below = bounded_expm1(-2 * magnitude(x));
  return with_sign_of(x, below / (2 + below));
}

BARACUDA_INLINE Floats erf(Floats x) {
  const Floats size = at_most(4, magnitude(x));
  const Floats small =
      size * polynomial(size * size, 1.1283792f, -0.37612626f, 0.11283579f, -0.026853347f,
                        0.005187162f, -0.0007997853f, 7.806903e-05f);
  const Floats log_of_rest = polynomial(size - 1, -1.8496056f, -2.6389627f, -0.8431736f,
                                        -0.041251972f, 0.009426999f, -0.0014565426f, 8.236324e-05f);
  return with_sign_of(x, select(size < 1, small, 1 - bounded_exp(log_of_rest)));
}

// exp(-x^2) times a smooth function. The square is kept in two parts, of which the first is exact.
BARACUDA_INLINE Floats erfc(Floats x) {
  const Floats size = at_most(9.375f, magnitude(x)), high = Floats(Words(size) & 0xfffff000);
  const Floats first = -high * high, second = (high - size) * (high + size);
  const Whole whole((first + second) * float(kLog2OfE));
  const Floats scale = 1 / (size + 2);
  const Floats smooth =
      polynomial((size - 2) * scale, 1.0215827f, -0.6871609f, 0.27947003f, -0.036435813f,
                 -0.021485593f, 0.0064387666f, 0.002982701f, -0.00075537915f, -0.0004632832f);
  const Floats tail =
      smooth * scale * exp_near_zero(whole.taken_from(first) + second) * whole.power;
  return select(x < 0, 2 - tail, select(x == 0, splat(1.0f), tail));
}

// sin(x + kQuarters * pi / 2). Multiples of pi / 2 are taken off in f64, or by the C library if
// they are too many for that.
template <u32 kQuarters>
BARACUDA_INLINE Floats shifted_sine(Floats x) {
  using Doubles = Vector<double, kLanes<float>>;
  const Floats biased = x * 0.63661977f + kRounder;
  const Doubles n = __builtin_convertvector(biased - kRounder, Doubles);
  const Floats r = __builtin_convertvector(
      __builtin_convertvector(x, Doubles) - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34, Floats);
  const Floats z = r * r;
  const Floats sine = r + r * z * polynomial(z, -0.16666655f, 0.008332191f, -0.00019518619f);
  const Floats cosine = polynomial(z, 1, -0.5f, 0.041666646f, -0.0013887301f, 2.4430661e-05f);
  const Words quarters = Words(biased) + kQuarters;
  Floats result = Floats(Words(select((quarters & 1) == 0, sine, cosine)) ^ (quarters & 2) << 30);
  if (kQuarters == 0) result = select(x == 0, x, result);
  const auto is_large = magnitude(x) > 0x1p15f;
  if (__builtin_expect(!any(is_large), 1)) return result;
  for (int i = 0; i < kLanes<float>; ++i) {
    if (is_large[i]) result[i] = kQuarters ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
  }
  return result;
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET::functions
