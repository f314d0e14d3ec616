// Covers an array whose elements can be written in any order. A thread takes kUnroll aligned
// vectors, kSpacing elements apart, and neighbouring threads take neighbouring vectors. Planners
// make the spacing a multiple of a broadcast operand's period, so that a thread loads it once.
#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/indices.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct MapConfig {
  static constexpr int kVector{Planned::kVector};  // elements
  static constexpr int kUnroll{Planned::kUnroll};
  static constexpr i64 kSpacing{Planned::kSpacing};
  // The elements of each part that is covered on its own, in whole vectors; 0 for one flat array.
  static constexpr i64 kSlab{Planned::kSlab};
  static constexpr bool kHasTail{Planned::kHasTail};  // a flat array may end within a vector
};

// A thread's kVectors vectors of kElements each. The first one exists.
template <typename Config, int kElements, int kVectors>
struct OwnVectors {
  using Index = typename Config::Index;
  static constexpr int kLength = kElements, kCount = kVectors;

  Index slab;  // its first element, from which the others count
  Index first, end;
  Index column;  // `first`, less a multiple of kSpacing

  BARACUDA_INLINE Index at(Index v) const { return first + v * Index(Config::kSpacing); }
  BARACUDA_INLINE bool has(Index v) const { return at(v) < end; }
};

// Calls body(OwnVectors), and once more if this thread has an element of the tail. With
// kBackwards the grid starts at the end, which the kernel before it has left in the cache.
template <typename Config, bool kBackwards = false, typename Index, typename Body>
BARACUDA_INLINE void for_own_vectors(Index size, Body body) {
  constexpr int kVector = Config::kVector;
  constexpr i64 kBand = Config::kSpacing * Config::kUnroll;
  using Vectors = OwnVectors<Config, kVector, Config::kUnroll>;
  const u32 block = kBackwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  Index thread = block * Index(Config::kBlockThreads) + threadIdx.x;
  const Index whole = size - size % kVector;
  if constexpr (Config::kHasTail) {
    if (thread < size - whole) body(OwnVectors<Config, 1, 1>{0, whole + thread, size, 0});
  }
  const Index column = split_off<Config::kSpacing / kVector>(thread) * kVector;
  if constexpr (Config::kSlab == 0) {
    const Index first = thread * Index(kBand) + column;
    if (first < whole) body(Vectors{0, first, whole, column});
  } else {
    constexpr Index kSlab = Config::kSlab;
    const Index first = split_off<ceil_div(Config::kSlab, kBand)>(thread) * Index(kBand) + column;
    if (thread < size / kSlab && first < kSlab) body(Vectors{thread * kSlab, first, kSlab, column});
  }
}

}  // namespace baracuda::cuda
