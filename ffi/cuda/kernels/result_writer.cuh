// Stores the tiles of a tiled kernel. Where rows are not aligned, a thread's stores would each fill
// part of a sector, so the block's tiles, which follow each other in memory, are gathered in shared
// memory and written flat, in aligned vectors.
#pragma once

#include "cuda/kernels/pool_reduction.cuh"

namespace baracuda::cuda {

// kName tells a kernel's arrays of one type apart.
template <typename Config, typename T, int kTileElements, int kName = 0>
class ResultWriter {
  using Index = typename Config::Index;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kChunks = ceil_div(Config::kBlockThreads * kTileElements, kChunk) + 1;

 public:
  // `elements` are those of the whole block.
  BARACUDA_INLINE ResultWriter(void* array, Range<Index> elements)
      : array_(static_cast<T*>(array)), first_(elements.begin), length_(elements.size()) {}

  template <typename Row>
  BARACUDA_INLINE void put(const Row& row, StripPlace<Index> place) const {
    if constexpr (Config::kStagesResults) {
      row.store_shared(staged() + lead() + int(UnsignedOf<Index>(place.start()) - first_), place);
    } else {
      row.store(array_, place);
    }
  }

  // Every thread must call it, after a barrier.
  BARACUDA_INLINE void flush() const {
    T* const to = array_ + first_ - lead();
    const int begin = round_up(lead(), kChunk), end = lead() + length_;
    const int whole_end = greatest(begin, end & -kChunk);
    for_each_item<Config, kChunks - 1>([&](int item, int) {
      const int i = begin + item * kChunk;
      if (i >= whole_end) return;
      __stwb(reinterpret_cast<uint4*>(to + i), *reinterpret_cast<const uint4*>(staged() + i));
    });
    if (threadIdx.x < 2 * kChunk) {
      const int i = threadIdx.x < kChunk ? threadIdx.x : whole_end + threadIdx.x - kChunk;
      if (lead() <= i && i < end && (i < begin || threadIdx.x >= kChunk)) to[i] = staged()[i];
    }
  }

 private:
  BARACUDA_INLINE int lead() const { return past_alignment<kChunk>(array_ + first_); }

  BARACUDA_INLINE static T* staged() {
    __shared__ uint4 chunks[kChunks];
    return reinterpret_cast<T*>(chunks);
  }

  T* array_;
  Index first_;
  int length_;
};

}  // namespace baracuda::cuda
