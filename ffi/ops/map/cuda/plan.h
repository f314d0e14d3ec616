#pragma once

#include "cuda/launch.h"
#include "expression/expression.h"

namespace baracuda::cuda {

// For an expression that has no reduction. The kernel takes ExpressionArguments.
KernelLaunch plan_map(const Expression& expression, const char* label);

}  // namespace baracuda::cuda
