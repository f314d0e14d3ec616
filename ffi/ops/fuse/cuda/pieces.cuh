// Merges the totals that the pieces left in scratch, and computes what follows from them.
// Neighbouring threads have neighbouring outputs, and the members of a team take the pieces in
// turn.
#pragma once

#include "ops/fuse/cuda/totals.cuh"

namespace baracuda::cuda {

template <typename Config, typename... R>
BARACUDA_INLINE void merge_pieces_of(const ExpressionArguments& arguments,
                                     TypeList<TypeList<R...>>) {
  using Index = typename Config::Index;
  using Totals = StageTotals<Config, R...>;
  constexpr int kUnroll = 4;
  const Index number = Index(blockIdx.x) * Config::kTasks + threadIdx.x % Config::kTasks;
  const Index output = least<Index>(number, arguments.outer - 1);
  const int member = threadIdx.x / Config::kTasks, pieces = arguments.pieces;

  typename Config::Program program;
  program.start(arguments, {output, 0});
  Totals totals;
  totals.for_each([](auto& own, int) { own.totals[0] = own.empty(); });
  wait_for_previous_kernel();
#pragma unroll 1
  for (int first = member; first < pieces; first += kUnroll * Config::kTeam) {
    totals.for_each([&](auto& own, int word) {
      decltype(own.empty()) loaded[kUnroll];
      BARACUDA_UNROLL
      for (int i = 0; i < kUnroll; ++i) {
        const int piece = least(first + i * Config::kTeam, pieces - 1);
        read_words(partials_of<Totals::kWords>(arguments, arguments.outer, output, piece) + word,
                   loaded[i]);
      }
      BARACUDA_UNROLL
      for (int i = 1; i < kUnroll; ++i) {
        if (first + i * Config::kTeam < pieces) loaded[0] = merged(loaded[0], loaded[i]);
      }
      own.totals[0] = first == member ? loaded[0] : merged(own.totals[0], loaded[0]);
    });
  }
  totals.for_each([](auto& own, int) { own.merge_team(); });
  if (member > 0 || number > output) return;
  program.template hold<0>(arguments, {output, 0}, true, totals);
}

template <typename Config>
BARACUDA_INLINE void merge_pieces(const ExpressionArguments& arguments) {
  merge_pieces_of<Config>(arguments, typename Config::Program::Stages{});
}

}  // namespace baracuda::cuda
