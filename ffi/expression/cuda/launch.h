// What each launch of an expression's kernels needs: the key of its plan, and its arguments.
#pragma once

#include "cuda/plan.h"
#include "expression/cuda/arguments.h"
#include "expression/expression.h"

namespace baracuda::cuda {

// A float may follow from the batch size, as the divisor of a mean does, so it comes at launch.
// Returns the nodes of those constants.
std::vector<int> launch_constants(const Expression& expression);

// All but the addresses.
ExpressionArguments arguments_of(const Expression& expression, i64 outer, i64 inner, i64 pieces);

PlanKey key_of(const Expression& expression);
void set_buffers(const Expression& expression, ExpressionArguments& arguments);

}  // namespace baracuda::cuda
