// Instantiates the kernels for the instruction set BARACUDA_INSTRUCTION_SET.
#include "cpu/kernels.h"

#include "cpu/pool_backward.h"
#include "cpu/pool_forward.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

// Calls body(Reducer{}).
template <typename Order, typename Body>
void with_reducer(PoolOp op, Body body) {
  switch (op) {
    case PoolOp::kMax:
      return body(Max<Order>{});
    case PoolOp::kMin:
      return body(Min<Order>{});
    case PoolOp::kAbsMax:
      return body(AbsMax<Order>{});
    case PoolOp::kAverage:
      return body(Average{});
    case PoolOp::kSumSquares:
      return body(SumSquares{});
    case PoolOp::kNorm1:
      return body(Norm1{});
    case PoolOp::kNorm2:
      return body(Norm2{});
    case PoolOp::kNormP:
      return body(NormP{});
  }
}

// The combinations that the handlers let through.
template <typename T, typename A, typename Reducer>
constexpr bool is_used() {
  if (!kIsInteger<T>) return kSame<A, If<kSame<T, double>, double, float>>;
  if (Reducer::kHasSlope || Reducer::kSkipsNan) return false;
  return kSame<A, float> ? sizeof(T) == 1 : kSame<A, i64> && (sizeof(T) > 1 || Reducer::kAverages);
}

template <typename A>
void forward_in(const PoolCall& call, const ForwardPlan& plan, Range<i64> tasks, void* scratch) {
  const auto run = [&](auto reducer) {
    with_element(call.input_type, [&](auto element) {
      using Reducer = decltype(reducer);
      using T = decltype(element);
      if constexpr (is_used<T, A, Reducer>()) {
        using Combiner = typename Reducer::Combiner;
        constexpr bool kSelects = Reducer::kSelects;
        if (call.saves == Saved::kOffsets) {
          pool_forward<Combiner>(call, plan, steps_of<T, A, Reducer, kSelects>(), tasks, scratch);
        } else {
          pool_forward<Combiner>(call, plan, steps_of<T, A, Reducer, false>(), tasks, scratch);
        }
      }
    });
  };
  if (call.skips_nan) return with_reducer<LargestNumber>(call.op, run);
  with_reducer<Largest>(call.op, run);
}

void forward(const PoolCall& call, const ForwardPlan& plan, Range<i64> tasks, void* scratch) {
  if (call.accumulator == ElementType::kF32) return forward_in<float>(call, plan, tasks, scratch);
  if (call.accumulator == ElementType::kF64) return forward_in<double>(call, plan, tasks, scratch);
  forward_in<i64>(call, plan, tasks, scratch);
}

void backward(const PoolCall& call, const BackwardPlan& plan, Range<i64> tasks, void* scratch) {
  with_reducer<Largest>(call.op, [&](auto reducer) {
    using Reducer = If<kSame<decltype(reducer), Min<Largest>>, Max<Largest>, decltype(reducer)>;
    if (call.accumulator == ElementType::kF32) {
      PoolBackward<float, Reducer>(call, plan, ScratchArrays(scratch)).run(tasks);
    } else {
      PoolBackward<double, Reducer>(call, plan, ScratchArrays(scratch)).run(tasks);
    }
  });
}

}  // namespace

ReduceSteps reduce_steps(const ReduceCall& call);
ChainLoops chain_loops(ElementType accumulator);

extern const Kernels kKernels{forward, backward, reduce_steps, chain_loops};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
