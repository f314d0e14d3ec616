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

template <typename Config, typename Inputs>
BARACUDA_INLINE typename Config::Total total_of_run(Inputs inputs) {
  typename Config::Total total[1];
  if constexpr (kSumsExponentials<Config>) {
    float values[Config::kLines];
    BARACUDA_UNROLL
    for (int line = 0; line < Config::kLines; ++line) values[line] = inputs(line).at[0];
    accumulate(total, [&](auto absorb) {
      absorb(0,
             inputs_of(values, Config::kLines, [](int) { return true; }, 0, [](int) { return 0; }));
    });
  } else {
    total[0] = Config::Scanner::lift(inputs(0));
    BARACUDA_UNROLL
    for (int line = 1; line < Config::kLines; ++line)
      total[0].merge(Config::Scanner::lift(inputs(line)));
  }
  return total[0];
}

// Far into a sequence, the peak seldom rises. Returns whether it stays, and then emits.
template <typename Config, typename Inputs, typename Emit>
BARACUDA_INLINE bool scan_below_peak(Inputs inputs, ExponentialsTotal<float> before, Emit emit) {
  bool stays = before.rest >= 1;  // a smaller sum needs log1p
  BARACUDA_UNROLL
  for (int line = 0; line < Config::kLines; ++line) stays &= inputs(line).at[0] <= before.peak;
  if (!stays) return false;
  float own = 0;
  BARACUDA_UNROLL
  for (int line = 0; line < Config::kLines; ++line) {
    own += exponential(inputs(line).at[0] - before.peak);
    const float sum = (before.rest + 1) + own;
    const float y = multiply_add(approximate_log2(sum), float(1 / kLog2OfE), before.peak);
    emit(line, Fields<float, 3>{y, before.peak, inverse(sum)});
  }
  return true;
}

// Calls emit(line, results). `total` is that of all earlier positions.
template <typename Config, typename Inputs, typename Emit>
BARACUDA_INLINE void scan_run(Inputs inputs, typename Config::Total total, Emit emit) {
  // In a shorter sequence, nearly every warp would have to take both ways.
  if constexpr (kSumsExponentials<Config> && Config::kLength >= 2048) {
    if (scan_below_peak<Config>(inputs, total, emit)) return;
  }
  BARACUDA_UNROLL
  for (int line = 0; line < Config::kLines; ++line) {
    const auto before = total;
    total.merge(Config::Scanner::lift(inputs(line)));
    emit(line, Config::Scanner::emit(inputs(line), before, total));
  }
}

}  // namespace baracuda::cuda
