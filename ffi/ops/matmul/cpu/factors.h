// Loads the factors of a matrix product as vectors of packed words.
#pragma once

#include "cpu/simd/conversions.h"
#include "cpu/simd/isa.h"
#include "ops/matmul/cpu/product_loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

inline constexpr int kSpanVectors = 4;

template <typename A>
constexpr i64 kSpan = kSpanVectors * kLanes<A>;

BARACUDA_INLINE Words ones() { return splat<u32>(kGroup<u32> == 4 ? 0x01010101 : 0x00010001); }

template <typename V>
BARACUDA_INLINE Lane<V> sum_of_lanes(V vector) {
  if constexpr (sizeof(V) == 16) {
    Lane<V> sum = vector[0];
    for (int i = 1; i < int(16 / sizeof sum); ++i) sum += vector[i];
    return sum;
  } else {
    using Half = Vector<Lane<V>, sizeof(V) / sizeof(Lane<V>) / 2>;
    Half halves[2];
    store(halves, vector);
    return sum_of_lanes(halves[0] + halves[1]);
  }
}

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
    if constexpr (sizeof bytes == kVectorBytes) {
      return Words(bytes);
    } else if constexpr (kSame<T, u8>) {
      return Words(zero_extended(bytes));
    } else {
      return Words(sign_extended(bytes));
    }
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
    zip(row, to);
  }

  // row(r) gives the bytes of each row of a group.
  template <typename Row>
  BARACUDA_INLINE static void zip(Row row, Words* to) {
    const Bytes first = row(0), second = row(1);
    const Bytes pairs[] = {zipped<0, i8>(first, second), zipped<1, i8>(first, second)};
    if constexpr (kGroup<u32> == 4) {
      const Bytes third = row(2), fourth = row(3);
      const Bytes others[] = {zipped<0, i8>(third, fourth), zipped<1, i8>(third, fourth)};
      BARACUDA_UNROLL
      for (int half = 0; half < 2; ++half) {
        to[2 * half] = Words(zipped<0, i16>(Vector<i16>(pairs[half]), Vector<i16>(others[half])));
        to[2 * half + 1] =
            Words(zipped<1, i16>(Vector<i16>(pairs[half]), Vector<i16>(others[half])));
      }
    } else {
      BARACUDA_UNROLL
      for (int half = 0; half < 2; ++half) {  // a byte's sign makes it 16 bits wide
        const Bytes signs = kSame<T, u8> ? Bytes{} : Bytes(pairs[half] < 0);
        to[2 * half] = Words(zipped<0, i8>(pairs[half], signs));
        to[2 * half + 1] = Words(zipped<1, i8>(pairs[half], signs));
      }
    }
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
