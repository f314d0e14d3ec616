// The maxima or minima of narrow rows need no sort, because their order changes no bit. A thread
// takes elements that lie a grid apart, and raises its segment's *key* with an integer atomic. If
// the keys of a sample fit in shared memory, each block first has its own. Until the last launch,
// y holds keys.
#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/fragment.cuh"
#include "ops/segment/cuda/arguments.h"
#include "ops/segment/keys.h"

namespace baracuda::cuda {

template <typename Planned>
struct ExtremesConfig : KernelConfig<Planned, SegmentArguments> {
  using Input = typename Planned::Input;
  using Accumulator = typename Planned::Accumulator;  // of 32 bits
  static constexpr bool kReversed{Planned::kReversed};
  static constexpr i64 kWidth{Planned::kWidth};
  static constexpr int kUnroll{Planned::kUnroll};
  static constexpr int kSharedKeys{Planned::kSharedKeys};  // or 0
};

template <typename Config, typename Change>
BARACUDA_INLINE void change_each_key(const SegmentArguments& arguments, Change change) {
  const i64 at = i64(blockIdx.x) * Config::kBlockThreads + threadIdx.x;
  if (at < arguments.batch * arguments.segments * Config::kWidth)
    change(static_cast<u32*>(arguments.y)[at]);
}

template <typename Config>
BARACUDA_INLINE void clear_keys(const SegmentArguments& arguments) {
  change_each_key<Config>(
      arguments, [](u32& key) { key = key_of_rank(lowest_rank<typename Config::Accumulator>()); });
}

template <typename Config>
BARACUDA_INLINE void finish_keys(const SegmentArguments& arguments) {
  change_each_key<Config>(arguments, [](u32& key) {
    key = bit_cast<u32>(ranked<Config::kReversed>(rank_of_key<typename Config::Accumulator>(key)));
  });
}

// Few elements win, so it looks first. A key that is out of date can only be too low.
BARACUDA_INLINE void raise_global(u32* key, u32 to) {
  if (to > __ldca(key)) atomicMax(key, to);
}

template <typename Config>
BARACUDA_INLINE void raise_keys(const SegmentArguments& arguments) {
  using Index = typename Config::Index;
  using Input = typename Config::Input;
  constexpr int kThreads = Config::kBlockThreads, kUnroll = Config::kUnroll;
  constexpr Index kWidth = Config::kWidth;
  const Index blocks = gridDim.x / arguments.batch, sample = blockIdx.x / blocks;
  const Index size = arguments.rows * kWidth, count = arguments.segments * kWidth;
  const Input* const x = static_cast<const Input*>(arguments.x) + sample * size;
  const i32* const ids = arguments.ids + sample * arguments.rows;
  u32* const keys = static_cast<u32*>(arguments.y) + sample * count;

  __shared__ u32 own[greatest(Config::kSharedKeys, 1)];
  if constexpr (Config::kSharedKeys > 0) {
    for (int i = threadIdx.x; i < count; i += kThreads) own[i] = 0;
    __syncthreads();
  }
  BARACUDA_COLD_LOOP
  for (Index first = blockIdx.x % blocks * kThreads * kUnroll + threadIdx.x; first < size;
       first += blocks * kThreads * kUnroll) {
    Input elements[kUnroll];
    u32 segments[kUnroll];
    const auto place = [=](int i) { return least(first + i * kThreads, size - 1); };  // may repeat
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) {
      elements[i] = load_element(x + place(i));
      segments[i] = __ldg(ids + place(i) / kWidth);
    }
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) {
      if (segments[i] >= arguments.segments) continue;
      const Index at = Index(segments[i]) * kWidth + place(i) % kWidth;
      const u32 key = key_of_rank(
          ranked<Config::kReversed>(widened<typename Config::Accumulator>(elements[i])));
      if constexpr (Config::kSharedKeys == 0) {
        raise_global(keys + at, key);
      } else if (key > static_cast<const volatile u32&>(own[at])) {
        atomicMax(own + at, key);
      }
    }
  }
  if constexpr (Config::kSharedKeys > 0) {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kThreads) raise_global(keys + i, own[i]);
  }
}

}  // namespace baracuda::cuda
