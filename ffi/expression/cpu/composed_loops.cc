// Loops for the pairs of operations that layers are made of, for the instruction set
// BARACUDA_INSTRUCTION_SET. Each saves a store and a load, and rounds as its two parts do. The
// patterns of broadcasts read from right to left, as bits do.
#include "expression/cpu/each_vector.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

struct MultiplyAddTwice : Takes<float, float, float, float, float, float> {
  BARACUDA_INLINE static Floats of(Floats x, Floats a, Floats b, Floats c, Floats d) {
    return (x * a + b) * c + d;
  }
};

struct MultiplyTwice : Takes<float, float, float, float> {
  BARACUDA_INLINE static Floats of(Floats x, Floats a, Floats b) { return x * a * b; }
};

struct SubtractTwice : Takes<float, float, float, float> {
  BARACUDA_INLINE static Floats of(Floats x, Floats a, Floats b) { return x - a - b; }
};

struct AddThenMultiply : Takes<float, float, float, float> {
  BARACUDA_INLINE static Floats of(Floats x, Floats a, Floats b) { return (x + a) * b; }
};

struct SubtractThenMultiply : Takes<float, float, float, float> {
  BARACUDA_INLINE static Floats of(Floats x, Floats a, Floats b) { return (x - a) * b; }
};

struct MultiplyThenAdd : Takes<float, float, float, float> {
  BARACUDA_INLINE static Floats of(Floats x, Floats a, Floats b) { return x * a + b; }
};

struct SelectIfLess : Takes<float, float, float, float, float> {
  BARACUDA_INLINE static Floats of(Floats a, Floats b, Floats c, Floats d) { return a < b ? c : d; }
};

struct SelectIfEqual : Takes<float, u32, u32, float, float> {
  BARACUDA_INLINE static Floats of(Words a, Words b, Floats c, Floats d) { return a == b ? c : d; }
};

template <typename Function>
OperationLoop loop_of_three(Broadcasts given) {
  const OperationLoop holding = loop_that_holds<Function, 0b110>(given);
  return holding ? holding : loop_with_splats<Function, 0, 0b010, 0b100, 0b110, 0b001>(given);
}

}  // namespace

OperationLoop composed_loop(Op outer, const Operation& inner) {
  const Broadcasts given = inner.broadcasts;
  const auto is = [&](Op first, Op second) { return inner.op == first && outer == second; };
  if (is(Op::kEqual, Op::kSelect) && inner.argument_type == ElementType::kI32) {
    return loop_with_splats<SelectIfEqual, 0b0110, 0b1010, 0b1110, 0b0101, 0b1001, 0b1101>(given);
  }
  if (inner.argument_type != ElementType::kF32) return nullptr;
  if (is(Op::kLess, Op::kSelect)) {
    return loop_with_splats<SelectIfLess, 0b0001, 0b0010, 0b1001, 0b0110>(given);
  }
  if (is(Op::kMultiplyAdd, Op::kMultiplyAdd)) {
    return given.held ? loop_that_holds<MultiplyAddTwice, 0b11110>(given)
                      : loop_with_splats<MultiplyAddTwice, 0, 0b11110>(given);
  }
  if (is(Op::kMultiply, Op::kMultiply)) return loop_of_three<MultiplyTwice>(given);
  if (is(Op::kSubtract, Op::kSubtract)) return loop_of_three<SubtractTwice>(given);
  if (is(Op::kAdd, Op::kMultiply)) return loop_of_three<AddThenMultiply>(given);
  if (is(Op::kSubtract, Op::kMultiply)) return loop_of_three<SubtractThenMultiply>(given);
  if (is(Op::kMultiply, Op::kAdd)) return loop_of_three<MultiplyThenAdd>(given);
  return nullptr;
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
