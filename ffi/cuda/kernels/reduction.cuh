// What the forward kernels of reductions share: fetching bunches, merging the totals of a team of
// threads, and writing results. Also the kernel that merges pieces.
#pragma once

#include "common/axis_reducers.h"
#include "common/folded_axes.h"
#include "cuda/kernels/arguments.h"
#include "cuda/kernels/vectors.cuh"

namespace baracuda::cuda {

// Lets the kernel that merges pieces start, so that its launch costs no time.
BARACUDA_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until that has ended and its writes are visible. Later loads must not be the read-only kind.
BARACUDA_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <typename Config>
struct Reduction {
  using Reducer = typename Config::Reducer;
  using Input = typename Config::Input;
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Total = typename Reducer::template Total<A>;
  using Result = If<Reducer::kFindsPosition, IntegersLike<A>, A>;
  static constexpr int kTotalWords = sizeof(Total) / 4;
  struct alignas(Config::kTotalAligned) Words {
    u32 at[kTotalWords];
  };

  // A thread's kBunch vectors, which it loads at once.
  class Fetch {
    using Vector = LoadedVector<Input, Config::kVector, Config::kAligned>;

   public:
    // Vector v starts at element offset(v), if is_wanted(v). It may overhang the end of a row.
    template <typename Offset, typename IsWanted>
    BARACUDA_INLINE void load(const ReduceArguments& arguments, Offset offset, IsWanted is_wanted) {
      constexpr i64 kElements = Config::kAxes.elements();
      const Input* const x = static_cast<const Input*>(arguments.x);
      const Index size = arguments.batch * kElements;
      bool could_stray = false;
      if constexpr (Vector::kShifts || Config::kOverhangs) {
        could_stray = offset(0) + 1 <= Vector::kBefore;
        BARACUDA_UNROLL
        for (int v = 0; v < Config::kBunch; ++v) {
          could_stray |= is_wanted(v) && offset(v) + Vector::kReach > size;
        }
      }
      if (could_stray) {
        BARACUDA_UNROLL
        for (int v = 0; v < Config::kBunch; ++v) {
          const int count = is_wanted(v) ? least<Index>(size - offset(v), Config::kVector) : 0;
          vectors_[v].load_singly(x + offset(v), count);
        }
      } else {
        BARACUDA_UNROLL
        for (int v = 0; v < Config::kBunch; ++v) {
          // The difference is often a constant, which then costs no instruction.
          if (is_wanted(v)) vectors_[v].load(x + offset(0) + Index(offset(v) - offset(0)));
        }
      }
    }

    BARACUDA_INLINE A value(int vector, int i) const {
      if constexpr (!Config::kTestsNonzero) {
        return vectors_[vector].template widened_at<A>(i);
      } else if constexpr (kIsHalf<Input>) {
        return (vectors_[vector][i].bits & 0x7fff) != 0;
      } else {
        return vectors_[vector][i] != 0;
      }
    }

   private:
    Vector vectors_[Config::kBunch];
  };

  // read(absorb) calls absorb(number of a total, bunch) for all of a thread's elements. It runs a
  // second time only if a total needs care.
  template <int kCount, typename Read>
  BARACUDA_INLINE static void accumulate(Total (&totals)[kCount], Read read) {
    QuickOf<Total> quick[kCount];
    BARACUDA_UNROLL
    for (auto& each : quick) each = QuickOf<Total>::empty();
    read([&](int i, const auto& bunch) { quick[i].absorb(bunch); });
    if constexpr (kHasQuick<Total>) {
      u32 again = 0;
      BARACUDA_UNROLL
      for (int i = 0; i < kCount; ++i) {
        totals[i] = Total::from(quick[i]);
        again |= u32(totals[i].needs_care()) << i;
      }
      if (__builtin_expect(again == 0, 1)) return;
      BARACUDA_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (again >> i & 1) totals[i] = Total::empty();
      }
      read([&](int i, const auto& bunch) {
        if (again >> i & 1) totals[i].absorb(bunch);
      });
    } else {
      BARACUDA_UNROLL
      for (int i = 0; i < kCount; ++i) totals[i] = quick[i];
    }
  }

