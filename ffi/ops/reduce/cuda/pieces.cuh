// Merges the pieces of a long reduction. A team of threads takes one output, and its members take
// the pieces' totals in turn.
#pragma once

#include "ops/reduce/cuda/axis_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct PiecesConfig : ForwardConfig<Planned> {
  static constexpr int kTeam{Planned::kTeam};  // threads for each output
};

template <typename Config>
BARACUDA_INLINE void reduce_pieces(const ReduceArguments& arguments) {
  using R = AxisReduction<Config>;
  using Index = typename Config::Index;
  using Total = typename R::Total;
  constexpr int kTeam = Config::kTeam, kUnroll = Config::kUnroll;
  constexpr i64 kOutputs = Config::kAxes.outputs();
  const Index outputs = arguments.batch * kOutputs;
  const Index output = blockIdx.x * Index(Config::kBlockThreads / kTeam) + threadIdx.x / kTeam;
  const auto* const partials = R::partials_of(arguments, least(output, outputs - 1));

  wait_for_previous_kernel();
  Total total = Total::empty();
  for (Index first = threadIdx.x % kTeam; first < Config::kPieces; first += kTeam * kUnroll) {
    Total loaded[kUnroll];
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) {
      const Index piece = first + i * kTeam;
      loaded[i] = piece < Config::kPieces ? bit_cast<Total>(partials[piece]) : Total::empty();
    }
    BARACUDA_UNROLL
    for (int i = 1; i < kUnroll; ++i) loaded[0].merge(loaded[i]);
    total.merge(loaded[0]);
  }
  total = merged_in_team<Config, kTeam>(total, MergeTotals{});
  if (threadIdx.x % kTeam == 0 && output < outputs)
    R::template write<1>(arguments, output, {total});
}

}  // namespace baracuda::cuda
