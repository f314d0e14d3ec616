#pragma once

#include "expression/chain_call.h"
#include "expression/expression.h"

namespace baracuda {

// The expression of a chain, whose axes are those of the rows and then the columns. Its buffers are
// the chain's operands and then the result. The steps start from the first operand, or with
// `is_on_product` from the first product.
Expression lower_chain(const ChainCall& chain, bool is_on_product);

}  // namespace baracuda
