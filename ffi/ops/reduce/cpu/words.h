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
  if (type == ElementType::kI16) return body(i16{});
  if (type == ElementType::kI64) return body(i64{});
  with_bits(byte_width(type), body);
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
    for (i64 i = 0; i < count; ++i) {
      static_cast<decltype(bits)*>(to)[i] = load<Word>(static_cast<const A*>(from) + i);
    }
  });
}

// Transposes 128 bits of columns, from as many rows as a vector has lanes. Halves are moved two to
// a word, and widened afterwards.
template <typename A, typename T, typename RowAt>
BARACUDA_INLINE void transpose_block(RowAt row_at, Table to) {
  constexpr int kSide = kPartBytes / sizeof(A);
  Vector<A> block[kSide];
  BARACUDA_UNROLL
  for (int i = 0; i < kSide; ++i) {
    block[i] = Vector<A>(load_parts([=](int part) { return row_at(part, i); }));
  }
  transpose_parts(block);
  BARACUDA_UNROLL
  for (int i = 0; i < kSide; ++i) {
    if constexpr (kSame<T, BFloat16>) {
      store(to[2 * i], block[i] << 16);
      store(to[2 * i + 1], block[i] & 0xffff0000);
    } else if constexpr (kSame<T, Float16>) {
      store(to[2 * i], from_halves<T>(truncated<u16>(block[i])));
      store(to[2 * i + 1], from_halves<T>(high_halves(block[i])));
    } else {
      store(to[i], block[i]);
    }
  }
}

template <typename A, typename T>
__attribute__((flatten)) void transpose(Table from, i64 rows, i64 length, Table to,
                                        ReadAhead& ahead) {
  constexpr int kSide = kPartBytes / sizeof(A), kColumns = kPartBytes / sizeof(T);
  for (i64 row = 0; row < rows; row += kLanes<A>) {
    const i64 left = rows - row;
    for (i64 column = 0; column < length; column += kColumns) {
      const Table source{opaque(from[row] + column * sizeof(T)), from.pitch};
      const Table target{opaque(to[column] + row * sizeof(A)), to.pitch};
      ahead.advance(least<i64>(left, kLanes<A>) * least<i64>(length - column, kColumns) *
                    sizeof(T));
      if (left >= kLanes<A>) {
        transpose_block<A, T>(
            [=](int part, int i) { return opaque(source[part * kSide]) + i * from.pitch; }, target);
      } else {
        transpose_block<A, T>(
            [=](int part, int i) { return source[least<i64>(part * kSide + i, opaque(left) - 1)]; },
            target);
      }
    }
  }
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
