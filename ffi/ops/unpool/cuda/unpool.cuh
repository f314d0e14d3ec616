// Unpooling. Positions and pixels of the indices are numbered through the whole batch. A block owns
// kTile positions of the planes by kWidth channels. It reads every index that could point there,
// and finds the last to claim each position with an integer maximum in shared memory. For large
// planes, a first kernel notes where each run of indices points, so that a block can skip most.
#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/intrinsics.cuh"
#include "cuda/device/team.cuh"
#include "ops/unpool/cuda/arguments.h"

namespace baracuda::cuda {

template <typename Planned>
struct UnpoolConfig : KernelConfig<Planned, UnpoolArguments> {
  using Bits = typename Planned::Bits;    // an unsigned integer as wide as a value
  using Given = typename Planned::Given;  // the type of the indices
  static constexpr bool kForward{Planned::kForward};
  static constexpr i64 kPositions{Planned::kPositions};  // of a plane
  static constexpr i64 kOutputs{Planned::kOutputs};      // indices for each plane
  static constexpr i64 kChannels{Planned::kChannels};
  static constexpr int kWidth{Planned::kWidth};
  static constexpr int kTile{Planned::kTile};
  static constexpr bool kUsesRanges{Planned::kUsesRanges};  // which unpool_ranges has written
};

template <typename Config>
struct Claim {
  using Index = typename Config::Index;
  static constexpr Index kPositions = Config::kPositions, kOutputs = Config::kOutputs;

  Index element, position;
  u32 number;  // from 1 within its plane; 0 for an index out of range

  BARACUDA_INLINE Claim(const UnpoolArguments& arguments, Index pixel, Index channel)
      : element(pixel * Index(Config::kChannels) + channel) {
    const auto index =
        __ldg(static_cast<const typename Config::Given*>(arguments.indices) + element);
    const Index own = pixel % kOutputs;
    const bool valid = index >= 0 && index < kPositions;
    // An index out of range needs a block to zero its gradient: one near its neighbours'.
    position =
        pixel / kOutputs * kPositions + (valid ? Index(index) : own * (kPositions / kOutputs));
    number = valid ? own + 1 : 0;
  }
};

// A block's threads lie over kWidth channels of several pixels.
template <typename Config>
struct UnpoolThread {
  using Index = typename Config::Index;
  static constexpr int kWidth = Config::kWidth, kPixelsAtOnce = Config::kBlockThreads / kWidth;
  static constexpr u32 kGroups = ceil_div<i64>(Config::kChannels, kWidth);

  u32 group = blockIdx.x % kGroups;
  Index block = blockIdx.x / kGroups;
  int lane = threadIdx.x % kWidth, first = threadIdx.x / kWidth;
  Index channel = Index(group) * kWidth + lane;
  bool works = first < kPixelsAtOnce && channel < Config::kChannels;

  // Calls visit(claim) for this thread's part of `pixels`, with several loads in flight.
  template <typename Visit>
  BARACUDA_INLINE void for_claims(const UnpoolArguments& arguments, Range<Index> pixels,
                                  Visit visit) const {
    for (Index pixel = pixels.begin + first; works && pixel < pixels.end;
         pixel += 4 * kPixelsAtOnce) {
      const auto claim = [&](int i) {
        return Claim<Config>(arguments, least<Index>(pixel + i * kPixelsAtOnce, pixels.end - 1),
                             channel);
      };
      const Claim<Config> claims[] = {claim(0), claim(1), claim(2), claim(3)};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (pixel + i * kPixelsAtOnce < pixels.end) visit(claims[i]);
      }
    }
  }
};

// The least range that holds every thread's. Every thread of the block must call it, once.
template <typename Config>
BARACUDA_INLINE Range<i64> hull_of_block(Range<i64> own) {
  return merged_in_team<Config, Config::kBlockThreads, true>(own, [](Range<i64> a, Range<i64> b) {
    return Range<i64>{least(a.begin, b.begin), greatest(a.end, b.end)};
  });
}

BARACUDA_INLINE Range<i64> no_range() { return {1LL << 62, 0}; }

