// What the forward kernels of reductions have in common: fetching elements and writing results.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/device/team.cuh"
#include "ops/reduce/cuda/accumulate.cuh"
#include "ops/reduce/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Config>
struct AxisReduction {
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

  // A thread's kUnroll vectors, which it loads at once.
  class Fetch {
    static constexpr bool kShifts =
        is_worth_shifting(Config::kVector * sizeof(Input), Config::kAligned);
    using Vector = Fragment<Input, Config::kVector, Config::kAligned / sizeof(Input), kShifts>;

   public:
    // Vector v starts at element offset(v), if is_wanted(v). It may overhang the end of a row.
    template <typename Offset, typename IsWanted>
    BARACUDA_INLINE void load(const ReduceArguments& arguments, Offset offset, IsWanted is_wanted) {
      constexpr i64 kElements = Config::kAxes.elements();
      const Input* const x = static_cast<const Input*>(arguments.x);
      const Index size = arguments.batch * kElements;
      bool could_stray = false;
      if constexpr (kShifts || Config::kOverhangs) {
        could_stray = offset(0) + 1 <= Vector::kBefore;
        BARACUDA_UNROLL
        for (int v = 0; v < Config::kUnroll; ++v) {
          could_stray |= is_wanted(v) && offset(v) + Vector::kReach > size;
        }
      }
      if (could_stray) {
        BARACUDA_UNROLL
        for (int v = 0; v < Config::kUnroll; ++v) {
          const int count = is_wanted(v) ? least<Index>(size - offset(v), Config::kVector) : 0;
          vectors_[v].load_first(x + offset(v), count);
        }
      } else {
        BARACUDA_UNROLL
        for (int v = 0; v < Config::kUnroll; ++v) {
          // The difference is often a constant, which then costs no instruction.
          if (is_wanted(v)) vectors_[v].load_all(x + offset(0) + Index(offset(v) - offset(0)));
        }
      }
    }

    BARACUDA_INLINE A value(int vector, int i) const {
      if constexpr (!Config::kTestsNonzero) {
        return vectors_[vector].template get_widened<A>(i);
      } else if constexpr (kIsHalf<Input>) {
        return (vectors_[vector].get(i).bits & 0x7fff) != 0;
      } else {
        return vectors_[vector].get(i) != 0;
      }
    }

   private:
    Vector vectors_[Config::kUnroll] = {};
  };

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

}  // namespace baracuda::cuda
