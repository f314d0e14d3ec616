// What the kernels of a chain need at each launch, without lowering the chain again.
#pragma once

#include "cuda/plan.h"
#include "expression/chain_call.h"
#include "expression/cuda/arguments.h"

namespace baracuda::cuda {

PlanKey key_of(const ChainCall& call);
void set_buffers(const ChainCall& call, ExpressionArguments& arguments);

}  // namespace baracuda::cuda
