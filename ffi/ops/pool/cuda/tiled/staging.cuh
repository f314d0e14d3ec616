// Loads and stores the tiles of a tiled kernel. Where rows are not aligned, a thread's own moves
// each use part of a sector, so a block may move its data flat, through shared memory.
#pragma once

#include "cuda/device/flat_copy.cuh"
#include "cuda/device/fragment.cuh"
#include "ops/pool/cuda/tiled/thread.cuh"

namespace baracuda::cuda {

// A block that stages x has whole samples.
template <typename Config>
class InputReader {
  using T = typename Config::Input;
  using Index = typename Config::Index;

 public:
  // Every thread must make one.
  BARACUDA_INLINE explicit InputReader(const PoolArguments& arguments)
      : x_(static_cast<const T*>(arguments.source)) {
    if constexpr (Config::kStagedInputs > 0) {
      const TiledExtents& extents = arguments.tiled;
      first_ = Index(blockIdx.x) * Index(extents.block_inputs);
      x_ = stage_flat<Config, Config::kStagedInputs>(x_, Index(extents.inputs), first_,
                                                     extents.block_inputs);
    }
  }

  template <typename Row>
  BARACUDA_INLINE void get(Row& row, FragmentPlace<Index> place, T outside) const {
    if constexpr (Config::kStagedInputs > 0) {
      row.load_shared(x_ + int(UnsignedOf<Index>(place.start()) - first_), place, outside);
    } else {
      row.load(x_, place, outside);
    }
  }

 private:
  const T* x_;
  Index first_ = 0;
};

// A block that stages results has tiles that follow each other in memory.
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
  BARACUDA_INLINE void put(const Row& row, FragmentPlace<Index> place) const {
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
