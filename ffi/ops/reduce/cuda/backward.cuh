// The gradients of reductions. A thread writes its vectors of dx (see cuda/device/map.cuh), from
// the same vectors of x and the coefficients of their outputs.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/device/map.cuh"
#include "ops/reduce/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct ReduceBackwardConfig : ReduceConfig<Planned>, MapConfig<Planned> {
  static constexpr int kStatsChunk{
      Planned::kStatsChunk};  // bytes of an output's stats that move at once
};

template <typename Config>
struct AxisGradient {
  using Reducer = typename Config::Reducer;
  using Input = typename Config::Input;
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Coefficients = typename Reducer::template Outcome<A>;

  BARACUDA_INLINE static Index size(const ReduceArguments& arguments) {
    constexpr Index kElements = Config::kAxes.elements();
    return arguments.batch * kElements;
  }

  BARACUDA_INLINE static Index output_of(Index element) {
    constexpr auto kAxes = Config::kAxes;
    return kAxes.output_of(element);
  }

  BARACUDA_INLINE static Coefficients coefficients_of(const ReduceArguments& arguments,
                                                      Index output) {
    Coefficients given;
    BARACUDA_UNROLL
    for (int r = 0; r < Reducer::kResults; ++r) {
      const auto* const dy = static_cast<const typename Config::Output*>(arguments.y[r]);
      given.at[r] = widened<A>(load_element(dy + output));
    }
    if constexpr (Reducer::kStats > 0) {
      using Chunk = BitsOf<Config::kStatsChunk>;
      constexpr int kChunks = Reducer::kStats * sizeof(A) / sizeof(Chunk);
      const Chunk* const stats = static_cast<const Chunk*>(arguments.stats) + u64(output) * kChunks;
      Chunk chunks[kChunks];
      BARACUDA_UNROLL
      for (int i = 0; i < kChunks; ++i) chunks[i] = __ldg(stats + i);
      memcpy(given.at + Reducer::kResults, chunks, sizeof chunks);
    }
    return Reducer::template coefficients<A>(given, {Config::kDivisor, Config::kDdof});
  }

  template <int kLength>
  BARACUDA_INLINE static void load(const ReduceArguments& arguments, Index first,
                                   Fragment<Input, kLength>& x) {
    if (Reducer::kStats > 0) x.load_all(static_cast<const Input*>(arguments.x) + first);
  }

  // of_element(i) gives the coefficients for element i of the vector.
  template <int kLength, typename OfElement>
  BARACUDA_INLINE static void store(const ReduceArguments& arguments, Index first,
                                    const Fragment<Input, kLength>& x, OfElement of_element) {
    A dx[kLength];
    BARACUDA_UNROLL
    for (int i = 0; i < kLength; ++i) {
      dx[i] = Reducer::template gradient<A>(of_element(i), x.template get_widened<A>(i));
    }
    store_narrowed(static_cast<Input*>(arguments.dx) + first, dx);
  }
};

// For runs. dx is one flat array. A vector may end in the next run, or hold several short ones.
template <typename Config>
BARACUDA_INLINE void backward_rows(const ReduceArguments& arguments) {
  using G = AxisGradient<Config>;
  using Index = typename Config::Index;
  using Coefficients = typename G::Coefficients;
  for_own_vectors<Config>(G::size(arguments), [&](auto own) {
    constexpr int kLength = decltype(own)::kLength, kCount = decltype(own)::kCount;
    constexpr Index kRun = Config::kAxes.inner;
    constexpr int kOutputs = kRun % kLength == 0 ? 1 : kRun >= kLength ? 2 : kLength;
    // Vectors past the end repeat the first, so that no load waits on a branch.
    const auto start_of = [&](int v) { return own.has(v) ? own.at(v) : own.first; };
    Fragment<typename Config::Input, kLength> x[kCount] = {};
    Coefficients of_outputs[kCount][kOutputs];
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) G::load(arguments, start_of(v), x[v]);
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      BARACUDA_UNROLL
      for (int o = 0; o < kOutputs; ++o) {
        const Index element = start_of(v) + (kOutputs == 2 ? o * (kLength - 1) : o);
        of_outputs[v][o] = G::coefficients_of(arguments, G::output_of(element));
      }
    }
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      if (!own.has(v)) return;
      const Index left_in_run = kRun - own.at(v) % kRun;
      const auto store = [&](auto of_element) { G::store(arguments, own.at(v), x[v], of_element); };
      if constexpr (kOutputs != 2) {
        store([&](int i) { return of_outputs[v][i % kOutputs]; });
      } else if (kRun > 32 * kLength &&
                 left_in_run >= kLength) {  // most warps, where runs are long
        store([&](int) { return of_outputs[v][0]; });
      } else {
        store([&](int i) {
          Coefficients chosen;
          BARACUDA_UNROLL
          for (int f = 0; f < int(sizeof chosen / sizeof chosen.at[0]); ++f) {
            chosen.at[f] = i < left_in_run ? of_outputs[v][0].at[f] : of_outputs[v][1].at[f];
          }
          return chosen;
        });
      }
    }
  });
}

// For outputs that lie side by side. Within a slab of dx, the outputs of its elements repeat. A
// thread's vectors are a whole number of periods apart, so it finds its coefficients once.
template <typename Config>
BARACUDA_INLINE void backward_columns(const ReduceArguments& arguments) {
  using G = AxisGradient<Config>;
  using Index = typename Config::Index;
  for_own_vectors<Config>(G::size(arguments), [&](auto own) {
    constexpr int kLength = Config::kVector, kCount = Config::kUnroll;
    constexpr Index kRun = Config::kAxes.inner, kPeriod = Config::kAxes.pair[0].kept * kRun;
    Fragment<typename Config::Input, kLength> x[kCount] = {};
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      if (own.has(v)) G::load(arguments, own.slab + own.at(v), x[v]);
    }
    typename G::Coefficients of_elements[kLength];
    BARACUDA_UNROLL
    for (int i = 0; i < kLength; ++i) {
      const Index in_period =
          kPeriod % kLength ? (own.column + i) % kPeriod : own.column % kPeriod + i;
      of_elements[i] = G::coefficients_of(arguments, G::output_of(own.slab) + in_period / kRun);
    }
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      if (!own.has(v)) return;
      G::store(arguments, own.slab + own.at(v), x[v], [&](int i) { return of_elements[i]; });
    }
  });
}

}  // namespace baracuda::cuda
