// Moves elements between a reduction's arrays and words of its accumulator A.
#pragma once

#include "cpu/conversions.h"
#include "cpu/reduce_steps.h"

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
  decltype(ReduceSteps::widen_x) chosen = nullptr;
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

// Turns kColumns columns of as many rows as a vector has lanes, by interleaving halves again and
// again. With half as many columns as that, a vector starts with two rows.
template <typename A, int kColumns>
BARACUDA_INLINE void transpose_block(Table from, i64 rows, Table to) {
  constexpr int kPacked = kLanes<A> / kColumns;
  constexpr auto kEachLane = std::make_index_sequence<kLanes<A>>{};
  const auto row = [=](int i) { return load<Vector<A>>(from[least<i64>(i, rows - 1)]); };
  Vector<A> block[kColumns], next[kColumns];
  BARACUDA_UNROLL
  for (int i = 0; i < kColumns; ++i) {
    block[i] = kPacked == 1 ? row(i) : first_halves<A>(row(2 * i), row(2 * i + 1), kEachLane);
  }
  BARACUDA_UNROLL
  for (int done = 1; done < kLanes<A>; done *= 2) {
    BARACUDA_UNROLL
    for (int i = 0; i < kColumns / 2; ++i) {
      next[2 * i] = interleaved<0, A>(block[i], block[i + kColumns / 2], kEachLane);
      next[2 * i + 1] = interleaved<1, A>(block[i], block[i + kColumns / 2], kEachLane);
    }
    BARACUDA_UNROLL
    for (int i = 0; i < kColumns; ++i) block[i] = next[i];
  }
  BARACUDA_UNROLL
  for (int i = 0; i < kColumns; ++i) store(to[i], block[i]);
}

template <typename A>
__attribute__((flatten)) void transpose(Table from, i64 rows, i64 length, Table to) {
  constexpr int kSide = kLanes<A>, kHalf = greatest(kSide / 2, 2);
  for (i64 row = 0; row < rows; row += kSide) {
    for (i64 column = 0; column < length; column += kSide) {
      const Table source{from[row] + column * sizeof(A), from.pitch},
          target{to[column] + row * sizeof(A), to.pitch};
      if (rows - row < kSide) {
        transpose_block<A, kSide>(source, rows - row, target);
      } else if (length - column > kHalf) {
        transpose_block<A, kSide>(source, kSide, target);
      } else {
        transpose_block<A, kHalf>(source, kSide, target);
      }
    }
  }
}

template <typename A>
void repeat(const void* from, i64 stride, i64 run, i64 skipped, i64 count, void* to) {
  const A* word = static_cast<const A*>(from);
  A* const words = static_cast<A*>(to);
  if (run == 1) {
    for (i64 i = 0; i < count; ++i) words[i] = word[i * stride];
    return;
  }
  for (i64 begin = 0, end = run - skipped; begin < count; begin = end, end += run, word += stride) {
    fill(words + begin, least(end, count) - begin, *word);
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
