#pragma once

#include "expression/chain_lowering.h"

namespace baracuda {

// A chain of steps on each element. The first operand is the accumulator.
struct ApplyCall : ChainCall {
  Expression expression() const {
    Expression lowered = lower_chain(*this, false);
    lowered.finish();
    return lowered;
  }
};

}  // namespace baracuda
