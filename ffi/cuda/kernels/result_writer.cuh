// Stores the tiles of a tiled kernel. Where rows are not aligned, a thread's stores would each fill
// part of a sector, so the block's tiles, which follow each other in memory, are gathered in shared
// memory and written flat, in aligned vectors.
#pragma once

#include "cuda/kernels/pool_reduction.cuh"

namespace baracuda::cuda {

// Writes `length` elements, at most kChunks vectors of them. They are numbered from the last
// aligned address before `first`: write_chunk(to, i) writes a vector, and element(i) gives one.
template <typename Config, int kChunks, typename T, typename WriteChunk, typename Element>
BARACUDA_INLINE void write_flat(T* first, int length, WriteChunk write_chunk, Element element) {
  constexpr int kChunk = 16 / sizeof(T);
  const int lead = past_alignment<kChunk>(first), end = lead + length;
  const int whole_begin = lead ? kChunk : 0, whole_end = greatest(whole_begin, end & -kChunk);
  T* const to = first - lead;
  for_each_item<Config, kChunks>([&](int item, int) {
    const int i = whole_begin + item * kChunk;
    if (i < whole_end) write_chunk(to + i, i);
  });
  if (threadIdx.x >= 2 * kChunk) return;
  const bool is_before = threadIdx.x < kChunk;
  const int i = is_before ? threadIdx.x : whole_end + threadIdx.x - kChunk;
  if (lead <= i && i < end && (!is_before || i < whole_begin)) to[i] = element(i);
}

// The same from `staged`, which is aligned and starts with as many elements as `first` is not.
template <typename Config, int kChunks, typename T>
BARACUDA_INLINE void copy_flat(T* first, int length, const T* staged) {
  const auto write_chunk = [staged](T* to, int i) {
    __stwb(reinterpret_cast<uint4*>(to), *reinterpret_cast<const uint4*>(staged + i));
  };
  write_flat<Config, kChunks>(first, length, write_chunk, [staged](int i) { return staged[i]; });
}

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
    copy_flat<Config, kChunks - 1>(array_ + first_, length_, staged());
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
