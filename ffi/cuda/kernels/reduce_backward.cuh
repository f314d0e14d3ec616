// The gradients of reductions. A thread writes aligned vectors of dx, kBunch at a time, from the
// same vectors of x and the shares of their outputs.
#pragma once

#include "common/axis_reducers.h"
#include "common/folded_axes.h"
#include "cuda/kernels/arguments.h"
#include "cuda/kernels/vectors.cuh"

namespace baracuda::cuda {

template <typename Config>
struct Spreading {
  using Reducer = typename Config::Reducer;
  using Input = typename Config::Input;
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Share = typename Reducer::template Outcome<A>;
  template <int kCount>
  using Vector = LoadedVector<Input, kCount, kCount * sizeof(Input)>;

  BARACUDA_INLINE static Share share_of(const ReduceArguments& arguments, Index output) {
    using Output = typename Config::Output;
    Share given;
    BARACUDA_UNROLL
    for (int r = 0; r < Reducer::kResults; ++r) {
      const auto* const dy = static_cast<const BitsOf<sizeof(Output)>*>(arguments.y[r]);
      given.at[r] = widened<A>(bit_cast<Output>(__ldg(dy + output)));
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
    return Reducer::template share<A>(given, {Config::kDivisor, Config::kDdof});
  }

  template <int kCount>
  BARACUDA_INLINE static void load(const ReduceArguments& arguments, Index first,
                                   Vector<kCount>& x) {
    if (Reducer::kStats > 0) x.load(static_cast<const Input*>(arguments.x) + first);
  }

  // share_at(i) is for element i of the vector.
  template <int kCount, typename ShareAt>
  BARACUDA_INLINE static void store(const ReduceArguments& arguments, Index first,
                                    const Vector<kCount>& x, ShareAt share_at) {
    A dx[kCount];
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      dx[i] = Reducer::template gradient<A>(share_at(i), x.template widened_at<A>(i));
    }
    store_narrowed(static_cast<Input*>(arguments.dx) + first, dx);
  }
};

// For runs. A block takes a flat stretch of dx, and its threads take the vectors in turn. A vector
// may end in the next run, or hold several short ones.
template <typename Config>
BARACUDA_INLINE void spread_rows(const ReduceArguments& arguments) {
  using S = Spreading<Config>;
  using Index = typename Config::Index;
  using Share = typename S::Share;
  constexpr int kVector = Config::kVector, kBunch = Config::kBunch;
  constexpr Index kRun = Config::kAxes.inner, kElements = Config::kAxes.elements();
  constexpr Index kStep = Config::kBlockThreads * kVector;
  const auto share_at = [&](Index element) {
    constexpr auto kAxes = Config::kAxes;
    return S::share_of(arguments, kAxes.output_of(element));
  };
  const Index size = arguments.batch * kElements, whole = size - size % kVector;
  const Index first = blockIdx.x * (kStep * kBunch) + threadIdx.x * kVector;

  if (kElements % kVector > 0 && first / kVector < size - whole) {
    const Index element = whole + first / kVector;
    typename S::template Vector<1> x;
    S::template load<1>(arguments, element, x);
    S::template store<1>(arguments, element, x, [&](int) { return share_at(element); });
  }
  if (first >= whole) return;

  // Vectors past the end repeat this thread's first, so that no load waits on a branch.
  constexpr int kShares = kRun % kVector == 0 ? 1 : kRun >= kVector ? 2 : kVector;
  typename S::template Vector<kVector> x[kBunch];
  Share shares[kBunch][kShares];
  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) {
    const Index at = first + v * kStep < whole ? first + v * kStep : first;
    S::template load<kVector>(arguments, at, x[v]);
  }
  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) {
    const Index at = first + v * kStep < whole ? first + v * kStep : first;
    BARACUDA_UNROLL
    for (int s = 0; s < kShares; ++s) {
      shares[v][s] = share_at(at + (kShares == 2 ? s * (kVector - 1) : s));
    }
  }
  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) {
    const Index at = first + v * kStep, left_in_run = kRun - at % kRun;
    if (at >= whole) return;
    const auto store = [&](auto share_at) {
      S::template store<kVector>(arguments, at, x[v], share_at);
    };
    if constexpr (kShares != 2) {
      store([&](int i) { return shares[v][i % kShares]; });
    } else if (kRun > 32 * kVector && left_in_run >= kVector) {  // most warps, where runs are long
      store([&](int) { return shares[v][0]; });
    } else {
      store([&](int i) {
        Share share;
        BARACUDA_UNROLL
        for (int f = 0; f < int(sizeof share / sizeof share.at[0]); ++f) {
          share.at[f] = i < left_in_run ? shares[v][0].at[f] : shares[v][1].at[f];
        }
        return share;
      });
    }
  }
}

// For outputs that lie side by side. Within a slab of dx, the outputs of its elements repeat. A
// thread's vectors are kStep elements apart, a whole number of periods, so it finds its shares
// once.
template <typename Config>
BARACUDA_INLINE void spread_columns(const ReduceArguments& arguments) {
  using S = Spreading<Config>;
  using Index = typename Config::Index;
  constexpr int kVector = Config::kVector, kBunch = Config::kBunch;
  constexpr Index kRun = Config::kAxes.inner, kKept = Config::kAxes.pair[0].kept;
  constexpr Index kPeriod = kKept * kRun, kSlab = kPeriod * Config::kAxes.pair[0].reduced;
  constexpr Index kStep = Config::kStep, kAcross = kStep / kVector;
  constexpr Index kBand = kStep * kBunch, kBands = (kSlab + kBand - 1) / kBand;
  constexpr Index kSlabs = Config::kAxes.elements() / kSlab;
  constexpr auto kAxes = Config::kAxes;

  const Index thread = blockIdx.x * Index(Config::kBlockThreads) + threadIdx.x;
  const Index slab = thread / kAcross / kBands, column = thread % kAcross * kVector;
  if (slab >= Index(arguments.batch) * kSlabs) return;
  const Index start = slab * kSlab, first_output = kAxes.output_of(start);
  const Index place = thread / kAcross % kBands * kBand + column;

  typename S::template Vector<kVector> x[kBunch];
  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) {
    const Index at = place + v * kStep;
    if (at < kSlab) S::template load<kVector>(arguments, start + at, x[v]);
  }
  typename S::Share shares[kVector];
  BARACUDA_UNROLL
  for (int i = 0; i < kVector; ++i) {
    const Index in_period = kPeriod % kVector ? (column + i) % kPeriod : column % kPeriod + i;
    shares[i] = S::share_of(arguments, first_output + in_period / kRun);
  }

  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) {
    const Index at = place + v * kStep;
    if (at >= kSlab) return;
    S::template store<kVector>(arguments, start + at, x[v], [&](int i) { return shares[i]; });
  }
}

}  // namespace baracuda::cuda
