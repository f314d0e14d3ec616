// The vector types of the instruction set being compiled, and the operations that need intrinsics.
// Each operation has a portable form, here or in conversions.h, that gives the same bits. Only
// `add_products` differs, because it may fuse.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "base/combiners.h"
#include "base/floats.h"

#if defined(__AVX512F__)
#define BARACUDA_VECTOR_BYTES 64
#define BARACUDA_X86(name) _mm512_##name
// GCC 12 warns about its own unmasked intrinsics.
#define BARACUDA_WORDS(name, ...) _mm512_maskz_##name(0xffff, __VA_ARGS__)
#elif defined(__AVX2__)
#define BARACUDA_VECTOR_BYTES 32
#define BARACUDA_X86(name) _mm256_##name
#define BARACUDA_WORDS(name, ...) _mm256_##name(__VA_ARGS__)
#elif defined(__SSE2__)
#define BARACUDA_VECTOR_BYTES 16
#define BARACUDA_X86(name) _mm_##name
#define BARACUDA_WORDS(name, ...) _mm_##name(__VA_ARGS__)
#else
#define BARACUDA_VECTOR_BYTES 16
#endif

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

inline constexpr int kVectorBytes = BARACUDA_VECTOR_BYTES;

template <typename T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};

template <typename T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <typename T, int N = kLanes<T>>
using Vector = typename VectorOf<T, N>::Type;

using Floats = Vector<float>;
using Words = Vector<u32>;
using Halves = Vector<u16, kLanes<float>>;

BARACUDA_INLINE Words zero_extended(Halves halves) {
#ifdef __AVX2__
  return Words(BARACUDA_WORDS(cvtepu16_epi32, Vector<i64, kLanes<i64> / 2>(halves)));
#elif defined(__SSE2__)
  return Words(_mm_unpacklo_epi16(__m128i{i64(halves)}, __m128i{}));
#else
  return __builtin_convertvector(halves, Words);
#endif
}

BARACUDA_INLINE Words zero_extended(Vector<u8, kLanes<u32>> bytes) {
#if defined(__AVX512F__)
  return Words(BARACUDA_WORDS(cvtepu8_epi32, __m128i(bytes)));
#elif defined(__AVX2__)
  return Words(_mm256_cvtepu8_epi32(__m128i{i64(bytes)}));
#else
  return zero_extended(__builtin_convertvector(bytes, Halves));
#endif
}

BARACUDA_INLINE Vector<i16> sign_extended(Vector<i8, kLanes<i16>> bytes) {
#ifdef __AVX2__
  return Vector<i16>(BARACUDA_X86(cvtepi8_epi16)(Vector<i64, kLanes<i64> / 2>(bytes)));
#else
  return __builtin_convertvector(bytes, Vector<i16>);
#endif
}

BARACUDA_INLINE Vector<i16> zero_extended(Vector<u8, kLanes<i16>> bytes) {
#ifdef __AVX2__
  return Vector<i16>(BARACUDA_X86(cvtepu8_epi16)(Vector<i64, kLanes<i64> / 2>(bytes)));
#else
  return __builtin_convertvector(bytes, Vector<i16>);
#endif
}

BARACUDA_INLINE Halves high_halves(Words words) {
#if defined(__AVX512F__)
  return Halves(BARACUDA_WORDS(cvtepi32_epi16, __m512i(words >> 16)));
#elif defined(__AVX2__)
  const __m256i low = __m256i(words >> 16);
  return Halves(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
#elif defined(__SSE2__)
  return Halves(_mm_packs_epi32(_mm_srai_epi32(__m128i(words), 16), __m128i{})[0]);
#else
  return __builtin_convertvector(words >> 16, Halves);
#endif
}

// Those of `first` and then those of `second`.
BARACUDA_INLINE Vector<u16> high_halves(Words first, Words second) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i packed = _mm256_packus_epi32(__m256i(first >> 16), __m256i(second >> 16));
  return Vector<u16>(_mm256_permute4x64_epi64(packed, 0xd8));
#elif defined(__SSE2__) && !defined(__AVX512F__)
  const auto high = [](Words words) { return _mm_srai_epi32(__m128i(words), 16); };
  return Vector<u16>(_mm_packs_epi32(high(first), high(second)));
#else
  const struct {
    Halves first, second;
  } both{high_halves(first), high_halves(second)};
  return bit_cast<Vector<u16>>(both);
#endif
}

BARACUDA_INLINE Vector<u8, kLanes<u32>> low_bytes(Words words) {
  using Bytes = Vector<u8, kLanes<u32>>;
#if defined(__AVX512F__)
  return Bytes(BARACUDA_WORDS(cvtepi32_epi8, __m512i(words)));
#elif defined(__AVX2__)
  return Bytes(_mm_packus_epi16(__m128i(high_halves(words << 24 >> 8)), __m128i{})[0]);
#else
  return __builtin_convertvector(high_halves(words << 16), Bytes);
#endif
}

// A *part* is 128 bits of a vector. Most shuffles are faster within a part than across parts.
inline constexpr int kPartBytes = 16;

// Part i comes from address_of(i).
template <typename AddressOf>
BARACUDA_INLINE Floats load_parts(AddressOf address_of) {
  const auto part = [=](int i) __attribute__((always_inline)) {
    Vector<float, 4> floats;
    __builtin_memcpy(&floats, address_of(i), kPartBytes);
    return floats;
  };
#if defined(__AVX512F__)
  Floats parts = _mm512_mask_broadcast_f32x4(_mm512_castps128_ps512(part(0)), 0xf0, part(1));
  parts = _mm512_mask_broadcast_f32x4(parts, 0xf00, part(2));
  return _mm512_mask_broadcast_f32x4(parts, 0xf000, part(3));
#elif defined(__AVX2__)
  return _mm256_set_m128(part(1), part(0));
#else
  return part(0);
#endif
}

