// A depthwise convolution. A thread takes kLanes neighbouring channels of kPixels neighbouring
// output pixels, and neighbouring threads take neighbouring channels. It goes through the taps once
// for all its pixels, and the cache serves the elements that their windows share.
#pragma once

#include "cuda/device/tensor_cores.cuh"
#include "ops/matmul/cuda/steps.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct DepthwiseConfig : ProductConfig<Planned> {
  static constexpr int kPixels{Planned::kPixels};
};

template <int kBytes>
BARACUDA_INLINE u32 load_bytes(const void* from) {
  return __ldg(static_cast<const If<kBytes == 4, u32, If<kBytes == 2, u16, u8>>*>(from));
}

template <typename Config>
BARACUDA_INLINE void convolve_channels(const ExpressionArguments& arguments) {
  using Index = typename Config::Index;
  using Byte = typename Config::A::Type;
  constexpr int kLanes = Config::kLanes, kPixels = Config::kPixels;
  constexpr Convolution kOwn = Config::kConvolution;
  constexpr i64 kTaps = kOwn.taps();
  const Index rows = arguments.inner, parts = ceil_div<Index>(rows, kPixels);
  Index part = Index(blockIdx.x) * Config::kBlockThreads + threadIdx.x;
  const Index column = split_off<Config::kColumns / kLanes>(part) * kLanes;
  const Index matrix = UnsignedOf<Index>(part) / parts, within = (part - matrix * parts) * kPixels;
  if (matrix * rows >= arguments.outer) return;
  const Index first = matrix * rows + within, last = matrix * rows + rows - 1;

  Patch<Index> patches[kPixels];
  u32 paddings[kPixels];
  BARACUDA_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    patches[p] = patch_of<Config>(least(first + p, last));
    paddings[p] =
        u8(Config::AZeroPoint::at(arguments, least(first + p, last), column)) * 0x01010101u;
  }
  const Byte* const x = Config::A::data(arguments) + column;
  const i8* const w = Config::B::data(arguments) + Config::B::offset(first) + column;
  i32 sums[kPixels][kLanes]{}, x_sums[kPixels][kLanes]{}, w_sums[kLanes]{};
#pragma unroll(kTaps <= 9 ? kTaps : kOwn.across.window <= 7 ? kOwn.across.window : 1)
  for (Index t = 0; t < kTaps; ++t) {
    const Patch<Index> tap = tap_at<Config>(t);
    const u32 weights = load_bytes<kLanes>(w + t * Index(Config::kColumns));
    BARACUDA_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      w_sums[lane] = add_byte_products<i8, i8>(w_sums[lane], weights, 1u << 8 * lane);
    }
    BARACUDA_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const Index at = UnsignedOf<Index>(patches[p].offset) + tap.offset;
      const u32 bytes =
          is_inside<Config>(patches[p], tap) ? load_bytes<kLanes>(x + at) : paddings[p];
      BARACUDA_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[p][lane] =
            add_byte_products<Byte, i8>(sums[p][lane], bytes, weights & 0xffu << 8 * lane);
        if (!Config::BZeroPoint::kIsGiven) continue;
        x_sums[p][lane] = add_byte_products<Byte, i8>(x_sums[p][lane], bytes, 1u << 8 * lane);
      }
    }
  }

  Steps<Config> steps(arguments, column);
  BARACUDA_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    const Index row = least(first + p, last);
    const u32 of_x = Config::AZeroPoint::at(arguments, row, column);
    BARACUDA_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const u32 of_w = Config::BZeroPoint::at(arguments, first, column + lane);
      sums[p][lane] =
          without_zero_points(sums[p][lane], kTaps, of_x, x_sums[p][lane], of_w, w_sums[lane]);
    }
    steps.run(row, sums[p]);
  }
  if (!steps.has_overflowed()) return;
  BARACUDA_COLD_LOOP
  for (int i = 0; i < kPixels * kLanes; ++i) {
    i32 own = 0;  // indexing would move the sums out of the registers
    BARACUDA_UNROLL
    for (int j = 0; j < kPixels * kLanes; ++j) own = i == j ? sums[j / kLanes][j % kLanes] : own;
    steps.run_exactly(least<Index>(first + i / kLanes, last), i % kLanes, own);
  }
}

}  // namespace baracuda::cuda
