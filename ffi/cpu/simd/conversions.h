// Conversions between element types and accumulators.
#pragma once

#include "base/element_type.h"
#include "base/rounding.h"
#include "cpu/simd/simd.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// XLA's threads flush subnormal floats to zero, so converting a half must not go through one.
template <typename T>
BARACUDA_INLINE Floats from_halves(Halves halves) {
  const Words bits = zero_extended(halves);
  if constexpr (kSame<T, BFloat16>) return Floats(bits << 16);
#ifdef BARACUDA_CONVERTS_FLOAT16
  return from_float16(halves);
#else
  const Words magnitude = bits & 0x7fff;
  const Words normal = (magnitude << 13) + ((127 - 15) << 23);
  const Words subnormal = Words(Floats(magnitude | 0x3f000000) - 0.5f);
  const Words finite = magnitude < 0x400 ? subnormal : normal;
  return Floats((magnitude >= 0x7c00 ? normal | 0x7f800000 : finite) | (bits & 0x8000) << 16);
#endif
}

inline constexpr u32 kQuietNan = 0x7fc00000;

// The high half of each word is the nearest bfloat16, unless the value is NaN.
BARACUDA_INLINE Words rounded_to_bfloat16(Floats values) {
  return Words(values) + 0x7fff + (Words(values) >> 16 & 1);
}

// Rounds to nearest, ties to even.
template <typename T>
BARACUDA_INLINE Halves to_halves(Floats values) {
  if constexpr (kSame<T, BFloat16>) {
    return high_halves(values == values ? rounded_to_bfloat16(values) : splat(kQuietNan));
  } else {
#ifdef BARACUDA_CONVERTS_FLOAT16
    return to_float16(values == values ? values : Floats(splat(kQuietNan)));
#else
    const Words bits = Words(values) & 0x7fffffff;
    const Words normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    // Floats next to 0.5 are as far apart as f16 subnormals, so the addition rounds.
    const Words subnormal = Words(Floats(bits) + 0.5f) - 0x3f000000;
    const Words finite = Floats(bits) < 0x1p-14f ? subnormal : normal;
    const Words magnitude = Floats(bits) < 0x1p16f ? finite : splat(0x7c00u);
    const Words number = magnitude << 16 | (Words(values) & 0x80000000);
    return high_halves(values == values ? number : splat(0x7e000000u));
#endif
  }
}

template <typename A, typename T>
BARACUDA_INLINE Vector<A> load_widened(const T* from) {
  if constexpr (sizeof(A) == 4 && sizeof(T) < 4 && kIsInteger<T>) {
    constexpr i32 kSign = kSame<T, u8> || kSame<T, u16> ? 0 : 1 << (8 * sizeof(T) - 1);
    const Words bits = zero_extended(load<Vector<If<sizeof(T) == 1, u8, u16>, kLanes<A>>>(from));
    return __builtin_convertvector(Vector<i32>(bits ^ kSign) - kSign, Vector<A>);
  } else if constexpr (!kIsHalf<T>) {
    return __builtin_convertvector(load<Vector<T, kLanes<A>>>(from), Vector<A>);
  } else if constexpr (kSame<A, float>) {
    return from_halves<T>(load<Halves>(from));
  } else {
    Halves halves{};
    std::memcpy(&halves, from, kLanes<A> * sizeof(T));
    const Floats floats = from_halves<T>(halves);
    return __builtin_convertvector(load<Vector<float, kLanes<A>>>(&floats), Vector<A>);
  }
}

template <typename A, typename T>
__attribute__((noinline, cold)) Vector<A> load_last(const T* from, i64 count) {
  T lanes[kLanes<A>] = {};
  std::memcpy(lanes, from, count * sizeof(T));
  return load_widened<A>(lanes);
}

// Loads a whole vector, with arbitrary values in the lanes at or past `end`.
template <typename A, typename T>
BARACUDA_INLINE Vector<A> load_widened(const T* from, const T* end) {
  if (__builtin_expect(end - from >= kLanes<A>, 1)) return load_widened<A>(from);
  return load_last<A>(from, end - from);
}

// The low bits of each integer.
template <typename T, typename V>
BARACUDA_INLINE auto truncated(V integers) {
  using Result = Vector<T, kLanesOf<V>>;
  constexpr bool kOfWords = sizeof(V) == sizeof(Words) && sizeof integers[0] == 4;
  if constexpr (kOfWords && sizeof(T) == 1) {
    return Result(low_bytes(Words(integers)));
  } else if constexpr (kOfWords && sizeof(T) == 2) {
    return Result(high_halves(Words(integers) << 16));
  } else {
    return __builtin_convertvector(integers, Result);
  }
}

// Rounds once. Integers saturate.
template <typename T, typename V>
BARACUDA_INLINE auto narrowed(V values) {
  constexpr int kCount = kLanes<Lane<V>>;
  if constexpr (kIsInteger<T> && sizeof(T) < 8) {
    const auto words = __builtin_convertvector(saturated<T>(values), Vector<i32, kCount>);
    return truncated<T>(words);
  } else if constexpr (!kIsHalf<T>) {
    return __builtin_convertvector(values, Vector<T, kCount>);
  } else if constexpr (kSame<V, Floats>) {
    return to_halves<T>(values);
  } else {
    Floats floats{};
    for (int i = 0; i < kCount; ++i) floats[i] = rounded_to_odd(values[i]);
    const Halves halves = to_halves<T>(floats);
    return load<Vector<u16, kCount>>(&halves);
  }
}

// Calls body(T{}) for a type that pools take.
template <typename Body>
BARACUDA_INLINE void with_element(ElementType type, Body body) {
  if (type == ElementType::kF32) return body(float{});
  if (type == ElementType::kBF16) return body(BFloat16{});
  if (type == ElementType::kF16) return body(Float16{});
  if (type == ElementType::kF64) return body(double{});
  if (type == ElementType::kI8) return body(i8{});
  if (type == ElementType::kU8) return body(u8{});
  if (type == ElementType::kI16) return body(i16{});
  if (type == ElementType::kU16) return body(u16{});
  if (type == ElementType::kI64) return body(i64{});
  body(i32{});
}

// Reads `count` floats from position `at` of an array of `length`. It may write a vector too many.
template <typename A>
void read_widened(ElementType type, const void* array, i64 length, i64 at, i64 count, A* to) {
  with_element(type, [=](auto element) {
    using T = decltype(element);
    if constexpr (!kIsInteger<T> && sizeof(T) <= sizeof(A)) {
      const T* const from = static_cast<const T*>(array);
      for (i64 i = 0; i < count; i += kLanes<A>) {
        store(to + i, load_widened<A>(from + at + i, from + length));
      }
    }
  });
}

// Writes exactly `count` elements at position `at`.
template <typename A>
void write_narrowed(ElementType type, void* array, i64 at, i64 count, const A* from) {
  with_element(type, [=](auto element) {
    using T = decltype(element);
    T* const to = static_cast<T*>(array) + at;
    if constexpr (sizeof(T) > sizeof(A)) {
      for (i64 i = 0; i < count; ++i) to[i] = from[i];
    } else {
      write_elements(to, count, [from](i64 i) { return narrowed<T>(load_at(from + i)); });
    }
  });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
