#pragma once

#include "expression/cuda/views.cuh"
#include "ops/matmul/layout.h"

namespace baracuda::cuda {

// An operand of the product, by its buffer and its strides along the rows of the result. A missing
// one has buffer -1.
template <typename T, int kBuffer, typename ByRow, i64 kColumnStride>
struct FactorOf {
  using Type = T;
  static constexpr bool kIsGiven = kBuffer >= 0;

  template <typename Index>
  BARACUDA_INLINE static Index offset(Index row) {
    return ByRow::offset(row);
  }

  BARACUDA_INLINE static const T* data(const ExpressionArguments& arguments) {
    return static_cast<const T*>(arguments.buffers[kBuffer]);
  }

  // For a zero point.
  template <typename Index>
  BARACUDA_INLINE static T at(const ExpressionArguments& arguments, Index row, Index column) {
    if constexpr (kIsGiven)
      return __ldg(data(arguments) + offset(row) + column * Index(kColumnStride));
    return 0;
  }
};

// `outer` of the arguments is the number of rows, and `inner` that of rows with the same b.
template <typename Planned>
struct ProductConfig : KernelConfig<Planned, ExpressionArguments> {
  using A = typename Planned::A;
  using B = typename Planned::B;
  using AZeroPoint = typename Planned::AZeroPoint;
  using BZeroPoint = typename Planned::BZeroPoint;
  // Of a matmul, only the channels and the groups mean anything: they are its depth, and 1.
  static constexpr Convolution kConvolution{Planned::kConvolution};
  static constexpr bool kConvolves{Planned::kConvolves};
  static constexpr i64 kColumns{Planned::kColumns};
  static constexpr int kLanes{Planned::kLanes};  // the columns that a thread finishes together
  using Program = typename Planned::template Program<kLanes>;
  static constexpr bool kIsChecked{Planned::kIsChecked};
  using Programs = Planned;  // which has an ExactProgram if kIsChecked
};

// With zero points p and q, sum((a - p) * (b - q)) = sum(a * b) - p * sum(b) - q * sum(a - p).
BARACUDA_INLINE i32 without_zero_points(u32 sum, u32 depth, u32 p, u32 a_sum, u32 q, u32 b_sum) {
  return sum - p * b_sum - q * (a_sum - depth * p);
}

// The first tap of a row's output pixel. Its offset in the input may lie outside that.
template <typename Index>
struct Patch {
  Index offset, y, x;
};

template <typename Config, typename Index>
BARACUDA_INLINE Patch<Index> patch_of(Index row) {
  constexpr Convolution kOwn = Config::kConvolution;
  const Index image = Config::A::offset(row);
  if constexpr (!Config::kConvolves) return {image, 0, 0};
  const Index x =
      split_off<kOwn.across.outputs>(row) * Index(kOwn.across.stride) - Index(kOwn.across.pad_low);
  const Index y =
      split_off<kOwn.down.outputs>(row) * Index(kOwn.down.stride) - Index(kOwn.down.pad_low);
  return {
      Index(image + (UnsignedOf<Index>(y) * Index(kOwn.across.size) + x) * Index(kOwn.channels)), y,
      x};
}

// How far a tap is from the first.
template <typename Config, typename Index>
BARACUDA_INLINE Patch<Index> tap_at(Index tap) {
  constexpr Convolution kOwn = Config::kConvolution;
  const Index x = split_off<kOwn.across.window>(tap) * Index(kOwn.across.dilation);
  const Index y = tap * Index(kOwn.down.dilation);
  return {Index((UnsignedOf<Index>(y) * Index(kOwn.across.size) + x) * Index(kOwn.channels)), y, x};
}

template <typename Config, typename Index>
BARACUDA_INLINE bool is_inside(Patch<Index> patch, Patch<Index> tap) {
  constexpr Convolution kOwn = Config::kConvolution;
  return is_below<Index>(patch.y + tap.y, kOwn.down.size) &&
         is_below<Index>(patch.x + tap.x, kOwn.across.size);
}

}  // namespace baracuda::cuda
