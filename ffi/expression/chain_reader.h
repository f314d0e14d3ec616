#pragma once

#include "expression/chain_call.h"

namespace baracuda {

// Reads the result and the operands of a chain. All share their leading axes, which are all but the
// result's last. An operand that is shorter along one is read at index 0.
class ChainReader {
 public:
  ChainReader(Request& request, ChainCall& call);

  // Returns the operand's number.
  int take_value();
  Factors take_product();
  // Its last `own_axes` follow the leading ones. It has sizes of its own in the place of the last
  // `replaced` of those, and its row strides do not move along them.
  const Array& take_array(size_t own_axes, size_t replaced = 0);
  // Takes all that is left. `products` is null where a chain may have none.
  void take_steps(std::vector<Factors>* products);

  const Shape& leading() const { return leading_; }

 private:
  int last() const { return int(call_.operands.size()) - 1; }
  void collapse_rows();

  Request& request_;
  ChainCall& call_;
  Shape leading_;
  ElementType word_;  // that the next operand must fit in
};

}  // namespace baracuda
