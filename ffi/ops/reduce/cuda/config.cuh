// The constants that the kernels of reductions have in common. source.cc gives their values.
#pragma once

#include "base/skipping_reducers.h"
#include "cuda/device/config.cuh"
#include "ops/reduce/collapsed_axes.h"
#include "ops/reduce/cuda/arguments.h"

namespace baracuda::cuda {

template <typename Planned>
struct ReduceConfig : KernelConfig<Planned, ReduceArguments> {
  using Reducer = typename Planned::Reducer;
  using Input = typename Planned::Input;    // of x and dx
  using Output = typename Planned::Output;  // of y and dy
  using Accumulator = typename Planned::Accumulator;
  static constexpr auto kAxes = Planned::kAxes;  // the CollapsedAxes of one sample
  static constexpr double kDivisor{
      Planned::kDivisor};  // this and the next are the reducer's Counts
  static constexpr double kDdof{Planned::kDdof};
};

template <typename Planned>
struct ForwardConfig : ReduceConfig<Planned> {
  static constexpr bool kHasStats{Planned::kHasStats};
  static constexpr i64 kPieces{
      Planned::kPieces};  // of each output; if there are several, their totals go to scratch
  static constexpr int kTotalAligned{Planned::kTotalAligned};  // bytes, of a total in scratch
  static constexpr int kUnroll{Planned::kUnroll};              // loads that a thread has in flight
};

// For the forward kernels that read x.
template <typename Planned>
struct ReadingConfig : ForwardConfig<Planned> {
  using Primal = typename Planned::Primal;  // the reducer whose tangent this sums, or void
  static constexpr double kPrimalDivisor{Planned::kPrimalDivisor};
  static constexpr bool kTestsNonzero{Planned::kTestsNonzero};  // an element stands for 1 or 0
  static constexpr int kVector{Planned::kVector};  // elements that a thread loads at once
  static constexpr int kAligned{
      Planned::kAligned};  // bytes, of which a vector's address is a multiple
  static constexpr bool kHasMask{Planned::kHasMask};
  static constexpr int kMaskAligned{Planned::kMaskAligned};  // likewise
  static constexpr bool kOverhangs{
      Planned::kOverhangs};  // a row's last vector reaches past its end
};

}  // namespace baracuda::cuda
