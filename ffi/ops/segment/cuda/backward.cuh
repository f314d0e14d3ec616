// A thread takes kUnroll vectors of dx, a block's worth apart. For each it loads the row's id, and
// then the cotangent and the stats of that segment.
#pragma once

#include "ops/segment/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct SpreadConfig : SegmentConfig<Planned> {};

template <typename Config>
BARACUDA_INLINE void spread_segments(const SegmentArguments& arguments) {
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Input = typename Config::Input;
  using Output = typename Config::Output;
  using Reducer = typename Config::Reducer;
  constexpr int kVector = Config::kVector, kUnroll = Config::kUnroll, kStats = Config::kStats;
  constexpr Index kWidth = Config::kWidth;
  const Index size = arguments.batch * arguments.rows * kWidth;
  const auto at = [](int i) {
    return ((Index(blockIdx.x) * kUnroll + i) * Config::kBlockThreads + Index(threadIdx.x)) *
           kVector;
  };

  u32 ids[kUnroll];
  typename Config::template Vector<Input> x[kUnroll] = {};
  BARACUDA_UNROLL
  for (int i = 0; i < kUnroll; ++i) {
    ids[i] = at(i) < size ? __ldg(arguments.ids + at(i) / kWidth) : -1;
    if (kStats > 0 && at(i) < size) x[i].load_all(static_cast<const Input*>(arguments.x) + at(i));
  }
  typename Config::template Vector<Output> dy[kUnroll] = {};
  typename Config::template Vector<A> stats[kUnroll][greatest(Reducer::kStats, 1)] = {};
  BARACUDA_UNROLL
  for (int i = 0; i < kUnroll; ++i) {
    if (ids[i] >= arguments.segments) continue;
    const Index sample = arguments.batch > 1 ? at(i) / kWidth / Index(arguments.rows) : 0;
    const Index own =
        (sample * Index(arguments.segments) + Index(ids[i])) * kWidth + at(i) % kWidth;
    dy[i].load_all(static_cast<const Output*>(arguments.y) + own);
    BARACUDA_UNROLL
    for (int s = 0; s < kStats; ++s)
      stats[i][s].load_all(static_cast<const A*>(arguments.stats[s]) + own);
  }
  BARACUDA_UNROLL
  for (int i = 0; i < kUnroll; ++i) {
    typename Config::template Vector<Input> dx;
    dx.set_rounded([&](int v) {
      typename Reducer::template Outcome<A> given{dy[i].template get_widened<A>(v)};
      BARACUDA_UNROLL
      for (int s = 0; s < Reducer::kStats; ++s)
        given.at[1 + s] = s < kStats ? stats[i][s].get(v) : 1;
      // The caller has divided dy by the number of rows, where that is needed.
      const A gradient = Reducer::template gradient<A>(
          Reducer::template coefficients<A>(given, {1, 0}), x[i].template get_widened<A>(v));
      return ids[i] < arguments.segments ? gradient : A{};
    });
    if (at(i) < size) dx.store_all(static_cast<Input*>(arguments.dx) + at(i));
  }
}

}  // namespace baracuda::cuda
