// Which part of the result a task of a sliding or routing kernel is. Tasks are numbered in memory
// order, so blocks that run together share their halos in the cache.
#pragma once

#include "cuda/device/fragment.cuh"
#include "ops/pool/cuda/config.cuh"
#include "ops/pool/cuda/separable/layout.h"

namespace baracuda::cuda {

// The constants that the sliding and routing kernels have in common.
template <typename Planned>
struct BandConfig : PoolConfig<Planned> {
  static constexpr bool kForward{Planned::kForward};
  static constexpr i64 kChannels{Planned::kChannels};
  static constexpr int kSharedBytes{Planned::kSharedBytes};
  // The source is x or dy, and the result y or dx. A thread takes a vector of elements, in moves
  // of as many as their alignment allows.
  static constexpr int kSourceVector{Planned::kSourceVector};
  static constexpr int kSourceMove{Planned::kSourceMove};
  static constexpr int kResultVector{Planned::kResultVector};
  static constexpr int kResultMove{Planned::kResultMove};
};

template <typename Config>
struct BandTask {
  using Index = typename Config::Index;

  bool exists;
  Index sample, plane, phase_h, phase_w;
  Index row, column, channel;  // the first ones; rows and columns are places in their phases

  BARACUDA_INLINE BandTask(const StripExtents& strips, int in_block) {
    constexpr Band kBand = Config::kLayout.band;
    constexpr SlidingAxis kH = SlidingAxis::of(Config::kWindows.h, Config::kForward);
    constexpr SlidingAxis kW = SlidingAxis::of(Config::kWindows.w, Config::kForward);
    constexpr i64 kPlanes = SlidingAxis::of(Config::kWindows.d, Config::kForward).results;
    sample = Index(blockIdx.x) * kBand.tasks + in_block;
    exists = kBand.tasks == 1 || sample < Index(strips.tasks);
    channel = split_off<ceil_div<i64>(Config::kChannels, kBand.channels)>(sample) * kBand.channels;
    phase_w = split_off<kW.phases()>(sample);
    column = split_off<ceil_div<i64>(kW.places(), kBand.columns)>(sample) * kBand.columns;
    phase_h = split_off<kH.phases()>(sample);
    row = kH.places() > kBand.rows ? split_off(sample, strips.count) * Index(strips.rows) : 0;
    plane = split_off<kPlanes>(sample);
  }

  BARACUDA_INLINE bool has_channel(int c) const {
    constexpr int kBlockChannels = Config::kLayout.band.channels;
    return exists &&
           (Config::kChannels % kBlockChannels == 0 || channel + c < Index(Config::kChannels));
  }
};

// The first window that may reach a phase from place `first` on. The stride or the dilation is 1.
template <typename Index>
struct FirstWindow {
  Index output;
  int start;  // in places from `first`

  // An undilated one is rounded down to a multiple of `alignment`.
  BARACUDA_INLINE FirstWindow(WindowAxis<Index> axis, Index phase, Index first, Index alignment) {
    const Index position = phase + first * axis.dilation;
    const Index earliest = position + axis.pad_low - axis.extent() + 1;
    output = axis.dilation > 1
                 ? earliest + ceil_div(greatest<Index>(-earliest, 0), axis.dilation) * axis.dilation
                 : ceil_div(greatest<Index>(earliest, 0), axis.stride) / alignment * alignment;
    start = (axis.start(output) - position) / axis.dilation;
  }
};

// It is exact for a byte, and wherever the tap times the divisor is below 2^32.
template <typename Offset, u64 kDivisor>
BARACUDA_INLINE u32 tap_quotient(u32 tap) {
  if constexpr (kDivisor == 1) return tap;
  if constexpr (sizeof(Offset) == 1) return tap * u32((1 << 16) / kDivisor + 1) >> 16;
  return __umulhi(tap, u32((1ULL << 32) / kDivisor + 1));
}

// Sets kCount cells, which must fill whole 16-byte vectors.
template <typename Config, int kCount, typename Value>
BARACUDA_INLINE void fill_shared(Value* cells, Value value) {
  constexpr int kEach = 16 / sizeof(Value);
  Cells<Value, kEach> filled;
#pragma unroll
  for (int i = 0; i < kEach; ++i) filled.of[i] = value;
  for_each_item<Config, kCount / kEach>(
      [&](int item, int) { reinterpret_cast<Cells<Value, kEach>*>(cells)[item] = filled; });
}

}  // namespace baracuda::cuda
