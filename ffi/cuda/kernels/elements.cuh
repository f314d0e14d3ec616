// Conversions and packed arithmetic, in PTX so that NVRTC needs no CUDA headers.
#pragma once

#include "common/combiners.h"
#include "common/rounding.h"

namespace baracuda {

// Two halves in one register, the first in the low bits.
template <typename T>
struct Pair {
  u32 bits;
};
struct PairMask {
  u32 bits;
};

template <typename T>
inline constexpr bool kComparesPairs =
    (kSame<T, Float16> && __CUDA_ARCH__ >= 800) || (kSame<T, BFloat16> && __CUDA_ARCH__ >= 900);

template <typename T>
BARACUDA_INLINE PairMask exceeds(Pair<T> a, Pair<T> b) {
  u32 above, ordered;
  if constexpr (kSame<T, Float16>) {
    asm("set.gtu.u32.f16x2 %0, %1, %2;" : "=r"(above) : "r"(a.bits), "r"(b.bits));
    asm("set.eq.u32.f16x2 %0, %1, %1;" : "=r"(ordered) : "r"(b.bits));
  } else {
    asm("set.gtu.u32.bf16x2 %0, %1, %2;" : "=r"(above) : "r"(a.bits), "r"(b.bits));
    asm("set.eq.u32.bf16x2 %0, %1, %1;" : "=r"(ordered) : "r"(b.bits));
  }
  return {above & ordered};
}

BARACUDA_INLINE u32 select(PairMask mask, u32 if_true, u32 if_false) {
  return (if_true & mask.bits) | (if_false & ~mask.bits);
}

template <typename T>
BARACUDA_INLINE Pair<T> larger(Pair<T> a, Pair<T> b) {
  if constexpr (kSame<T, Float16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  }
  return a;
}

template <typename T>
BARACUDA_INLINE Pair<T> negated(Pair<T> pair) {
  return {pair.bits ^ 0x80008000};
}

template <typename T>
BARACUDA_INLINE Pair<T> magnitude(Pair<T> pair) {
  return {pair.bits & 0x7fff7fff};
}

#if __CUDA_ARCH__ >= 800
template <>
BARACUDA_INLINE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// For a normal float or 0. The last bit may be off.
BARACUDA_INLINE float approximate_root(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <typename A, typename T>
BARACUDA_INLINE A widened(T element) {
  if constexpr (kSame<T, Float16>) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element.bits));
    return value;
  } else if constexpr (kSame<T, BFloat16>) {
    return __uint_as_float(u32(element.bits) << 16);
  } else {
    return element;
  }
}

// Both round once, to nearest, ties to even. Integers saturate.
template <typename T, typename A>
BARACUDA_INLINE T narrowed(A value) {
  T element;
  if constexpr (kIsInteger<T>) {
    element = saturated<T>(value);
  } else if constexpr (kIsHalf<T> && !kSame<A, float>) {
    element = narrowed<T>(rounded_to_odd(value));
  } else if constexpr (kSame<T, Float16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element.bits) : "f"(value));
  } else if constexpr (kSame<T, BFloat16> && __CUDA_ARCH__ >= 800) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(element.bits) : "f"(value));
  } else if constexpr (kSame<T, BFloat16>) {
    const u32 bits = __float_as_uint(value);
    element.bits = value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
  } else {
    element = value;
  }
  return element;
}

template <typename T, typename A>
BARACUDA_INLINE Pair<T> narrowed(A first, A second) {
  Pair<T> pair;
  if constexpr (__CUDA_ARCH__ < 800 || !kSame<A, float>) {
    pair.bits = narrowed<T>(first).bits | u32(narrowed<T>(second).bits) << 16;
  } else if constexpr (kSame<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair.bits) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair.bits) : "f"(second), "f"(first));
  }
  return pair;
}

}  // namespace baracuda