// A block finds the positions that one run of indices points at.
template <typename Config>
BARACUDA_INLINE void unpool_ranges(const UnpoolArguments& arguments) {
  using Index = typename Config::Index;
  const UnpoolThread<Config> thread;
  const i64 begin = thread.block * arguments.run_length;
  const i64 end = least(begin + arguments.run_length, arguments.batch * Config::kOutputs);
  Range<i64> range = no_range();
  thread.for_claims(arguments, {Index(begin), Index(end)}, [&](const Claim<Config>& claim) {
    range = {least<i64>(range.begin, claim.position), greatest<i64>(range.end, claim.position + 1)};
  });
  range = hull_of_block<Config>(range);
  if (threadIdx.x == 0) static_cast<Range<i64>*>(arguments.ranges)[blockIdx.x] = range;
}

// The pixels whose indices may point into `tile`.
template <typename Config, typename Index>
BARACUDA_INLINE Range<Index> candidates(const UnpoolArguments& arguments, Range<Index> tile) {
  constexpr Index kPositions = Config::kPositions, kOutputs = Config::kOutputs;
  const Range<Index> pixels{tile.begin / kPositions * kOutputs,
                            ((tile.end - 1) / kPositions + 1) * kOutputs};
  if constexpr (Config::kUsesRanges) {
    const UnpoolThread<Config> thread;
    const auto* ranges = static_cast<const Range<i64>*>(arguments.ranges) + thread.group;
    const Index length = arguments.run_length;
    Range<i64> near = no_range();
    for (i64 run = pixels.begin / length + threadIdx.x; run * length < pixels.end;
         run += Config::kBlockThreads) {
      const Range<i64> range = ranges[run * thread.kGroups];
      if (range.begin >= tile.end || range.end <= tile.begin) continue;
      near = {least(near.begin, run * length), (run + 1) * length};
    }
    near = hull_of_block<Config>(near);
    if (near.empty()) return {0, 0};
    return {Index(greatest<i64>(near.begin, pixels.begin)),
            Index(least<i64>(near.end, pixels.end))};
  } else {
    return pixels;
  }
}

template <typename Config>
BARACUDA_INLINE void unpool(const UnpoolArguments& arguments) {
  using Index = typename Config::Index;
  using Bits = typename Config::Bits;
  constexpr int kTile = Config::kTile, kWidth = Config::kWidth;
  constexpr Index kChannels = Config::kChannels;
  constexpr Index kPositions = Config::kPositions, kOutputs = Config::kOutputs;
  const Bits* __restrict__ source = static_cast<const Bits*>(arguments.source);
  Bits* __restrict__ result = static_cast<Bits*>(arguments.result);

  const UnpoolThread<Config> thread;
  const Index begin = thread.block * kTile;
  const Range<Index> tile{begin, least<Index>(begin + kTile, Index(arguments.batch) * kPositions)};
  __shared__ u32 owners[kTile * kWidth];
  const auto owner = [&](Index position) -> u32& {
    return owners[int(position - begin) * kWidth + thread.lane];
  };
  for (int i = threadIdx.x; i < kTile * kWidth; i += Config::kBlockThreads) owners[i] = 0;
  __syncthreads();

  if constexpr (kOutputs > 0) {
    const Range<Index> pixels = candidates<Config>(arguments, tile);
    thread.for_claims(arguments, pixels, [&](const Claim<Config>& claim) {
      if (tile.holds(claim.position)) atomicMax(&owner(claim.position), claim.number);
    });
    __syncthreads();
    if constexpr (!Config::kForward) {
      thread.for_claims(arguments, pixels, [&](const Claim<Config>& claim) {
        if (!tile.holds(claim.position)) return;
        const bool wins = claim.number != 0 && owner(claim.position) == claim.number;
        result[claim.element] =
            wins ? __ldg(source + (claim.position * kChannels + thread.channel)) : 0;
      });
    }
  }

  if constexpr (Config::kForward) {
    constexpr int kPixelsAtOnce = UnpoolThread<Config>::kPixelsAtOnce, kUnroll = 8;
    for (Index first = begin + thread.first; thread.works && first < tile.end;
         first += kUnroll * kPixelsAtOnce) {
      Bits values[kUnroll];
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        const Index position = first + i * kPixelsAtOnce;
        const u32 number = position < tile.end ? owner(position) : 0;
        const Index pixel = position / kPositions * kOutputs + (number - 1);
        values[i] = number != 0 ? __ldg(source + (pixel * kChannels + thread.channel)) : 0;
      }
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        const Index position = first + i * kPixelsAtOnce;
        if (position < tile.end) result[position * kChannels + thread.channel] = values[i];
      }
    }
  }
}

}  // namespace baracuda::cuda
