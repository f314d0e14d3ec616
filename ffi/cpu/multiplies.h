// The multiplications that vector extensions cannot ask for.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "common/steps.h"
#include "cpu/simd.h"

#if defined(__AVX512F__)
#define BARACUDA_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define BARACUDA_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define BARACUDA_X86(name) _mm_##name
#endif

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Keeps GCC from loading a vector again for each instruction that uses it.
template <typename V>
BARACUDA_INLINE V in_register(V vector) {
#ifdef BARACUDA_X86
  asm("" : "+v"(vector));
#endif
  return vector;
}

// Of the signed words in the low halves of the lanes.
BARACUDA_INLINE Vector<i64> word_product(Vector<i64> a, Vector<i64> b) {
#if defined(__AVX512F__)
  return _mm512_maskz_mul_epi32(0xff, a, b);  // GCC 12 warns about its own unmasked one
#elif defined(__AVX2__)
  return _mm256_mul_epi32(a, b);
#else
  return signed_word(a) * signed_word(b);
#endif
}

// The high word of each lane's signed product.
BARACUDA_INLINE Vector<i32> high_product(Vector<u32> a, Vector<u32> b) {
  using Pairs = Vector<u64>;
  const auto product = [=](int bits) {
    return Pairs(word_product(Vector<i64>(Pairs(a) >> bits), Vector<i64>(Pairs(b) >> bits)));
  };
  const auto is_odd_lane = Vector<i32>(splat(~0ULL << 32)) != 0;
  return select(is_odd_lane, Vector<i32>(product(32)), Vector<i32>(product(0) >> 32));
}

// add_products(sum, a, b) adds to each lane the dot product of the kGroup<A> elements in that lane
// of a and of b. Integers are an unsigned and a signed byte, each widened to 16 bits without VNNI.
// No part of a sum saturates.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

template <typename A>
inline constexpr int kGroup = kIsInteger<A> ? 4 : 1;

BARACUDA_INLINE Vector<u32> add_products(Vector<u32> sum, Vector<u32> a, Vector<u32> b) {
  // With the intrinsic, GCC copies every sum to another register and back.
#ifdef __AVX512VNNI__
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
  return sum;
}

#else

template <typename A>
inline constexpr int kGroup = kIsInteger<A> ? 2 : 1;

BARACUDA_INLINE Vector<u32> add_products(Vector<u32> sum, Vector<u32> a, Vector<u32> b) {
#ifdef BARACUDA_X86
  return sum + Vector<u32>(BARACUDA_X86(madd_epi16)(Vector<i64>(a), Vector<i64>(b)));
#else
  const auto high = [](Vector<u32> pairs) { return Vector<i32>(pairs) >> 16; };
  return sum + Vector<u32>(high(a) * high(b) + high(a << 16) * high(b << 16));
#endif
}

#endif

template <typename V>
BARACUDA_INLINE V add_products(V sum, V a, V b) {
#ifdef __AVX2__
  if constexpr (kSame<Lane<V>, float>) {
    return BARACUDA_X86(fmadd_ps)(a, b, sum);
  } else {
    return BARACUDA_X86(fmadd_pd)(a, b, sum);
  }
#else
  return sum + a * b;
#endif
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
