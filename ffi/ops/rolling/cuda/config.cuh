#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/fragment.cuh"
#include "ops/rolling/cuda/arguments.h"
#include "ops/rolling/cuda/layout.h"

namespace baracuda::cuda {

template <typename Planned>
struct RollingConfig : KernelConfig<Planned, RollingArguments> {
  using Plain = typename Planned::Roller;
  using Input = typename Planned::Input;
  using Result = typename Planned::Result;
  using A = If<kSame<Result, double>, double, float>;
  using SafeTotal = typename SafeOf<Plain>::template Total<A>;
  static constexpr RollingLayout kLayout = Planned::kLayout;
  static constexpr int kTeams{Planned::kTeams};  // in a block that rolls tiles
  static constexpr int kInputVector{Planned::kInputVector}, kResultVector{Planned::kResultVector};
  static constexpr bool kTakesRoot{Planned::kTakesRoot}, kHasDdof{Planned::kHasDdof};
  // A warp that totals pieces is so many lanes wide, and each takes a vector of columns.
  static constexpr int kPieceAcross{Planned::kPieceAcross}, kPieceVector{Planned::kPieceVector};

  // What stands outside the array.
  BARACUDA_INLINE static Input missing() {
    return narrowed<Input>(A(Plain::kSkipsNan ? not_a_number() : 0));
  }

  // Scratch holds each sample's pieces and then its gaps, all with a total for each column.
  BARACUDA_INLINE static SafeTotal* pieces(const RollingArguments& arguments, i64 sample) {
    constexpr i64 kInSample = (2 * kLayout.tiles.pairs() + kLayout.tiles.count()) * kLayout.columns;
    return static_cast<SafeTotal*>(arguments.scratch) + sample * kInSample;
  }
  BARACUDA_INLINE static SafeTotal* gaps(const RollingArguments& arguments, i64 sample) {
    constexpr i64 kPieces = 2 * kLayout.tiles.pairs() * kLayout.columns;
    return pieces(arguments, sample) + kPieces;
  }
};

}  // namespace baracuda::cuda
