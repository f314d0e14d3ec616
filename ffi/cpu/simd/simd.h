// Moves and shuffles of vectors, for any instruction set.
// Kernel code lives in that instruction set's namespace and calls no standard-library function
// template, whose one linked copy would be shared with the other instruction sets.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "cpu/simd/isa.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(V{}[0]);

template <typename T>
BARACUDA_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <typename V>
BARACUDA_INLINE V load(const void* from) {
  V vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename T>
BARACUDA_INLINE Vector<T> load_at(const T* from) {
  return load<Vector<T>>(from);
}

template <typename V>
BARACUDA_INLINE void store(void* to, V vector) {
  std::memcpy(to, &vector, sizeof vector);
}

template <typename V>
BARACUDA_INLINE V lane_numbers() {
  V numbers{};
  BARACUDA_UNROLL
  for (int i = 0; i < kLanesOf<V>; ++i) numbers[i] = i;
  return numbers;
}

// Lanes of `low` followed by `high`, by their numbers.
template <size_t... kChosen, typename V>
BARACUDA_INLINE V shuffled(V low, V high) {
#ifdef __clang__
  return __builtin_shufflevector(low, high, kChosen...);
#else
  return __builtin_shuffle(low, high, decltype(low < high){kChosen...});
#endif
}

// from[0], from[2], ...
template <typename T, size_t... kLane>
BARACUDA_INLINE Vector<T> load_even(const T* from, std::index_sequence<kLane...>) {
  return shuffled<2 * kLane...>(load_at(from), load_at(from + kLanes<T>));
}

// The same lanes in an order that is faster to load, and which `in_order` undoes.
template <typename T, size_t... kLane>
BARACUDA_INLINE Vector<T> load_even_in_parts(const T* from, std::index_sequence<kLane...>) {
  constexpr size_t kPart = kPartBytes / sizeof(T);
  return shuffled<kLane / kPart * kPart + 2 * kLane % kPart +
                  (2 * kLane / kPart % 2) * kLanes<T>...>(load_at(from), load_at(from + kLanes<T>));
}

template <typename V, size_t... kLane>
BARACUDA_INLINE V in_order(V evens, std::index_sequence<kLane...>) {
  constexpr size_t kHalf = kLanesOf<V> / 2, kRun = kPartBytes / sizeof evens[0] / 2;
  return shuffled<(kLane % kHalf / kRun * 2 + kLane / kHalf) * kRun + kLane % kRun...>(evens,
                                                                                       evens);
}

// With kSplits, reorders two vectors into their even words and then their odd ones. Without it,
// undoes that.
template <bool kSplits, size_t... kLane>
BARACUDA_INLINE void deinterleave(u32* words, std::index_sequence<kLane...>) {
  constexpr size_t kCount = kLanes<u32>;
  const Words a = load_at(words), b = load_at(words + kCount);
  store(words, shuffled<(kSplits ? 2 * kLane : kLane / 2 + kLane % 2 * kCount)...>(a, b));
  store(words + kCount,
        shuffled<(kSplits ? 2 * kLane + 1 : (kCount + kLane) / 2 + kLane % 2 * kCount)...>(a, b));
}

// Within each part, alternates the lanes of `a` and `b`, taken from their first or second halves.
template <size_t kHalf, typename V, size_t... kLane>
BARACUDA_INLINE V interleaved(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kPart = kPartBytes / sizeof a[0];
  return shuffled<kLane / kPart * kPart + (kHalf * kPart + kLane % kPart) / 2 +
                  kLane % 2 * kLanesOf<V>...>(a, b);
}

// Of each 2 * kHalf lanes, the first or the second half of `a`, and then the same half of `b`.
template <size_t kHalf, size_t kSecond, typename V, size_t... kLane>
BARACUDA_INLINE V halves(V a, V b, std::index_sequence<kLane...>) {
  return shuffled<(kLane & ~kHalf) + kSecond * kHalf + (kLane & kHalf ? kLanesOf<V> : 0)...>(a, b);
}

template <typename T, typename Index, size_t... kLane>
BARACUDA_INLINE Vector<T> gather(const T* from, const Index* at, std::index_sequence<kLane...>) {
  return Vector<T>{from[at[kLane]]...};
}

// Writes exactly `count` elements; produce(i) gives the vector that starts at element i.
template <typename T, typename Produce>
BARACUDA_INLINE void write_elements(T* to, i64 count, Produce produce) {
  constexpr int kCount = sizeof(produce(0)) / sizeof(T);
  if (count < kCount) {
    const auto values = produce(0);
    std::memcpy(to, &values, count * sizeof(T));
    return;
  }
  for (i64 i = 0; i < count - kCount; i += kCount) store(to + i, produce(i));
  store(to + count - kCount, produce(count - kCount));
}

// Fills whole vectors, so it may write up to one past `count`.
template <typename T>
BARACUDA_INLINE void fill(T* to, i64 count, T value) {
  for (i64 i = 0; i < count; i += kLanes<T>) store(to + i, splat(value));
}

template <typename T>
BARACUDA_INLINE void add_to(T* __restrict to, const T* __restrict from, i64 count) {
  i64 i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(to + i, load_at(to + i) + load_at(from + i));
  for (; i < count; ++i) to[i] += from[i];
}

// Hides a pointer or an integer from the optimiser, which must then work it out as written.
template <typename T>
BARACUDA_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// Hands out consecutive arrays of a thread's scratch.
class ScratchArrays {
 public:
  explicit ScratchArrays(void* scratch) : next_(static_cast<char*>(scratch)) {}

  template <typename T>
  T* take(i64 length) {
    next_ += length * sizeof(T);
    return reinterpret_cast<T*>(next_) - length;
  }

 private:
  char* next_;
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
