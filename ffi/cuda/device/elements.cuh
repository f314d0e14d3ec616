// Conversions of elements, and arithmetic on two halves at once.
#pragma once

#include "base/combiners.h"
#include "base/rounding.h"
#include "cuda/device/intrinsics.cuh"

namespace baracuda {

// Two halves in one register, the first in the low bits.
template <typename T>
struct Pair {
  u32 bits;
};
struct PairMask {
  u32 bits;
};

template <typename A, typename T>
BARACUDA_INLINE A widened(T element) {
  if constexpr (kSame<T, Float16>) {
    return cuda::to_float(element);
  } else if constexpr (kSame<T, BFloat16>) {
    return __uint_as_float(u32(element.bits) << 16);
  } else {
    return element;
  }
}

template <typename T>
inline constexpr bool kComparesPairs =
    (kSame<T, Float16> && __CUDA_ARCH__ >= 800) || (kSame<T, BFloat16> && __CUDA_ARCH__ >= 900);

template <typename T>
BARACUDA_INLINE PairMask exceeds(Pair<T> a, Pair<T> b) {
  return {cuda::halves_exceed<T>(a.bits, b.bits)};
}

BARACUDA_INLINE u32 select(PairMask mask, u32 if_true, u32 if_false) {
  return (if_true & mask.bits) | (if_false & ~mask.bits);
}

template <typename T>
BARACUDA_INLINE Pair<T> larger(Pair<T> a, Pair<T> b) {
  if constexpr (__CUDA_ARCH__ >= 800) {
    return {cuda::max_of_halves<T>(a.bits, b.bits)};
  } else {
    const auto of = [=](int shift) {
      const T x{u16(a.bits >> shift)}, y{u16(b.bits >> shift)};
      return u32(exceeds(widened<float>(y), widened<float>(x)) ? y.bits : x.bits) << shift;
    };
    return {of(0) | of(16)};
  }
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
  return cuda::max_of_floats(a, b);
}
#endif

// Both round once, to nearest, ties to even. Integers saturate.
template <typename T, typename A>
BARACUDA_INLINE T narrowed(A value) {
  T element;
  if constexpr (kIsInteger<T>) {
    element = saturated<T>(value);
  } else if constexpr (kIsHalf<T> && !kSame<A, float>) {
    element = narrowed<T>(rounded_to_odd(value));
  } else if constexpr (kSame<T, Float16> || (kSame<T, BFloat16> && __CUDA_ARCH__ >= 800)) {
    element = cuda::to_half<T>(value);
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
  } else {
    pair.bits = cuda::to_halves<T>(first, second);
  }
  return pair;
}

}  // namespace baracuda
