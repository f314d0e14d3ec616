// A piece of one row of an array, held in registers and moved in aligned chunks.
// Element indices must be constants once loops are unrolled.
#pragma once

#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/indices.cuh"

namespace baracuda::cuda {

// Values that move to and from shared memory together.
template <typename Value, int kCount, int kAligned = kCount>
struct alignas(least<int>(16, kAligned * sizeof(Value))) Cells {
  Value of[kCount];
};

// Where a strip's chunks lie. A chunk is wholly inside its row or wholly outside.
template <typename Index>
struct StripPlace {
  bool row_exists;
  Index row, row_length;
  Index first, step;  // of the chunks, within the row

  // It may wrap where the row does not exist.
  BARACUDA_INLINE Index start() const { return UnsignedOf<Index>(row) + first; }
  BARACUDA_INLINE bool holds(int chunk) const {
    return is_below<Index>(first + chunk * step, row_exists ? row_length : 0);
  }
};

// A chunk of more than 16 bytes takes several moves, and is aligned to one of them.
template <typename T, int kLength, int kChunk = kLength>
class Strip {
  static constexpr int kChunks = ceil_div(kLength, kChunk);
  static constexpr int kChunkBytes = kChunk * sizeof(T);
  static constexpr int kChunkWords = ceil_div(kChunkBytes, 4);
  static constexpr int kMoves = ceil_div(kChunkBytes, 16);
  using Moved =
      If<kChunkWords >= 4, uint4,
         If<kChunkWords == 2, uint2, If<kChunkBytes == 4, u32, If<kChunkBytes == 2, u16, u8>>>>;

 public:
  BARACUDA_INLINE void fill(T element) {
#pragma unroll
    for (int i = 0; i < kChunks * kChunk; ++i) set(i, element);
  }

  BARACUDA_INLINE void load_chunk(const T* from, int chunk = 0) {
#pragma unroll
    for (int move = 0; move < kMoves; ++move) {
      unpack(__ldg(reinterpret_cast<const Moved*>(from) + move),
             words_ + chunk * kChunkWords + 4 * move);
    }
  }

  BARACUDA_INLINE void store_chunk(T* to, int chunk = 0) const {
#pragma unroll
    for (int move = 0; move < kMoves; ++move) {
      // The intrinsic keeps the compiler from splitting the store.
      __stwb(reinterpret_cast<Moved*>(to) + move, pack(words_ + chunk * kChunkWords + 4 * move));
    }
  }

