// Runs a chain of steps on a thread's vectors of the flat result (see cuda/device/map.cuh). They
// are a whole number of turns of the outermost axis apart, so the thread finds its place along the
// other axes once, and loads a per-column value once. If a checked step overflows, the thread does
// its vectors again, one element at a time in 64 bits.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/device/map.cuh"
#include "expression/exact_steps.h"
#include "ops/map/cuda/arguments.h"

namespace baracuda::cuda {

template <typename Planned>
struct ApplyConfig : KernelConfig<Planned, ApplyArguments>, MapConfig<Planned> {
  using Accumulator = typename Planned::Accumulator;
  using Output = typename Planned::Output;
  using Source = typename Planned::Source;        // the OperandAt that the steps start from
  using Steps = typename Planned::Steps;          // a List of StepOn
  static constexpr bool kWraps{Planned::kWraps};  // on the way to an integer output
};

template <typename... Items>
struct List {};

// How a thread loads an operand for a vector of the result.
enum class Access {
  kFlat,      // as one vector, because it lies as the result does
  kRun,       // as one vector within a row
  kUniform,   // as one element
  kGathered,  // element by element
};

// A collapsed axis inside the outermost, as one operand sees it.
template <i64 kExtent, i64 kStride>
struct Axis {};

// Its strides are for one turn of the outermost axis, and for kSpacing elements of the result. The
// other axes go from the innermost outwards.
template <int kIndex, typename T, Access kAccess, i64 kOuterStride, i64 kSpacingStride,
          typename... Axes>
struct OperandAt {
  template <typename Index, i64... kExtent, i64... kStride>
  BARACUDA_INLINE static Index offset_of(Index element, Axis<kExtent, kStride>...) {
    Index offset = 0;
    ((offset += split_off<kExtent>(element) * Index(kStride)), ...);
    return offset + element * Index(kOuterStride);
  }

  // Elements `first` onwards of the result, `skips` times kSpacing further on.
  template <typename A, int kVector, typename Index>
  BARACUDA_INLINE static void load(const ApplyArguments& arguments, Index first, Index skips,
                                   A (&to)[kVector]) {
    const auto address = [&](Index element) {
      const Index offset = kAccess == Access::kFlat ? element : offset_of(element, Axes{}...);
      return static_cast<const T*>(arguments.operands[kIndex]) +
             (offset + skips * Index(kSpacingStride));
    };
    if constexpr (kAccess == Access::kFlat || kAccess == Access::kRun) {
      Fragment<T, kVector> vector;
      vector.load_all(address(first));
      BARACUDA_UNROLL
      for (int i = 0; i < kVector; ++i) to[i] = vector.template get_widened<A>(i);
    } else {
      BARACUDA_UNROLL
      for (int i = 0; i < kVector; ++i) {
        to[i] = widened<A>(load_element(address(kAccess == Access::kUniform ? first : first + i)));
      }
    }
  }

  template <typename Index>
  BARACUDA_INLINE static u32 load_word(const ApplyArguments& arguments, Index element,
                                       Index skips) {
    u32 word[1];
    load(arguments, element, skips, word);
    return word[0];
  }
};

template <int kOpNumber, int kOverflow, int kTies, typename... Values>
struct StepOn {
  static constexpr StepOp kOp = StepOp(kOpNumber);
  static constexpr bool kIsChecked = is_checked(kOp, Overflow(kOverflow));
  static constexpr int kValues = sizeof...(Values);

