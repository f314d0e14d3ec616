// Evaluates an expression that has no reduction on a thread's vectors of the flat domain (see
// cuda/device/map.cuh). The planner spaces those so that most broadcast operands are the same for
// all of them. The thread loads kBatch vectors at a time. If a checked operation overflows, it then
// does its vectors again, one element at a time, with the ExactProgram.
#pragma once

#include "cuda/device/map.cuh"
#include "expression/cuda/views.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct EvaluateConfig : KernelConfig<Planned, ExpressionArguments>, MapConfig<Planned> {
  template <int kLanes>
  using Program = typename Planned::template Program<kLanes>;
  static constexpr int kBatch{Planned::kBatch};  // it divides kUnroll
  static constexpr bool kIsChecked{Planned::kIsChecked};
  using Programs = Planned;  // which has an ExactProgram if kIsChecked
};

// Given the Vectors and not their bounds, NVRTC 13.0 delays the loads of the usual path, which then
// takes 5% longer.
template <typename Config, typename Vectors, typename Index>
BARACUDA_INLINE void evaluate_exactly(const ExpressionArguments& arguments, Index first,
                                      Index end) {
  using Program = typename Config::Programs::template ExactProgram<1>;
  BARACUDA_COLD_LOOP
  for (int v = 0; v < Vectors::kCount && first < end; ++v, first += Config::kSpacing) {
    BARACUDA_COLD_LOOP
    for (Place<Index> place{0, first}; place.inner < first + Vectors::kLength; ++place.inner) {
      evaluate_point<Program>(arguments, place, {});
    }
  }
}

template <typename Config, typename Vectors>
BARACUDA_INLINE void evaluate_on(const ExpressionArguments& arguments, Vectors own) {
  using Index = typename Config::Index;
  using Program = typename Config::template Program<Vectors::kLength>;
  constexpr int kBatch = least(Config::kBatch, Vectors::kCount);
  const auto no_terms = [](auto...) {};
  // Vectors past the end repeat the first of their batch, so that no load waits on a branch.
  const auto place = [&](Index first, int v) {
    return Place<Index>{0, own.slab + own.at(v == 0 || own.has(first + v) ? first + v : first)};
  };
  Program program;
  typename Program::Loaded loaded[kBatch];
  const auto load = [&](Index first) {
    BARACUDA_UNROLL
    for (int v = 0; v < kBatch; ++v)
      program.template load<0>(arguments, place(first, v), loaded[v]);
  };
  load(0);  // it is in flight while the held nodes wait for their own operands
  program.start(arguments, place(0, 0));
  program.template hold<0>(arguments, place(0, 0), true, no_terms);
#pragma unroll 1
  for (Index first = 0;;) {
    BARACUDA_UNROLL
    for (int v = 0; v < kBatch; ++v) {
      program.template compute<0>(arguments, place(first, v), true, loaded[v], no_terms, no_terms);
    }
    first += kBatch;
    if (first >= Vectors::kCount || !own.has(first)) break;
    load(first);
  }
  if constexpr (Config::kIsChecked) {
    if (program.overflows >> 31) {
      evaluate_exactly<Config, Vectors>(arguments, own.slab + own.first, own.slab + own.end);
    }
  }
}

template <typename Config>
BARACUDA_INLINE void evaluate(const ExpressionArguments& arguments) {
  for_own_vectors<Config, true>(typename Config::Index(arguments.inner),
                                [&](auto own) { evaluate_on<Config>(arguments, own); });
}

}  // namespace baracuda::cuda
