#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/fragment.cuh"
#include "ops/segment/counts.h"
#include "ops/segment/cuda/arguments.h"

namespace baracuda::cuda {

template <typename Planned>
struct SegmentConfig : KernelConfig<Planned, typename Planned::Arguments> {
  using Reducer = typename Planned::Reducer;
  using Input = typename Planned::Input;    // of x and dx
  using Output = typename Planned::Output;  // of y and dy
  using Accumulator = typename Planned::Accumulator;
  static constexpr i64 kWidth{Planned::kWidth};
  static constexpr int kVector{Planned::kVector};  // neighbouring elements that a thread takes
  static constexpr int kChunk{Planned::kChunk};    // those of one move
  static constexpr int kUnroll{Planned::kUnroll};  // vectors that a thread has in flight
  static constexpr int kStats{Planned::kStats};    // as SegmentCall counts them

  template <typename T>
  using Vector = Fragment<T, kVector, kChunk>;
};

}  // namespace baracuda::cuda
