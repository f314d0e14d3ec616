// Instantiates the kernels for the instruction set BARACUDA_INSTRUCTION_SET.
#include "cpu/kernels.h"

#include "common/reducers.h"
#include "cpu/pool_backward.h"
#include "cpu/pool_forward.h"

#define BARACUDA_QUOTE(name) #name
#define BARACUDA_NAME_OF(name) BARACUDA_QUOTE(name)

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

template <typename Body>
void with_element(ElementType type, Body body) {
  switch (type) {
    case ElementType::kF16:
      return body(Float16{});
    case ElementType::kBF16:
      return body(BFloat16{});
    case ElementType::kF32:
      return body(float{});
    case ElementType::kF64:
      return body(double{});
  }
}

void pool_forward(const PoolCall& call, const ForwardPlan& plan, Range<i64> tasks, void* scratch) {
  with_element(call.type, [&](auto element) {
    using T = decltype(element);
    if (call.op == PoolOp::kAverage) {
      PoolForward<T, Average, false>(call, plan, ScratchArrays(scratch)).run(tasks);
    } else if (call.offset_bytes == 0) {
      PoolForward<T, Max, false>(call, plan, ScratchArrays(scratch)).run(tasks);
    } else {
      PoolForward<T, Max, true>(call, plan, ScratchArrays(scratch)).run(tasks);
    }
  });
}

void pool_backward(const PoolCall& call, const BackwardPlan& plan, Range<i64> tasks,
                   void* scratch) {
  with_element(call.type, [&](auto element) {
    using T = decltype(element);
    if (call.op == PoolOp::kAverage) {
      PoolBackward<T, Average>(call, plan, ScratchArrays(scratch)).run(tasks);
    } else {
      PoolBackward<T, Max>(call, plan, ScratchArrays(scratch)).run(tasks);
    }
  });
}

}  // namespace

extern const Kernels kKernels{BARACUDA_NAME_OF(BARACUDA_INSTRUCTION_SET), pool_forward,
                              pool_backward};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
