// Neighbouring elements of an array, held in a thread's registers and moved in aligned chunks.
// Element indices must be constants once loops are unrolled.
#pragma once

#include "base/floats.h"
#include "cuda/device/elements.cuh"
#include "cuda/device/indices.cuh"

namespace baracuda::cuda {

template <int kBytes>
using BitsOf =
    If<kBytes == 16, uint4, If<kBytes == 8, uint2, If<kBytes == 4, u32, If<kBytes == 2, u16, u8>>>>;

template <typename T>
BARACUDA_INLINE T load_element(const T* from) {
  return bit_cast<T>(__ldg(reinterpret_cast<const BitsOf<sizeof(T)>*>(from)));
}

// Values that move to and from shared memory together.
template <typename Value, int kCount, int kAligned = kCount>
struct alignas(least<int>(16, kAligned * sizeof(Value))) Cells {
  Value of[kCount];
};

// Where a fragment's chunks lie. A chunk is wholly inside its row or wholly outside.
template <typename Index>
struct FragmentPlace {
  bool row_exists;
  Index row, row_length;
  Index first, stride;  // of the chunks, within the row

  // It may wrap where the row does not exist.
  BARACUDA_INLINE Index start() const { return UnsignedOf<Index>(row) + first; }
  BARACUDA_INLINE bool holds(int chunk) const {
    return is_below<Index>(first + chunk * stride, row_exists ? row_length : 0);
  }
};

// Addresses are multiples of kChunk elements. A chunk of more than 16 bytes takes several moves,
// and is aligned to one of them. Loading and reading are apart, to keep many loads in flight.
//
// With kShifts, load_all takes fewer, wider moves, from the aligned address before the elements,
// and reading shifts them out. Such a fragment is only loaded and read.
template <typename T, int kLength, int kChunk = kLength, bool kShifts = false>
class Fragment {
  static constexpr int kChunks = ceil_div(kLength, kChunk);
  static constexpr int kBytes = kLength * sizeof(T), kChunkBytes = kChunk * sizeof(T);
  static constexpr int kChunkWords = ceil_div(kChunkBytes, 4);
  static constexpr int kMoves = ceil_div(kChunkBytes, 16);
  static constexpr int kMoveBytes = !kShifts ? least(kChunkBytes, 16) : kBytes > 8 ? 8 : 4;
  static constexpr int kLoadedBytes =
      kShifts ? round_up(kBytes + kMoveBytes - kChunkBytes, kMoveBytes) : kChunks * kChunkBytes;
  using Moved = BitsOf<kMoveBytes>;

 public:
  // The elements before and from its address that load_all may touch.
  static constexpr int kBefore = kShifts ? (kMoveBytes - kChunkBytes) / sizeof(T) : 0;
  static constexpr int kReach = kLoadedBytes / sizeof(T);

  BARACUDA_INLINE void fill(T element) {
#pragma unroll
    for (int i = 0; i < kChunks * kChunk; ++i) set(i, element);
  }

  template <bool kIsReadOnly = true>
  BARACUDA_INLINE void load_chunk(const T* from, int chunk = 0) {
#pragma unroll
    for (int move = 0; move < kMoves; ++move) {
      const Moved* const own = reinterpret_cast<const Moved*>(from) + move;
      unpack(kIsReadOnly ? __ldg(own) : __ldca(own), words_ + chunk * kChunkWords + 4 * move);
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
    if constexpr (kShifts) {
      skipped_ = reinterpret_cast<u64>(from) % kMoveBytes;
      const auto* const moves =
          reinterpret_cast<const Moved*>(reinterpret_cast<const u8*>(from) - skipped_);
#pragma unroll
      for (int i = 0; i < kLoadedBytes / kMoveBytes; ++i)
        unpack(__ldg(moves + i), words_ + i * kMoveBytes / 4);
    } else {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) load_chunk(from + chunk * kChunk, chunk);
    }
  }

  // Touches only the first `count` elements of a zeroed fragment. The whole launch waits for the
  // thread at the edge of a buffer, so these loads too must be in flight together.
  BARACUDA_INLINE void load_first(const T* from, int count) {
    static_assert(kShifts || kChunks == 1 || kChunkBytes >= 4, "elements must lie side by side");
    BitsOf<sizeof(T)> elements[kLength] = {};
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      if (i < count) elements[i] = __ldg(reinterpret_cast<const BitsOf<sizeof(T)>*>(from) + i);
    }
    memcpy(words_, elements, kBytes);
  }

