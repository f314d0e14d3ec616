// Instantiates the kernels for the instruction set BARACUDA_INSTRUCTION_SET.
#include "ops/pool/cpu/kernels.h"

#include "cpu/simd/transpose.h"
#include "ops/pool/cpu/forward.h"
#include "ops/pool/cpu/sum_gradient.h"
#include "ops/pool/cpu/tile_gradient.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

// The combinations that the handlers let through.
template <typename T, typename A, typename Reducer>
constexpr bool is_used() {
  if (!kIsInteger<T>) return kSame<A, If<kSame<T, double>, double, float>>;
  if (Reducer::kHasSlope || Reducer::kSkipsNan) return false;
  if (sizeof(T) == 8) return kSame<A, i64> && kSame<Reducer, Max<Largest>>;
  return kSame<A, float> ? sizeof(T) <= 2 : kSame<A, i64> && (sizeof(T) > 2 || Reducer::kAverages);
}

template <typename A>
void forward_in(const PoolCall& call, const LinePlan& plan, Range<i64> tasks, Pieces pieces,
                void* scratch) {
  const auto run = [&](auto reducer, const char*) {
    with_element(call.input_type, [&](auto element) {
      using Reducer = decltype(reducer);
      using T = decltype(element);
      if constexpr (is_used<T, A, Reducer>()) {
        using Combiner = typename Reducer::Combiner;
        constexpr bool kSelects = Reducer::kSelects;
        if constexpr (Reducer::kHasSlope && !kSelects) {
          if (call.is_tangent) {
            return pool_forward<Combiner>(call, plan, tangent_loops_of<T, A, Reducer>(), tasks,
                                          pieces, scratch);
          }
        }
        if (call.saves == Saved::kOffsets) {
          pool_forward<Combiner>(call, plan, loops_of<T, A, Reducer, kSelects>(), tasks, pieces,
                                 scratch);
        } else {
          pool_forward<Combiner>(call, plan, loops_of<T, A, Reducer, false>(), tasks, pieces,
                                 scratch);
        }
      }
    });
  };
  if (call.skips_nan) return with_window_reducer<LargestNumber>(call.op, run);
  with_window_reducer<Largest>(call.op, run);
}

template <typename A>
void sum_gradient_in(const PoolCall& call, const LinePlan& plan, Range<i64> tasks, void* scratch) {
  SweepFunction<Line<A, false>> sweep = nullptr;
  Slope<A> slope = nullptr;
  with_window_reducer<Largest>(call.op, [&](auto reducer, const char*) {
    using Reducer = decltype(reducer);
    using Terms = If<Reducer::kScales, GradientTerms<Reducer>, PlainTerms>;
    if constexpr (Reducer::kHasSlope && !Reducer::kSelects) slope = apply_slope<A, Reducer>;
    with_element(call.output_type, [&](auto element) {
      using T = decltype(element);
      if constexpr (!kIsInteger<T> && sizeof(T) <= sizeof(A))
        sweep = sweep_rows<T, Average, Line<A, false>, Terms>;
    });
  });
  SumGradient<A>(call, plan, sweep, slope, ScratchArrays(scratch)).run(tasks);
}

void lines(const PoolCall& call, const LinePlan& plan, Range<i64> tasks, Pieces pieces,
           void* scratch) {
  const bool is_single = call.accumulator == ElementType::kF32;
  if (!call.is_forward())
    return (is_single ? sum_gradient_in<float> : sum_gradient_in<double>)(call, plan, tasks,
                                                                          scratch);
  const auto forward = is_single                    ? forward_in<float>
                       : is_float(call.accumulator) ? forward_in<double>
                                                    : forward_in<i64>;
  forward(call, plan, tasks, pieces, scratch);
}

void backward(const PoolCall& call, const TilePlan& plan, Range<i64> tasks, void* scratch) {
  with_window_reducer<Largest>(call.op, [&](auto reducer, const char*) {
    using Reducer = If<kSame<decltype(reducer), Min<Largest>>, Max<Largest>, decltype(reducer)>;
    if constexpr (Reducer::kSelects || Reducer::kScales) {
      if (call.accumulator == ElementType::kF32) {
        TileGradient<float, Reducer>(call, plan, ScratchArrays(scratch)).run(tasks);
      } else {
        TileGradient<double, Reducer>(call, plan, ScratchArrays(scratch)).run(tasks);
      }
    }
  });
}

}  // namespace

const PoolKernels kPoolKernels{lines, backward, transpose_elements};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
