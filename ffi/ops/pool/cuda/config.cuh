#pragma once

#include "base/window_reducers.h"
#include "cuda/device/config.cuh"
#include "ops/pool/cuda/arguments.h"
#include "ops/pool/window.h"

namespace baracuda::cuda {

// The constants that every pooling kernel has. source.cc gives their values.
template <typename Planned>
struct PoolConfig : KernelConfig<Planned, PoolArguments> {
  using Reducer = typename Planned::Reducer;
  using Input = typename Planned::Input;    // of x and dx
  using Output = typename Planned::Output;  // of y and dy
  using Accumulator = typename Planned::Accumulator;
  using SavedElement = typename Planned::SavedElement;
  static constexpr bool kIsTangent{Planned::kIsTangent};  // it reads what is saved
  static constexpr Saved kSaves{Planned::kSaves};
  static constexpr bool kWritesSaved = !kIsTangent && kSaves != Saved::kNothing;  // if forward
  static constexpr Windows<i64> kWindows = Planned::kWindows;
  static constexpr bool kCountPadding{Planned::kCountPadding};
  static constexpr double kDivisor{Planned::kDivisor};  // 0: each window divides by its own count
};

}  // namespace baracuda::cuda