  BARACUDA_INLINE void store_all(T* to) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) store_chunk(to + chunk * kChunk, chunk);
  }

  // Chunks outside the row are filled with `outside`.
  template <typename Index>
  BARACUDA_INLINE void load(const void* array, FragmentPlace<Index> place, T outside) {
    fill(outside);
    const T* const first = pinned(static_cast<const T*>(array) + place.start());
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (place.holds(chunk)) load_chunk(first + chunk * place.stride, chunk);
    }
  }

  template <typename Index>
  BARACUDA_INLINE void store(void* array, FragmentPlace<Index> place) const {
    T* const first = pinned(static_cast<T*>(array) + place.start());
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (place.holds(chunk)) store_chunk(first + chunk * place.stride, chunk);
    }
  }

  // In both, `first` stands for the place's start. Chunks must follow each other.
  template <typename Index>
  BARACUDA_INLINE void load_shared(const T* first, FragmentPlace<Index> place, T outside) {
    fill(outside);
#pragma unroll
    for (int move = 0; move < kChunks * kMoves; ++move) {
      if (!place.holds(move / kMoves)) continue;
      unpack(reinterpret_cast<const Moved*>(first)[move], words_ + move * (kChunkWords / kMoves));
    }
  }

  template <typename Index>
  BARACUDA_INLINE void store_shared(T* first, FragmentPlace<Index> place) const {
#pragma unroll
    for (int move = 0; move < kChunks * kMoves; ++move) {
      if (!place.holds(move / kMoves)) continue;
      reinterpret_cast<Moved*>(first)[move] = pack(words_ + move * (kChunkWords / kMoves));
    }
  }

  // These two move one chunk of at most 16 bytes.
  BARACUDA_INLINE void load_shared_chunk(const T* from, int chunk) {
    unpack(*reinterpret_cast<const Moved*>(from), words_ + chunk * kChunkWords);
  }

  BARACUDA_INLINE void store_shared_chunk(T* to, int chunk) const {
    *reinterpret_cast<Moved*>(to) = pack(words_ + chunk * kChunkWords);
  }

  BARACUDA_INLINE T get(int i) const {
    if constexpr (kSame<T, double>) {
      return __hiloint2double(read(word(i) + 1), read(word(i)));
    } else if constexpr (sizeof(T) == 8) {
      return u64(read(word(i) + 1)) << 32 | read(word(i));
    } else if constexpr (kSame<T, float>) {
      return __uint_as_float(read(word(i)));
    } else if constexpr (kIsHalf<T>) {
      return T{u16(read(word(i)) >> 8 * byte(i))};
    } else {
      return T(read(word(i)) >> 8 * byte(i));
    }
  }

  template <typename A>
  BARACUDA_INLINE A get_widened(int i) const {
    if constexpr (kSame<T, BFloat16>) {  // one instruction for either half
      return __uint_as_float(byte(i) ? read(word(i)) & 0xffff0000 : read(word(i)) << 16);
    } else {
      return widened<A>(get(i));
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
      set_bits(i, BitsOf<sizeof(T)>(element));
    }
  }

  // `i` is even.
  BARACUDA_INLINE void set_pair(int i, Pair<T> pair) {
    words_[word(i)] = pair.bits;
    if (kChunk == 1 && i + 1 < kLength) words_[word(i + 1)] = pair.bits >> 16;
  }

  // For integers of one or two bytes, from the halves of a word.
  BARACUDA_INLINE void set_pair(int i, u32 halves) {
    if constexpr (sizeof(T) == 1 && kChunk > 1) {
      words_[word(i)] =
          __byte_perm(halves, byte(i) ? words_[word(i)] : 0, byte(i) ? 0x2054 : 0x4420);
    } else {
      set(i, halves);
      if (i + 1 < kLength) set(i + 1, halves >> 16);
    }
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

  // Before a store under a condition, which then needs no branch.
  BARACUDA_INLINE void compute_now() {
#pragma unroll
    for (int i = 0; i < kChunks * kChunkWords; ++i) cuda::compute_now(words_[i]);
  }

  // Floats round, and integers wrap.
  template <typename A>
  BARACUDA_INLINE void set_narrowed(const A (&values)[kLength]) {
    if constexpr (kIsInteger<T>) {
#pragma unroll
      for (int i = 0; i < kLength; ++i) set(i, values[i]);
    } else {
      set_rounded([&](int i) { return values[i]; });
    }
  }

 private:
  // Unless it shifts, each chunk starts a word.
  BARACUDA_INLINE static int word(int i) {
    return kShifts ? i * sizeof(T) / 4 : i / kChunk * kChunkWords + i % kChunk * sizeof(T) / 4;
  }
  BARACUDA_INLINE static int byte(int i) { return (kShifts ? i : i % kChunk) * sizeof(T) % 4; }

  BARACUDA_INLINE u32 read(int w) const {
    if constexpr (kShifts) {
      const auto whole = [this](int i) {
        // Unpinned, the choice would become an index, and put the words in local memory.
        return kMoveBytes == 8 ? select(skipped_ & 4, pinned(words_[i + 1]), pinned(words_[i]))
                               : words_[i];
      };
      return kChunkBytes < 4 ? __funnelshift_r(whole(w), whole(w + 1), skipped_ * 8) : whole(w);
    } else {
      return words_[w];
    }
  }

  BARACUDA_INLINE void set_bits(int i, u32 bits) {
    words_[word(i)] = byte(i) == 0 ? bits : words_[word(i)] | bits << 8 * byte(i);
  }

  BARACUDA_INLINE static void unpack(Moved moved, u32* words) {
    if constexpr (kMoveBytes <= 4) words[0] = moved;
    if constexpr (kMoveBytes > 4) words[0] = moved.x, words[1] = moved.y;
    if constexpr (kMoveBytes > 8) words[2] = moved.z, words[3] = moved.w;
  }

  BARACUDA_INLINE static Moved pack(const u32* words) {
    if constexpr (kMoveBytes <= 4) {
      return words[0];
    } else if constexpr (kMoveBytes == 8) {
      return {words[0], words[1]};
    } else {
      return {words[0], words[1], words[2], words[3]};
    }
  }

  u32 words_[kShifts ? kLoadedBytes / 4 + 2 : kChunks * kChunkWords];
  u32 skipped_;  // bytes, if it shifts
};

// Whether elements at a multiple of `aligned` bytes would take too many narrow loads.
BARACUDA_INLINE constexpr bool is_worth_shifting(int bytes, int aligned) {
  return bytes > aligned && (aligned < 4 || bytes > 3 * aligned);
}

// `to` is aligned to all kCount elements, a power of two of them.
template <typename T, typename A, int kCount>
BARACUDA_INLINE void store_narrowed(T* to, const A (&values)[kCount]) {
  Fragment<T, kCount> narrow;
  narrow.set_narrowed(values);
  narrow.store_all(to);
}

}  // namespace baracuda::cuda
