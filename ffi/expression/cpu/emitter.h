#pragma once

#include "expression/cpu/program.h"

namespace baracuda::cpu {

// About how many short loops take as long as that of the operation.
constexpr int cost_of(Op op) {
  constexpr int kFunctionCost = 6;
  const bool is_function = Op::kSqrt <= op && op <= Op::kPow;
  return is_function || is_one_of(op, Op::kDivide, Op::kRemainder) ? kFunctionCost : 1;
}

// Fills in all of the program but the order of its lists and the places of its values.
void emit_instructions(const Expression& expression, Program& program);

}  // namespace baracuda::cpu