  // Teams are aligned runs of kTeam lanes. Every lane of the warp must call it.
  template <int kTeam>
  BARACUDA_INLINE static Total merged_in_warp(Total total) {
    BARACUDA_UNROLL
    for (int gap = 1; gap < kTeam; gap *= 2) {
      Words other = bit_cast<Words>(total);
      BARACUDA_UNROLL
      for (u32& word : other.at) word = __shfl_xor_sync(~0u, word, gap);
      total.merge(bit_cast<Total>(other));
    }
    return total;
  }

  // Every thread of the block must call it, and only once for a team of several warps. The team's
  // first thread gets the total.
  template <int kTeam>
  BARACUDA_INLINE static Total merged_in_team(Total total) {
    total = merged_in_warp<least(kTeam, 32)>(total);
    if constexpr (kTeam > 32) {
      __shared__ Total of_warps[Config::kBlockThreads / 32];
      const int warp = threadIdx.x / 32;
      if (threadIdx.x % 32 == 0) of_warps[warp] = total;
      __syncthreads();
      if (threadIdx.x % kTeam < 32) {
        total = merged_in_warp<kTeam / 32>(of_warps[warp + threadIdx.x % (kTeam / 32)]);
      }
    }
    return total;
  }

  // Writes kCount neighbouring outputs, which must be aligned to that many.
  template <int kCount>
  BARACUDA_INLINE static void write(const ReduceArguments& arguments, Index output,
                                    const Total (&totals)[kCount]) {
    Result results[Reducer::kResults][kCount];
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const auto outcome =
          Reducer::template finish<A>(totals[i], {Config::kDivisor, Config::kDdof});
      BARACUDA_UNROLL
      for (int r = 0; r < Reducer::kResults; ++r) results[r][i] = bit_cast<Result>(outcome.at[r]);
      if constexpr (Config::kHasStats) {
        A* const stats = static_cast<A*>(arguments.stats) + u64(output + i) * Reducer::kStats;
        BARACUDA_UNROLL
        for (int s = 0; s < Reducer::kStats; ++s) stats[s] = outcome.at[Reducer::kResults + s];
      }
    }
    BARACUDA_UNROLL
    for (int r = 0; r < Reducer::kResults; ++r) {
      store_narrowed(static_cast<typename Config::Output*>(arguments.y[r]) + output, results[r]);
    }
  }

  BARACUDA_INLINE static Words* partials_of(const ReduceArguments& arguments, Index output) {
    return static_cast<Words*>(arguments.partials) + output * Index(Config::kPieces);
  }

  BARACUDA_INLINE static void deliver(const ReduceArguments& arguments, Index output, Index piece,
                                      Total total) {
    if constexpr (Config::kPieces > 1) {
      partials_of(arguments, output)[piece] = bit_cast<Words>(total);
    } else {
      write<1>(arguments, output, {total});
    }
  }
};

// A team of threads shares an output, and its members take the pieces' totals in turn.
template <typename Config>
BARACUDA_INLINE void reduce_pieces(const ReduceArguments& arguments) {
  using R = Reduction<Config>;
  using Index = typename Config::Index;
  using Total = typename R::Total;
  constexpr int kTeam = Config::kTeam, kBunch = Config::kBunch;
  constexpr i64 kOutputs = Config::kAxes.outputs();
  const Index outputs = arguments.batch * kOutputs;
  const Index output = blockIdx.x * Index(Config::kBlockThreads / kTeam) + threadIdx.x / kTeam;
  const auto* const partials = R::partials_of(arguments, least(output, outputs - 1));

  wait_for_previous_kernel();
  Total total = Total::empty();
  for (Index first = threadIdx.x % kTeam; first < Config::kPieces; first += kTeam * kBunch) {
    Total loaded[kBunch];
    BARACUDA_UNROLL
    for (int i = 0; i < kBunch; ++i) {
      const Index piece = first + i * kTeam;
      loaded[i] = piece < Config::kPieces ? bit_cast<Total>(partials[piece]) : Total::empty();
    }
    BARACUDA_UNROLL
    for (int i = 1; i < kBunch; ++i) loaded[0].merge(loaded[i]);
    total.merge(loaded[0]);
  }
  total = R::template merged_in_team<kTeam>(total);
  if (threadIdx.x % kTeam == 0 && output < outputs)
    R::template write<1>(arguments, output, {total});
}

}  // namespace baracuda::cuda
