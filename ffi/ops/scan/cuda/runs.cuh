// What a thread does with a *run*: its kLines neighbouring positions of one column. inputs(line)
// gives a position's inputs.
#pragma once

#include "cuda/device/intrinsics.cuh"
#include "ops/reduce/cuda/accumulate.cuh"
#include "ops/scan/scanners.h"

namespace baracuda::cuda {

// Merging such totals for each element would take longer than moving it.
template <typename Config>
inline constexpr bool kSumsExponentials = kSame<typename Config::Total, ExponentialsTotal<float>>;

// Copies the first input of each line to `values`, and returns those for a total to absorb.
template <typename Inputs, int kLines>
BARACUDA_INLINE auto values_of(Inputs inputs, float (&values)[kLines]) {
  BARACUDA_UNROLL
  for (int line = 0; line < kLines; ++line) values[line] = inputs(line).at[0];
  return inputs_of(values, kLines, [](int) { return true; }, 0, [](int) { return 0; });
}

template <typename Config, typename Inputs>
BARACUDA_INLINE typename Config::Total total_of_run(Inputs inputs) {
  typename Config::Total total[1];
  if constexpr (kSumsExponentials<Config>) {
    float values[Config::kLines];
    accumulate(total, [&](auto absorb) { absorb(0, values_of(inputs, values)); });
  } else {
    total[0] = Config::Scanner::lift(inputs(0));
    BARACUDA_UNROLL
    for (int line = 1; line < Config::kLines; ++line)
      total[0].merge(Config::Scanner::lift(inputs(line)));
  }
  return total[0];
}

// Takes all of a run's exponentials from its highest peak, and plain logarithms of their sums.
// Returns whether that kept the digits that the results need. Far into a sequence it nearly always
// does. A half type needs so few that it nearly always does anywhere.
template <typename Config, typename Inputs, typename Emit>
BARACUDA_INLINE bool scan_from_one_peak(Inputs inputs, ExponentialsTotal<float> before, Emit emit) {
  constexpr bool kIsRough = kIsHalf<typename Config::Result>;
  constexpr float kLeastSum = kIsRough ? 0x1p-12f : 2, kLeastRoughResult = 0x1p-6f;
  float values[Config::kLines];
  const float of_run = Exponentials<float>::empty().peak_with(values_of(inputs, values));
  const float peak = maximum(of_run, before.peak);
  // The compiler then keeps the exponentials of `total_of_run`. Several columns' would not fit.
  const float top = Config::kVector == 1 ? of_run : peak, scale = exponential(top - peak);
  const float earlier = (before.rest + 1) * exponential(before.peak - peak);
  if (!(multiply_add(exponential(values[0] - top), scale, earlier) >= kLeastSum)) return false;
  float own = 0, nearest = kLeastRoughResult;
  BARACUDA_UNROLL
  for (int line = 0; line < Config::kLines; ++line) {
    own += exponential(values[line] - top);
    const float sum = multiply_add(own, scale, earlier);
    const float y = multiply_add(approximate_log2(sum), float(1 / kLog2OfE), peak);
    nearest = minimum(nearest, magnitude(y));
    emit(line, Fields<float, 3>{y, peak, inverse(sum)});
  }
  return !kIsRough || nearest == kLeastRoughResult;
}

// Calls emit(line, results). `total` is that of all earlier positions.
template <typename Config, typename Inputs, typename Emit>
BARACUDA_INLINE void scan_run(Inputs inputs, typename Config::Total total, Emit emit) {
  // In a shorter sequence of f32, nearly every warp would have to take both ways.
  if constexpr (kSumsExponentials<Config> &&
                (kIsHalf<typename Config::Result> || Config::kLength >= 2048)) {
    if (scan_from_one_peak<Config>(inputs, total, emit)) return;
  }
  BARACUDA_UNROLL
  for (int line = 0; line < Config::kLines; ++line) {
    const auto before = total;
    total.merge(Config::Scanner::lift(inputs(line)));
    emit(line, Config::Scanner::emit(inputs(line), before, total));
  }
}

}  // namespace baracuda::cuda
