// Arithmetic on any value type V: a scalar, or a CPU vector of them.
#pragma once

#include "base/basics.h"

namespace baracuda {

template <typename V>
inline constexpr bool kIsVector = sizeof(V) > 8;

template <typename V>
BARACUDA_INLINE auto first_lane(V value) {
  if constexpr (kIsVector<V>) {
    return value[0];
  } else {
    return value;
  }
}

template <typename V>
using Lane = decltype(first_lane(V{}));

template <typename V>
BARACUDA_INLINE V constant(double value) {
  return Lane<V>(value) - V{};
}

template <typename Mask, typename V>
BARACUDA_INLINE V select(Mask mask, V if_true, V if_false) {
  return mask ? if_true : if_false;
}

template <typename Mask>
BARACUDA_INLINE bool holds_in_any_lane(Mask mask) {
  if constexpr (kIsVector<Mask>) {
    u64 words[sizeof mask / 8], found = 0;
    __builtin_memcpy(words, &mask, sizeof mask);
    for (const u64 word : words) found |= word;
    return found != 0;
  } else {
    return mask;
  }
}

#ifdef __CUDACC__
#define BARACUDA_MATH(function) function
BARACUDA_INLINE double infinity() { return __uint_as_float(0x7f800000); }
BARACUDA_INLINE double not_a_number() { return __uint_as_float(0x7fffffff); }
// cuda/device/intrinsics.cuh defines these.
BARACUDA_INLINE float approximate_inverse(float x);
BARACUDA_INLINE float approximate_root(float x);
BARACUDA_INLINE float approximate_exp2(float x);
#else
#define BARACUDA_MATH(function) __builtin_##function
BARACUDA_INLINE double infinity() { return __builtin_inf(); }
BARACUDA_INLINE double not_a_number() { return __builtin_nan(""); }
#endif

// Of the types that pools take. That of i64 is rounded up.
template <typename T>
BARACUDA_INLINE double highest() {
  if constexpr (kIsInteger<T>) {
    return double(~0ULL >> (64 - 8 * sizeof(T) + (T(-1) < 0)));
  } else {
    return infinity();
  }
}

template <typename T>
BARACUDA_INLINE double lowest() {
  return kSame<T, u8> || kSame<T, u16> ? 0 : -highest<T>() - 1;
}

// The low 32 bits as a signed number. W is i64 or a CPU vector of them.
template <typename W>
BARACUDA_INLINE W signed_word(W word) {
  if constexpr (kIsVector<W>) {
    return ((word & 0xffffffff) ^ 0x80000000) - 0x80000000;
  } else {
    return i32(word);
  }
}

template <typename V>
BARACUDA_INLINE V negated(V x) {
  return -x;
}

template <typename V>
BARACUDA_INLINE V magnitude(V x) {
  if constexpr (kIsVector<V>) {
    using Bits = decltype(x < V{});
    return V(Bits(x) & ~Bits(-V{}));
  } else if constexpr (kSame<V, float>) {
    return BARACUDA_MATH(fabsf)(x);
  } else {
    return BARACUDA_MATH(fabs)(x);
  }
}

template <typename V>
BARACUDA_INLINE V square_root(V x) {
  if constexpr (kIsVector<V>) {
    for (u32 i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = square_root(x[i]);
    return x;
  } else if constexpr (kSame<V, float>) {
    return BARACUDA_MATH(sqrtf)(x);
  } else {
    return BARACUDA_MATH(sqrt)(x);
  }
}

// For a float on a GPU, the last bit may be off, and subnormals count as 0, going in and out.
template <typename V>
BARACUDA_INLINE V inverse(V x) {
#ifdef __CUDACC__
  if constexpr (kSame<V, float>) return approximate_inverse(x);
#endif
  return constant<V>(1) / x;
}

// It is as exact as `inverse`.
template <typename V>
BARACUDA_INLINE V fast_root(V x) {
#ifdef __CUDACC__
  if constexpr (kSame<V, float>) return approximate_root(x);
#endif
  return square_root(x);
}

// An unrolled kernel would hold a hundred copies of it.
#ifdef __CUDACC__
#define BARACUDA_OUT_OF_LINE __noinline__
#else
#define BARACUDA_OUT_OF_LINE BARACUDA_INLINE
#endif

template <typename V>
BARACUDA_OUT_OF_LINE V power(V x, Lane<V> exponent) {
  if constexpr (kIsVector<V>) {
    for (u32 i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = power(x[i], exponent);
    return x;
  } else if constexpr (kSame<V, float>) {
    return BARACUDA_MATH(powf)(x, exponent);
  } else {
    return BARACUDA_MATH(pow)(x, exponent);
  }
}

}  // namespace baracuda
