#pragma once

#include "expression/chain_call.h"

namespace baracuda {

// A chain of steps on each element. The first operand is the accumulator.
struct ApplyCall : ChainCall {};

}  // namespace baracuda