  // Sets the top bit of `overflows` if it is checked and overflows.
  template <typename A, int kVector, typename Index>
  BARACUDA_INLINE static void run(const ApplyArguments& arguments, Index first, Index skips,
                                  A (&acc)[kVector], u32& overflows) {
    A loaded[kValues][kVector];
    int next = 0;
    (Values::load(arguments, first, skips, loaded[next++]), ...);
    BARACUDA_UNROLL
    for (int i = 0; i < kVector; ++i) {
      If<scales(kOp), i64, A> values[kValues];
      BARACUDA_UNROLL
      for (int v = 0; v < kValues; ++v) values[v] = loaded[v][i];
      if constexpr (kOp == StepOp::kScaleTiny) {
        overflows = ~0u;
      } else if constexpr (scales(kOp)) {
        const i64 ties = kTies == kTiesInLastValue ? values[kValues - 1] : kTies;
        acc[i] = after_scaling<kOp, i64>(
            acc[i], values, ties, [](i64 a, i64 b) { return signed_word(a) * signed_word(b); });
      } else {
        const A result = after_step<kOp>(acc[i], values);
        if constexpr (kIsChecked) {
          overflows |=
              overflow_of<kOp>(acc[i], values, result, [](i32 a, i32 b) { return __mulhi(a, b); });
        }
        acc[i] = result;
      }
    }
  }

  template <typename Index>
  BARACUDA_INLINE static void run_wide(const ApplyArguments& arguments, Index first, Index skips,
                                       i64& acc) {
    const i32 values[] = {i32(Values::load_word(arguments, first, skips))...};
    acc = after_wide_step(kOp, Overflow(kOverflow), kTies, acc, values);
  }
};

template <typename Config, typename Index, typename A, int kVector>
BARACUDA_INLINE void store_results(const ApplyArguments& arguments, Index first, Index skips,
                                   A (&acc)[kVector]) {
  using Output = typename Config::Output;
  if constexpr (kIsInteger<Output> && !Config::kWraps) {
    BARACUDA_UNROLL
    for (int i = 0; i < kVector; ++i) acc[i] = clamped<Output>(acc[i]);
  }
  store_narrowed(static_cast<Output*>(arguments.result) + (first + skips * Index(Config::kSpacing)),
                 acc);
}

// Given the Vectors and not their bounds, NVRTC 13.0 delays the loads of the usual path, which then
// takes 5% longer.
template <typename Config, typename Vectors, typename... Steps>
BARACUDA_INLINE void apply_wide(const ApplyArguments& arguments, typename Config::Index first,
                                typename Config::Index end) {
  using Index = typename Config::Index;
  BARACUDA_COLD_LOOP
  for (Index v = 0; v < Vectors::kCount && first + v * Index(Config::kSpacing) < end; ++v) {
    BARACUDA_COLD_LOOP
    for (Index element = first; element < first + Vectors::kLength; ++element) {
      i64 acc = i32(Config::Source::load_word(arguments, element, v));
      (Steps::run_wide(arguments, element, v, acc), ...);
      u32 result[] = {u32(nearest_word(acc))};
      store_results<Config>(arguments, element, v, result);
    }
  }
}

template <typename Config, typename Vectors, typename... Steps>
BARACUDA_INLINE void apply_to(const ApplyArguments& arguments, Vectors own, List<Steps...>) {
  constexpr int kCount = Vectors::kCount;
  // Vectors past the end repeat the first, so that no load waits on a branch.
  typename Config::Index skips[kCount];
  typename Config::Accumulator acc[kCount][Vectors::kLength];
  BARACUDA_UNROLL
  for (int v = 0; v < kCount; ++v) {
    skips[v] = own.has(v) ? v : 0;
    Config::Source::load(arguments, own.first, skips[v], acc[v]);
  }
  u32 overflows = 0;
  BARACUDA_UNROLL
  for (int v = 0; v < kCount; ++v)
    (Steps::run(arguments, own.first, skips[v], acc[v], overflows), ...);
  BARACUDA_UNROLL
  for (int v = 0; v < kCount; ++v) store_results<Config>(arguments, own.first, skips[v], acc[v]);
  if constexpr ((Steps::kIsChecked || ...)) {
    if (overflows >> 31) apply_wide<Config, Vectors, Steps...>(arguments, own.first, own.end);
  }
}

template <typename Config>
BARACUDA_INLINE void apply(const ApplyArguments& arguments) {
  for_own_vectors<Config>(typename Config::Index(arguments.size), [&](auto own) {
    apply_to<Config>(arguments, own, typename Config::Steps{});
  });
}

}  // namespace baracuda::cuda
