// Moves elements between a reduction's arrays and words of its accumulator A.
#pragma once

#include "cpu/simd/conversions.h"
#include "cpu/simd/transpose.h"
#include "ops/reduce/cpu/loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Calls body(T{}) for any type that reductions take.
template <typename Body>
BARACUDA_INLINE void with_any_element(ElementType type, Body body) {
  if (can_pool(type)) return with_element(type, body);
  with_bits(byte_width(type), body);
}

// Returns body(A{}).
template <typename Body>
BARACUDA_INLINE auto with_accumulator(ElementType type, Body body) {
  if (type == ElementType::kF32) return body(float{});
  if (type == ElementType::kF64) return body(double{});
  if (type == ElementType::kI32) return body(i32{});
  if (type == ElementType::kI64) return body(i64{});
  if (type == ElementType::kU32) return body(u32{});
  return body(u64{});
}

// Whether a handler gives that accumulator to that reducer.
template <typename A, typename Reducer>
constexpr bool is_used() {
  if (Reducer::kStats > 0 || kSame<Reducer, PlainSum> || kSame<Reducer, PlainMean> ||
      kSame<Reducer, Mean> || std::is_base_of_v<SkippingReducer, Reducer>) {
    return !kIsInteger<A>;
  }
  const bool orders =
      Reducer::kFindsPosition || kSame<Reducer, Extreme<false>> || kSame<Reducer, Extreme<true>>;
  return orders || kSame<A, u32> || kSame<A, u64>;
}

template <typename A, typename T, bool kTestsNonzero>
void widen(const void* from, i64 count, void* to) {
  const T* __restrict const elements = static_cast<const T*>(from);
  A* __restrict const words = static_cast<A*>(to);
  if constexpr (kIsHalf<T> && kTestsNonzero) {
    for (i64 i = 0; i < count; ++i) words[i] = (elements[i].bits & 0x7fff) != 0;
  } else if constexpr (kIsHalf<T>) {
    for (i64 i = 0; i < count; i += kLanes<A>) {
      store(words + i, load_widened<A>(elements + i, elements + count));
    }
  } else {
    for (i64 i = 0; i < count; ++i) words[i] = kTestsNonzero ? A(elements[i] != 0) : A(elements[i]);
  }
}

template <typename A>
auto widening_of(ElementType type, bool tests_nonzero) {
  decltype(ReduceLoops::widen_x) chosen = nullptr;
  with_any_element(type, [&](auto element) {
    using T = decltype(element);
    if constexpr (kIsInteger<T> || !kIsInteger<A>) chosen = widen<A, T, false>;
    if constexpr (kSame<A, u32> || kSame<A, u64>) {
      if (tests_nonzero) chosen = widen<A, T, true>;
    }
  });
  return chosen;
}

// Words that go to an integer are integers, whatever A is. They wrap.
template <typename A>
void narrow(ElementType type, const void* from, i64 count, void* to) {
  if (is_float(type)) return write_narrowed(type, to, 0, count, static_cast<const A*>(from));
  with_bits(byte_width(type), [=](auto bits) {
    using Word = If<sizeof(A) == 4, u32, u64>;
    using T = decltype(bits);
    if constexpr (sizeof(T) > sizeof(Word)) {
      for (i64 i = 0; i < count; ++i)
        static_cast<T*>(to)[i] = load<Word>(static_cast<const A*>(from) + i);
    } else {
      write_elements(static_cast<T*>(to), count, [from](i64 i) {
        return truncated<T>(load<Vector<Word>>(static_cast<const A*>(from) + i));
      });
    }
  });
}

template <typename A>
void repeat(const void* from, i64 run, i64 skipped, i64 count, void* to) {
  const A* word = static_cast<const A*>(from);
  A* const words = static_cast<A*>(to);
  for (i64 begin = 0, end = run - skipped; begin < count; begin = end, end += run, ++word) {
    fill(words + begin, least(end, count) - begin, *word);
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