  // For chunks that follow each other.
  BARACUDA_INLINE void load_all(const T* from) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) load_chunk(from + chunk * kChunk, chunk);
  }

  BARACUDA_INLINE void store_all(T* to) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) store_chunk(to + chunk * kChunk, chunk);
  }

  // Chunks outside the row are filled with `outside`.
  template <typename Index>
  BARACUDA_INLINE void load(const void* array, StripPlace<Index> place, T outside) {
    fill(outside);
    const T* const first = pinned(static_cast<const T*>(array) + place.start());
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (place.holds(chunk)) load_chunk(first + chunk * place.step, chunk);
    }
  }

  template <typename Index>
  BARACUDA_INLINE void store(void* array, StripPlace<Index> place) const {
    T* const first = pinned(static_cast<T*>(array) + place.start());
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (place.holds(chunk)) store_chunk(first + chunk * place.step, chunk);
    }
  }

  // In both, `first` stands for the place's start. Chunks must follow each other.
  template <typename Index>
  BARACUDA_INLINE void load_shared(const T* first, StripPlace<Index> place, T outside) {
    fill(outside);
#pragma unroll
    for (int move = 0; move < kChunks * kMoves; ++move) {
      if (!place.holds(move / kMoves)) continue;
      unpack(reinterpret_cast<const Moved*>(first)[move], words_ + move * (kChunkWords / kMoves));
    }
  }

  template <typename Index>
  BARACUDA_INLINE void store_shared(T* first, StripPlace<Index> place) const {
#pragma unroll
    for (int move = 0; move < kChunks * kMoves; ++move) {
      if (!place.holds(move / kMoves)) continue;
      reinterpret_cast<Moved*>(first)[move] = pack(words_ + move * (kChunkWords / kMoves));
    }
  }

  BARACUDA_INLINE T get(int i) const {
    if constexpr (kSame<T, double>) {
      return __hiloint2double(words_[word(i) + 1], words_[word(i)]);
    } else if constexpr (sizeof(T) == 8) {
      return u64(words_[word(i) + 1]) << 32 | words_[word(i)];
    } else if constexpr (kSame<T, float>) {
      return __uint_as_float(words_[word(i)]);
    } else if constexpr (kIsHalf<T>) {
      return T{u16(words_[word(i)] >> 8 * byte(i))};
    } else {
      return T(words_[word(i)] >> 8 * byte(i));
    }
  }

  BARACUDA_INLINE Pair<T> get_pair(int i, int j) const {
    if (word(i) == word(j) && byte(j) > byte(i)) return {words_[word(i)]};
    return {
        __byte_perm(words_[word(i)], words_[word(j)], 0x5410 + 0x11 * byte(i) + 0x1100 * byte(j))};
  }

  // Each element is set once, in rising order.
  BARACUDA_INLINE void set(int i, T element) {
    if constexpr (kSame<T, double>) {
      words_[word(i)] = __double2loint(element);
      words_[word(i) + 1] = __double2hiint(element);
    } else if constexpr (kSame<T, float>) {
      words_[word(i)] = __float_as_uint(element);
    } else if constexpr (sizeof(T) == 8) {
      words_[word(i)] = element;
      words_[word(i) + 1] = element >> 32;
    } else if constexpr (kIsHalf<T>) {
      set_bits(i, element.bits);
    } else {
      set_bits(i, If<kSame<T, i8>, u8, T>(element));
    }
  }

  // `i` is even.
  BARACUDA_INLINE void set_pair(int i, Pair<T> pair) {
    words_[word(i)] = pair.bits;
    if (kChunk == 1 && i + 1 < kLength) words_[word(i + 1)] = pair.bits >> 16;
  }

  // Sets every element, rounding value(i) to T.
  template <typename Value>
  BARACUDA_INLINE void set_rounded(Value value) {
#pragma unroll
    for (int i = 0; i < kLength; i += kIsHalf<T> ? 2 : 1) {
      if constexpr (kIsHalf<T>) {
        set_pair(i, narrowed<T>(value(i), value(least(i + 1, kLength - 1))));
      } else {
        set(i, narrowed<T>(value(i)));
      }
    }
  }

 private:
  BARACUDA_INLINE static int word(int i) {
    return i / kChunk * kChunkWords + i % kChunk * sizeof(T) / 4;
  }
  BARACUDA_INLINE static int byte(int i) { return i % kChunk * sizeof(T) % 4; }

  BARACUDA_INLINE void set_bits(int i, u32 bits) {
    words_[word(i)] = byte(i) == 0 ? bits : words_[word(i)] | bits << 8 * byte(i);
  }

  BARACUDA_INLINE static void unpack(Moved moved, u32* words) {
    if constexpr (kChunkWords == 1) words[0] = moved;
    if constexpr (kChunkWords > 1) words[0] = moved.x, words[1] = moved.y;
    if constexpr (kChunkWords > 2) words[2] = moved.z, words[3] = moved.w;
  }

  BARACUDA_INLINE static Moved pack(const u32* words) {
    if constexpr (kChunkWords == 1) {
      return words[0];
    } else if constexpr (kChunkWords == 2) {
      return {words[0], words[1]};
    } else {
      return {words[0], words[1], words[2], words[3]};
    }
  }

  u32 words_[kChunks * kChunkWords];
};

}  // namespace baracuda::cuda
