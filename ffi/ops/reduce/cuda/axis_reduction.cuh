// What the forward kernels of reductions have in common: fetching elements and writing results.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/device/team.cuh"
#include "ops/reduce/cuda/accumulate.cuh"
#include "ops/reduce/cuda/config.cuh"

namespace baracuda::cuda {

// A thread's kUnroll vectors of one array, which it loads at once.
template <typename Config, typename T, int kAligned>
struct FetchedVectors {
  using Index = typename Config::Index;
  static constexpr bool kShifts = is_worth_shifting(Config::kVector * sizeof(T), kAligned);
  using Vector = Fragment<T, Config::kVector, kAligned / sizeof(T), kShifts>;
  Vector at[Config::kUnroll] = {};

  template <typename Offset, typename IsWanted>
  BARACUDA_INLINE static bool could_stray(Index size, Offset offset, IsWanted is_wanted) {
    if (!kShifts && !Config::kOverhangs) return false;
    bool strays = offset(0) + 1 <= Vector::kBefore;
    BARACUDA_UNROLL
    for (int v = 0; v < Config::kUnroll; ++v) {
      strays |= is_wanted(v) && offset(v) + Vector::kReach > size;
    }
    return strays;
  }

  template <typename Offset, typename IsWanted>
  BARACUDA_INLINE void load_with_care(const void* array, Index size, Offset offset,
                                      IsWanted is_wanted) {
    BARACUDA_UNROLL
    for (int v = 0; v < Config::kUnroll; ++v) {
      const int count = is_wanted(v) ? least<Index>(size - offset(v), Config::kVector) : 0;
      at[v].load_first(static_cast<const T*>(array) + offset(v), count);
    }
  }

  template <typename Offset, typename IsWanted>
  BARACUDA_INLINE void load(const void* array, Offset offset, IsWanted is_wanted) {
    const T* const first = static_cast<const T*>(array) + offset(0);
    BARACUDA_UNROLL
    for (int v = 0; v < Config::kUnroll; ++v) {
      // The difference is often a constant, which then costs no instruction.
      if (is_wanted(v)) at[v].load_all(first + Index(offset(v) - offset(0)));
    }
  }
};

// What a tangent's terms need of their output. Other reductions need nothing.
template <typename Config, typename Primal = typename Config::Primal>
class TangentWeights {
  using A = typename Config::Accumulator;

 public:
  BARACUDA_INLINE void load(const ReduceArguments& arguments, u64 output) {
    const A* const stats = static_cast<const A*>(arguments.stats) + output * Primal::kStats;
    coefficients_.at[0] = 1;
    BARACUDA_UNROLL
    for (int s = 0; s < Primal::kStats; ++s) coefficients_.at[1 + s] = load_element(stats + s);
    coefficients_ =
        Primal::template coefficients<A>(coefficients_, {Config::kPrimalDivisor, Config::kDdof});
    if constexpr (kCentresTangent<Primal>) {
      constexpr auto kAxes = Config::kAxes;
      const auto* const t = static_cast<const typename Config::Input*>(arguments.t) +
                            kAxes.first_element_of(typename Config::Index(output));
      centre_ = tangent_centre(widened<A>(load_element(t)),
                               widened<A>(load_element(t + kAxes.offset_of_last())));
    }
  }

  BARACUDA_INLINE A term(A x, A t) const {
    return tangent_term<Primal>(coefficients_, x, t - centre_);
  }

 private:
  typename Primal::template Outcome<A> coefficients_;
  A centre_ = 0;
};

template <typename Config>
struct TangentWeights<Config, void> {
  BARACUDA_INLINE void load(const ReduceArguments&, u64) {}
};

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

  class Fetch {
    static constexpr bool kHasMask = Config::kHasMask;
    static constexpr bool kIsTangent = !kSame<typename Config::Primal, void>;

   public:
    // Vector v starts at element offset(v), if is_wanted(v). It may overhang the end of a row.
    template <typename Offset, typename IsWanted>
    BARACUDA_INLINE void load(const ReduceArguments& arguments, Offset offset, IsWanted is_wanted) {
      constexpr i64 kElements = Config::kAxes.elements();
      const Index size = arguments.batch * kElements;
      if (x_.could_stray(size, offset, is_wanted) ||
          (kHasMask && mask_.could_stray(size, offset, is_wanted))) {
        x_.load_with_care(arguments.x, size, offset, is_wanted);
        if constexpr (kHasMask) mask_.load_with_care(arguments.mask, size, offset, is_wanted);
        if constexpr (kIsTangent) t_.load_with_care(arguments.t, size, offset, is_wanted);
      } else {
        x_.load(arguments.x, offset, is_wanted);
        if constexpr (kHasMask) mask_.load(arguments.mask, offset, is_wanted);
        if constexpr (kIsTangent) t_.load(arguments.t, offset, is_wanted);
      }
    }

    template <typename Weights>
    BARACUDA_INLINE A value(int vector, int i, const Weights& weights) const {
      if constexpr (kIsTangent) {
        return weights.term(x_.at[vector].template get_widened<A>(i),
                            t_.at[vector].template get_widened<A>(i));
      } else if constexpr (kHasMask) {
        return masked<Reducer>(mask_.at[vector].get(i) != 0,
                               x_.at[vector].template get_widened<A>(i));
      } else if constexpr (!Config::kTestsNonzero) {
        return x_.at[vector].template get_widened<A>(i);
      } else if constexpr (kIsHalf<Input>) {
        return (x_.at[vector].get(i).bits & 0x7fff) != 0;
      } else {
        return x_.at[vector].get(i) != 0;
      }
    }

   private:
    FetchedVectors<Config, Input, Config::kAligned> x_, t_;
    FetchedVectors<Config, u8, Config::kMaskAligned> mask_;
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
