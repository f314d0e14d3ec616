// Runs a chain of steps. A thread takes kBunch vectors of the flat result, kStep elements apart.
// That is a whole number of turns of the outermost axis, so the thread finds its place along the
// other axes once, and loads a per-column value once for the whole bunch. If a watched step
// overflows, the thread does its bunch again, one element at a time in 64 bits.
#pragma once

#include "common/exact_steps.h"
#include "cuda/kernels/arguments.h"
#include "cuda/kernels/vectors.cuh"

namespace baracuda::cuda {

template <typename... Items>
struct List {};

// A folded axis inside the outermost, as one operand sees it.
template <i64 kExtent, i64 kStride>
struct Axis {};

// Its strides are for one turn of the outermost axis, and for kStep elements of the result. The
// other axes go from the innermost outwards.
template <int kIndex, typename T, Access kAccess, i64 kOuterStride, i64 kStepStride,
          typename... Axes>
struct OperandAt {
  template <typename Index, i64... kExtent, i64... kStride>
  BARACUDA_INLINE static Index offset_of(Index element, Axis<kExtent, kStride>...) {
    Index offset = 0;
    ((offset += split_off<kExtent>(element) * Index(kStride)), ...);
    return offset + element * Index(kOuterStride);
  }

  // Elements `first` onwards of the result, `steps` times kStep further on.
  template <typename A, int kVector, typename Index>
  BARACUDA_INLINE static void load(const ApplyArguments& arguments, Index first, Index steps,
                                   A (&to)[kVector]) {
    const auto address = [&](Index element) {
      const Index offset = kAccess == Access::kFlat ? element : offset_of(element, Axes{}...);
      return static_cast<const T*>(arguments.operands[kIndex]) +
             (offset + steps * Index(kStepStride));
    };
    if constexpr (kAccess == Access::kFlat || kAccess == Access::kRun) {
      LoadedVector<T, kVector, least<int>(kVector * sizeof(T), 16)> vector;
      vector.load(address(first));
      BARACUDA_UNROLL
      for (int i = 0; i < kVector; ++i) to[i] = vector.template widened_at<A>(i);
    } else {
      BARACUDA_UNROLL
      for (int i = 0; i < kVector; ++i) {
        const T* const from = address(kAccess == Access::kUniform ? first : first + i);
        to[i] = widened<A>(bit_cast<T>(__ldg(reinterpret_cast<const BitsOf<sizeof(T)>*>(from))));
      }
    }
  }

  template <typename Index>
  BARACUDA_INLINE static u32 load_word(const ApplyArguments& arguments, Index element,
                                       Index steps) {
    u32 word[1];
    load(arguments, element, steps, word);
    return word[0];
  }
};

template <int kOpNumber, int kOverflow, int kTies, typename... Values>
struct StepOn {
  static constexpr StepOp kOp = StepOp(kOpNumber);
  static constexpr bool kIsWatched = is_watched(kOp, Overflow(kOverflow));
  static constexpr int kValues = sizeof...(Values);

  // Sets the top bit of `overflows` if it is watched and overflows.
  template <typename A, int kVector, typename Index>
  BARACUDA_INLINE static void run(const ApplyArguments& arguments, Index first, Index steps,
                                  A (&acc)[kVector], u32& overflows) {
    A loaded[kValues][kVector];
    int next = 0;
    (Values::load(arguments, first, steps, loaded[next++]), ...);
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
        if constexpr (kIsWatched) {
          overflows |=
              overflow_of<kOp>(acc[i], values, result, [](i32 a, i32 b) { return __mulhi(a, b); });
        }
        acc[i] = result;
      }
    }
  }

  template <typename Index>
  BARACUDA_INLINE static void run_wide(const ApplyArguments& arguments, Index first, Index steps,
                                       i64& acc) {
    const i32 values[] = {i32(Values::load_word(arguments, first, steps))...};
    acc = after_wide_step(kOp, Overflow(kOverflow), kTies, acc, values);
  }
};

template <typename Config, typename Index, typename A, int kVector>
BARACUDA_INLINE void store_results(const ApplyArguments& arguments, Index first, Index steps,
                                   A (&acc)[kVector]) {
  using Output = typename Config::Output;
  if constexpr (kIsInteger<Output> && !Config::kWraps) {
    BARACUDA_UNROLL
    for (int i = 0; i < kVector; ++i) acc[i] = clamped<Output>(acc[i]);
  }
  store_narrowed(static_cast<Output*>(arguments.result) + (first + steps * Index(Config::kStep)),
                 acc);
}

template <typename Config, int kVector, int kBunch, typename Index, typename... Steps>
BARACUDA_INLINE void apply_wide(const ApplyArguments& arguments, Index first, Index end) {
  BARACUDA_COLD_LOOP
  for (Index v = 0; v < kBunch && first + v * Index(Config::kStep) < end; ++v) {
    BARACUDA_COLD_LOOP
    for (Index element = first; element < first + kVector; ++element) {
      i64 acc = i32(Config::Source::load_word(arguments, element, v));
      (Steps::run_wide(arguments, element, v, acc), ...);
      u32 result[] = {u32(nearest_word(acc))};
      store_results<Config>(arguments, element, v, result);
    }
  }
}

template <typename Config, int kVector, int kBunch, typename Index, typename... Steps>
BARACUDA_INLINE void apply_bunch(const ApplyArguments& arguments, Index first, Index end,
                                 List<Steps...>) {
  using A = typename Config::Accumulator;
  // Vectors past the end repeat the first, so that no load waits on a branch.
  Index steps[kBunch];
  A acc[kBunch][kVector];
  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) {
    steps[v] = first + v * Index(Config::kStep) < end ? v : 0;
    Config::Source::load(arguments, first, steps[v], acc[v]);
  }
  u32 overflows = 0;
  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) (Steps::run(arguments, first, steps[v], acc[v], overflows), ...);
  BARACUDA_UNROLL
  for (int v = 0; v < kBunch; ++v) store_results<Config>(arguments, first, steps[v], acc[v]);
  if constexpr ((Steps::kIsWatched || ...)) {
    if (overflows >> 31)
      apply_wide<Config, kVector, kBunch, Index, Steps...>(arguments, first, end);
  }
}

template <typename Config>
BARACUDA_INLINE void apply(const ApplyArguments& arguments) {
  using Index = typename Config::Index;
  constexpr int kVector = Config::kVector, kBunch = Config::kBunch;
  const Index size = arguments.size, whole = size - size % kVector;
  Index thread = blockIdx.x * Index(Config::kBlockThreads) + threadIdx.x;
  if constexpr (Config::kHasTail) {
    if (thread < size - whole) {
      apply_bunch<Config, 1, 1>(arguments, whole + thread, size, typename Config::Steps{});
    }
  }
  const Index place = split_off<Config::kStep / kVector>(thread) * kVector;
  const Index first = thread * Index(Config::kStep * kBunch) + place;
  if (first < whole) {
    apply_bunch<Config, kVector, kBunch>(arguments, first, whole, typename Config::Steps{});
  }
}

}  // namespace baracuda::cuda
