// Where a thread of a tiled kernel works. The result is cut into equal tiles, numbered in memory
// order, and thread i takes tile i, so a warp touches neighbouring memory.
#pragma once

#include "cuda/device/indices.cuh"
#include "ops/pool/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Config>
struct PoolThread {
  using Index = typename Config::Index;

  bool idle;
  Windows<Index> windows;
  Index channels;
  Index sample, tile_d = 0, tile_h = 0, tile_w = 0, channel = 0;

  BARACUDA_INLINE explicit PoolThread(const TiledExtents& extents)
      : PoolThread(extents, first_of_block(extents) + threadIdx.x) {
    if (Config::kStagesResults) idle |= threadIdx.x >= u32(extents.block_threads);
  }

  // The elements of the result that the block's tiles cover. start(thread) is where one begins.
  template <typename Start>
  BARACUDA_INLINE static Range<Index> elements_of_block(const TiledExtents& extents, Start start) {
    const Index first = first_of_block(extents);
    const Index end = least<Index>(first + extents.block_threads, extents.threads);
    return {start(PoolThread(extents, first)), start(PoolThread(extents, end))};
  }

  BARACUDA_INLINE PoolThread(const TiledExtents& extents, Index number) {
    constexpr Windows<i64> kWindows = Config::kWindows;
    sample = number;
    idle = sample >= Index(extents.threads);
    channels = Config::kWholePixels ? Config::kTileChannels : extents.channels;
    if (!Config::kWholePixels) channel = take(extents.channel_tiles) * Config::kTileChannels;
    enter(kWindows.w, extents.w, windows.w, tile_w);
    if (Config::kRank > 1) enter(kWindows.h, extents.h, windows.h, tile_h);
    if (Config::kRank > 2) enter(kWindows.d, extents.d, windows.d, tile_d);
  }

  // Where a row of this thread's sample starts, in x or dx. It may wrap for a row outside them.
  BARACUDA_INLINE Index input_row(Index id, Index ih) const {
    return ((UnsignedOf<Index>(sample) * windows.d.size + id) * windows.h.size + ih) *
           (windows.w.size * channels);
  }

  // The same in y, dy or the offsets.
  BARACUDA_INLINE Index output_row(Index od, Index oh) const {
    return ((UnsignedOf<Index>(sample) * windows.d.outputs + od) * windows.h.outputs + oh) *
           (windows.w.outputs * channels);
  }

  // The winner of a window until some tap beats the identity.
  BARACUDA_INLINE u32 first_real_tap(Index od, Index oh, Index ow) const {
    const Range<Index> kd = windows.d.real_taps(od), kh = windows.h.real_taps(oh),
                       kw = windows.w.real_taps(ow);
    if (kd.empty() || kh.empty() || kw.empty()) return kNoTap;
    return windows.tap(kd.begin, kh.begin, kw.begin);
  }

 private:
  BARACUDA_INLINE static Index first_of_block(const TiledExtents& extents) {
    return Index(blockIdx.x) *
           Index(Config::kStagesResults ? extents.block_threads : Config::kBlockThreads);
  }

  // The sample is what remains of the thread's number.
  BARACUDA_INLINE Index take(const Divider& tiles) { return split_off(sample, tiles); }

  BARACUDA_INLINE void enter(WindowAxis<i64> constants, const AxisExtents& extents,
                             WindowAxis<Index>& axis, Index& tile) {
    axis = constants.as<Index>();
    axis.size = extents.size;
    axis.outputs = extents.outputs;
    tile = take(extents.tiles);
  }
};

// The tap that lies at `distance` from a window's start, or -1.
BARACUDA_INLINE constexpr int tap_at(WindowAxis<i64> axis, i64 distance) {
  const bool hits = distance >= 0 && distance < axis.extent() && distance % axis.dilation == 0;
  return hits ? distance / axis.dilation : -1;
}

}  // namespace baracuda::cuda
