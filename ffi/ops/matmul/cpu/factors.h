// Loads the factors of a matrix product as vectors of packed words.
#pragma once

#include "cpu/simd/conversions.h"
#include "cpu/simd/isa.h"
#include "ops/matmul/cpu/product_loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

inline constexpr int kSpanVectors = 4;

template <typename V>
__attribute__((noinline, cold)) V load_bytes(const char* from, i64 count) {
  V vector{};
  std::memcpy(&vector, from, greatest<i64>(count, 0));
  return vector;
}

// Bytes at or past `end` are 0. The caller may know that there are none.
template <typename V, bool kIsInside = false>
BARACUDA_INLINE V load_before(const char* from, const char* end) {
  if (kIsInside || __builtin_expect(end - from >= i64(sizeof(V)), 1)) return load<V>(from);
  return load_bytes<V>(from, end - from);
}

// Each kind of factor has:
//   along(from): a vector of consecutive groups, from a row of a or the only column of b;
//   across(from, rows, to): one group for each column of a span of b, of which `rows` rows exist.
//     Unless kInOrder, integers come *zipped*, which saves a third of the shuffles.
template <typename A, typename T>
struct FloatFactor {
  static constexpr i64 kBytes = sizeof(T);
  Elements elements;

  template <bool kIsInside = false>
  BARACUDA_INLINE Vector<A> along(const char* from) const {
    using Raw = Vector<u8, kLanes<A> * sizeof(T)>;
    const Raw raw = load_before<Raw, kIsInside>(from, elements.end);
    return load_widened<A>(reinterpret_cast<const T*>(&raw));
  }

  template <bool kIsInside, bool kInOrder>
  BARACUDA_INLINE void across(const char* from, i64, Vector<A>* to) const {
    BARACUDA_UNROLL
    for (int v = 0; v < kSpanVectors; ++v) to[v] = along<kIsInside>(from + v * kLanes<A> * kBytes);
  }
};

// T is the type that the bytes are multiplied as.
template <typename T, bool kFlips>
struct ByteFactor {
  static constexpr i64 kBytes = 1;
  static constexpr i8 kFlip = kFlips ? -128 : 0;
  using Bytes = Vector<i8>;
  Elements elements;

  BARACUDA_INLINE Words along(const char* from) const {
    using Groups = Vector<T, kLanes<u32> * kGroup<u32>>;
    const Groups bytes = load_before<Groups>(from, elements.end) ^ T(kFlip);
    return Words(__builtin_convertvector(bytes, Vector<If<kGroup<u32> == 4, T, i16>>));
  }

  template <bool kIsInside, bool kInOrder>
  BARACUDA_INLINE void across(const char* from, i64 rows, Words* to) const {
    const auto row = [&](int r) {
      if (!kIsInside && r >= rows) return Bytes{};
      Words words = load_before<Words, kIsInside>(from + r * elements.pitch, elements.end);
      if constexpr (kInOrder)
        words = permuted_for_zip(words, std::make_index_sequence<kLanes<u32>>());
      return in_register(Bytes(words)) ^ kFlip;
    };
    // Without VNNI, a byte's sign makes it 16 bits wide.
    constexpr bool kFour = kGroup<u32> == 4;
    const Bytes first = row(0), third = row(kFour ? 2 : 1);
    const Bytes second = kFour ? row(1) : first < 0, fourth = kFour ? row(3) : third < 0;
    const Vector<i16> low[] = {Vector<i16>(zipped<0, i8>(first, second)),
                               Vector<i16>(zipped<0, i8>(third, fourth))};
    const Vector<i16> high[] = {Vector<i16>(zipped<1, i8>(first, second)),
                                Vector<i16>(zipped<1, i8>(third, fourth))};
    to[0] = Words(zipped<0, i16>(low[0], low[1]));
    to[1] = Words(zipped<1, i16>(low[0], low[1]));
    to[2] = Words(zipped<0, i16>(high[0], high[1]));
    to[3] = Words(zipped<1, i16>(high[0], high[1]));
  }

 private:
  template <size_t kHalf, typename E>
  BARACUDA_INLINE static Vector<E> zipped(Vector<E> a, Vector<E> b) {
    return interleaved<kHalf>(a, b, std::make_index_sequence<kLanes<E>>());
  }

  // Orders the words so that zipping twice leaves the columns in order.
  template <size_t... kLane>
  BARACUDA_INLINE static Words permuted_for_zip(Words words, std::index_sequence<kLane...>) {
    return shuffled<kLane % 4 * (kLanes<u32> / 4) + kLane / 4 ...>(words, words);
  }
};

// Puts the columns of some spans in order. Zipped, each run of four columns is in the span's next
// vector.
template <typename A>
void unzip(void* words, i64 columns) {
  constexpr int kFours = kSpanVectors * kLanes<A> / 4;
  using Four = Vector<u32, 4>;
  for (i64 column = 0; kIsInteger<A> && column < columns; column += 4 * kFours) {
    A* const span = static_cast<A*>(words) + column;
    Four zipped[kFours];
    std::memcpy(zipped, span, sizeof zipped);
    BARACUDA_UNROLL
    for (int i = 0; i < kFours; ++i) {
      store(span + 4 * i, zipped[i % kSpanVectors * (kFours / kSpanVectors) + i / kSpanVectors]);
    }
  }
}

// Calls body(factor). Byte is u8 for a, and i8 for b.
template <typename A, typename Byte, typename Body>
BARACUDA_INLINE void with_factor(const Elements& elements, Body body) {
  if constexpr (kIsInteger<A>) {
    if ((elements.type == ElementType::kU8) == kSame<Byte, u8>) {
      body(ByteFactor<Byte, false>{elements});
    } else {
      body(ByteFactor<Byte, true>{elements});
    }
  } else {
    with_element(elements.type, [&](auto element) {
      using T = decltype(element);
      if constexpr (!kIsInteger<T> && sizeof(T) <= sizeof(A)) body(FloatFactor<A, T>{elements});
    });
  }
}

// Marks the bytes of the first `count` elements, of kEach bytes.
template <size_t kEach, size_t... kByte>
BARACUDA_INLINE Vector<i8> is_before(i8 count, std::index_sequence<kByte...>) {
  return Vector<i8>{i8(kByte / kEach)...} < count;
}

// Calls visit(first, load) for each vector of groups along `depth` elements. load(factor, row)
// gives that vector of a row, with zeros past its end.
template <typename A, typename Visit>
BARACUDA_INLINE void for_each_vector(i64 depth, Visit visit) {
  constexpr i64 kElements = kLanes<A> * kGroup<A>;
  i64 first = 0;
  const auto whole = [&](const auto& factor, const char* row) {
    return factor.along(row + first * factor.kBytes);
  };
  for (; first + kElements <= depth; first += kElements) visit(first, whole);
  if (first == depth) return;
  const Vector<i8> kept =
      is_before<kVectorBytes / kElements>(depth - first, std::make_index_sequence<kVectorBytes>());
  visit(first, [&](const auto& factor, const char* row) {
    return Vector<A>(Vector<i8>(whole(factor, row)) & kept);
  });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
