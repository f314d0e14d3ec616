// Vectors of the instruction set being compiled.
// Kernel code lives in that instruction set's namespace and calls no standard-library function
// template, whose one linked copy would be shared with the other instruction sets.
#pragma once

#include <cstring>
#include <utility>

#include "common/basics.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

template <typename T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};

template <typename T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <typename T, int N = kLanes<T>>
using Vector = typename VectorOf<T, N>::Type;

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

// Lanes of `low` followed by `high`, by their numbers.
template <typename T, size_t... kChosen>
BARACUDA_INLINE Vector<T> shuffled(Vector<T> low, Vector<T> high) {
#ifdef __clang__
  return __builtin_shufflevector(low, high, kChosen...);
#else
  return __builtin_shuffle(low, high, decltype(low < high){kChosen...});
#endif
}

// from[0], from[2], ...
template <typename T, size_t... kLane>
BARACUDA_INLINE Vector<T> load_even(const T* from, std::index_sequence<kLane...>) {
  return shuffled<T, 2 * kLane...>(load_at(from), load_at(from + kLanes<T>));
}

template <typename T, size_t... kLane>
BARACUDA_INLINE Vector<T> first_halves(Vector<T> a, Vector<T> b, std::index_sequence<kLane...>) {
  return shuffled<T, kLane + 2 * kLane / kLanes<T> * kLanes<T> / 2 ...>(a, b);
}

// Takes lanes from `a` and `b` in turn, out of their first or their second halves.
template <size_t kHalf, typename T, size_t... kLane>
BARACUDA_INLINE Vector<T> interleaved(Vector<T> a, Vector<T> b, std::index_sequence<kLane...>) {
  return shuffled<T, (kHalf * kLanes<T> + kLane) / 2 + kLane % 2 * kLanes<T>...>(a, b);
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