#ifdef __F16C__
#define BARACUDA_CONVERTS_FLOAT16

BARACUDA_INLINE Floats from_float16(Halves halves) {
  return BARACUDA_WORDS(cvtph_ps, (Vector<i64, kLanes<i64> / 2>(halves)));
}

BARACUDA_INLINE Halves to_float16(Floats values) {
  return Halves(BARACUDA_WORDS(cvtps_ph, values, _MM_FROUND_TO_NEAREST_INT));
}
#endif

// `a` if it is greater, and `b` if they tie or either is NaN.
template <typename V>
BARACUDA_INLINE V greater_or_second(V a, V b) {
#ifdef BARACUDA_X86
  if constexpr (kSame<V, Floats>) return BARACUDA_WORDS(max_ps, a, b);
#endif
  return a > b ? a : b;
}

BARACUDA_INLINE Floats lesser_or_second(Floats a, Floats b) {
#ifdef BARACUDA_X86
  return BARACUDA_WORDS(min_ps, a, b);
#else
  return a < b ? a : b;
#endif
}

// All ones in the lanes where either is NaN.
BARACUDA_INLINE Words is_unordered(Floats a, Floats b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return Words(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
#else
  return Words((a != a) | (b != b));
#endif
}

// Gives NaN in the lanes where any of `tested` has one.
template <int kCount>
BARACUDA_INLINE Floats with_nans_of(Floats values, const Floats (&tested)[kCount]) {
#if defined(__AVX512F__)
  __mmask16 ordered = 0xffff;
  BARACUDA_UNROLL
  for (int i = 0; i < kCount; i += 2)
    ordered = _mm512_mask_cmp_ps_mask(ordered, tested[i], tested[(i + 1) % kCount], _CMP_ORD_Q);
  return _mm512_mask_mov_ps(Floats(~Words{}), ordered, values);
#elif defined(__AVX2__)
  BARACUDA_UNROLL
  for (int i = 0; i < kCount; i += 2)
    values = _mm256_or_ps(values, _mm256_cmp_ps(tested[i], tested[(i + 1) % kCount], _CMP_UNORD_Q));
  return values;
#else
  for (const Floats each : tested) values = Floats(Words(values) | Words(each != each));
  return values;
#endif
}

// Whether the top bit of any word is set, as it is where a comparison held.
template <typename Mask>
BARACUDA_INLINE bool any(Mask mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(mask));
#elif defined(BARACUDA_X86)
  return BARACUDA_X86(movemask_ps)(Floats(mask));
#else
  return ((Vector<u64>(mask)[0] | Vector<u64>(mask)[1]) & 0x8000000080000000) != 0;
#endif
}

// Keeps GCC from loading a vector again for each instruction that uses it.
template <typename V>
BARACUDA_INLINE V in_register(V vector) {
#ifdef BARACUDA_X86
  asm("" : "+v"(vector));
#endif
  return vector;
}

// The 64-bit products of the signed words in the low halves of the lanes.
BARACUDA_INLINE Vector<i64> word_product(Vector<i64> a, Vector<i64> b) {
#if defined(__AVX512F__)
  return _mm512_maskz_mul_epi32(0xff, a, b);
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
  const auto is_odd_lane = Vector<i32>(Pairs{} + (~0ULL << 32)) != 0;
  return select(is_odd_lane, Vector<i32>(product(32)), Vector<i32>(product(0) >> 32));
}

// It rounds once, which is slow without an instruction for it.
BARACUDA_INLINE Floats fused_multiply_add(Floats a, Floats b, Floats c) {
#ifdef __AVX2__
  return BARACUDA_X86(fmadd_ps)(a, b, c);
#else
  for (int i = 0; i < kLanes<float>; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
#endif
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

#elif defined(BARACUDA_SMALL_WEIGHTS)

// With signed bytes from -64 to 64, a pair of products fits in 16 bits.
template <typename A>
inline constexpr int kGroup = kIsInteger<A> ? 4 : 1;

BARACUDA_INLINE Vector<u32> add_products(Vector<u32> sum, Vector<u32> a, Vector<u32> b) {
  static constexpr Vector<u32> kOnes = Vector<u32>{} + 0x00010001;  // no register is free for it
  Vector<u32> products;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sum), "=&x"(products)
      : "x"(a), "x"(b), "m"(kOnes));
  return sum;
}

#else

template <typename A>
inline constexpr int kGroup = kIsInteger<A> ? 2 : 1;

BARACUDA_INLINE Vector<u32> add_products(Vector<u32> sum, Vector<u32> a, Vector<u32> b) {
#if defined(__AVX2__)
  Vector<u32> products;  // with intrinsics, GCC makes all products first and spills the sums
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "vm"(b));
  return sum;
#elif defined(BARACUDA_X86)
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

// Faster than the general forms, which a compiler cannot tell are maxima.
namespace baracuda {

using Floats = cpu::BARACUDA_INSTRUCTION_SET::Floats;

template <>
BARACUDA_INLINE Floats maximum(Floats a, Floats b) {
  return cpu::BARACUDA_INSTRUCTION_SET::greater_or_second(b, a);
}

template <>
BARACUDA_INLINE Floats minimum(Floats a, Floats b) {
  return cpu::BARACUDA_INSTRUCTION_SET::lesser_or_second(b, a);
}

template <>
BARACUDA_INLINE Floats larger(Floats a, Floats b) {
#ifdef __AVX512F__
  return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#else
  return a == a ? maximum(b, a) : a;
#endif
}

}  // namespace baracuda
