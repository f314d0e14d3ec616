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
  // Takes all that is left. `products` is null where a chain may have none.
  void take_steps(std::vector<Factors>* products);

 private:
  int last() const { return int(call_.operands.size()) - 1; }
  bool fits_accumulator(ElementType type) const;
  const Array& take(size_t own_axes);
  void collapse_rows();

  Request& request_;
  ChainCall& call_;
  Shape leading_;
};

}  // namespace baracuda
