#pragma once

#include "expression/chain_call.h"

namespace baracuda {

// A chain of steps on a product of matrices. The first product is the accumulator.
struct MatmulCall : ChainCall {
  std::vector<Factors> products;
};

}  // namespace baracuda
