// A thread's loads and stores of up to 16 bytes of neighbouring elements.
#pragma once

#include "common/floats.h"
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/indices.cuh"

namespace baracuda::cuda {

template <int kBytes>
using BitsOf =
    If<kBytes == 16, uint4, If<kBytes == 8, uint2, If<kBytes == 4, u32, If<kBytes == 2, u16, u8>>>>;

// kCount elements whose address is a multiple of kAligned bytes. Where that would take many narrow
// loads, it loads the aligned granules around them, and shifts the elements out. So a thread gets
// the same elements at any alignment. Loading and reading are apart, to keep many loads in flight.
template <typename T, int kCount, int kAligned>
class LoadedVector {
  static constexpr int kBytes = kCount * sizeof(T);

 public:
  static constexpr bool kShifts = kBytes > kAligned && (kAligned < 4 || kBytes > 3 * kAligned);
  static constexpr int kGranule = !kShifts ? kAligned : kBytes > 8 ? 8 : 4;
  static constexpr int kGranules = ceil_div(kBytes + kGranule - kAligned, kGranule);
  // The elements before and from its address that load() may touch.
  static constexpr int kBefore = (kGranule - kAligned) / sizeof(T);
  static constexpr int kReach = kGranules * kGranule / sizeof(T);

  BARACUDA_INLINE void load(const T* from) {
    if constexpr (kShifts) skipped_ = reinterpret_cast<u64>(from) % kGranule;
    const auto* const granules =
        reinterpret_cast<const BitsOf<kGranule>*>(reinterpret_cast<const u8*>(from) - skipped_);
    BARACUDA_UNROLL
    for (int i = 0; i < kGranules; ++i) {
      const auto granule = __ldg(granules + i);
      if constexpr (kGranule < 4) {
        words_[0] = granule;
      } else {
        memcpy(words_ + i * kGranule / 4, &granule, kGranule);
      }
    }
  }

  // Touches only the first `count` elements. The whole launch waits for the thread at the edge of a
  // buffer, so these loads too must be in flight together.
  BARACUDA_INLINE void load_singly(const T* from, int count) {
    BitsOf<sizeof(T)> elements[kCount] = {};
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (i < count) elements[i] = __ldg(reinterpret_cast<const BitsOf<sizeof(T)>*>(from) + i);
    }
    memcpy(words_, elements, kBytes);
  }

  BARACUDA_INLINE T operator[](int i) const {
    if constexpr (sizeof(T) == 8) {
      return bit_cast<T>(word(2 * i) | u64(word(2 * i + 1)) << 32);
    } else {
      return bit_cast<T>(BitsOf<sizeof(T)>(word(i * sizeof(T) / 4) >> i * sizeof(T) % 4 * 8));
    }
  }

  template <typename A>
  BARACUDA_INLINE A widened_at(int i) const {
    if constexpr (kSame<T, BFloat16>) {  // one instruction for either half
      return __uint_as_float(i % 2 ? word(i / 2) & 0xffff0000 : word(i / 2) << 16);
    } else {
      return widened<A>((*this)[i]);
    }
  }

 private:
  BARACUDA_INLINE u32 word(int i) const {
    const auto whole = [this](int w) {
      // Unpinned, the choice would become an index, and put the words in local memory.
      return kShifts && kGranule == 8
                 ? select(skipped_ & 4, pinned(words_[w + 1]), pinned(words_[w]))
                 : words_[w];
    };
    return kShifts && kAligned < 4 ? __funnelshift_r(whole(i), whole(i + 1), skipped_ * 8)
                                   : whole(i);
  }

  u32 words_[ceil_div(kGranules * kGranule, 4) + 2] = {};
  u32 skipped_ = 0;
};

// `to` is aligned to all kCount elements, a power of two of them.
template <typename T, typename A, int kCount>
BARACUDA_INLINE void store_narrowed(T* to, const A (&values)[kCount]) {
  constexpr bool kPairs = kIsHalf<T> && kCount > 1;
  struct {
    If<kPairs, Pair<T>, T> parts[kCount / (1 + kPairs)];
  } packed;
  BARACUDA_UNROLL
  for (int i = 0; i < kCount / (1 + kPairs); ++i) {
    if constexpr (kPairs) {
      packed.parts[i] = narrowed<T>(values[2 * i], values[2 * i + 1]);
    } else if constexpr (kIsInteger<T>) {
      packed.parts[i] = values[i];  // wraps
    } else {
      packed.parts[i] = narrowed<T>(values[i]);
    }
  }
  constexpr int kChunk = least<int>(sizeof packed, 16), kChunks = sizeof packed / kChunk;
  BitsOf<kChunk> chunks[kChunks];
  memcpy(chunks, &packed, sizeof packed);
  BARACUDA_UNROLL
  for (int i = 0; i < kChunks; ++i) __stwb(reinterpret_cast<BitsOf<kChunk>*>(to) + i, chunks[i]);
}

}  // namespace baracuda::cuda
