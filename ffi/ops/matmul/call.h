#pragma once

#include "expression/chain_call.h"
#include "ops/matmul/layout.h"

namespace baracuda {

// The operands that come with packed weights.
struct Packing {
  int sums;     // of each column
  int largest;  // magnitude
};

// A chain of steps on a product of matrices. The first product is the accumulator.
struct MatmulCall : ChainCall {
  std::vector<Factors> products;
  // With either of these there is one product, of bytes. A convolution's weights are packed.
  std::optional<Packing> packing;
  std::optional<Convolution> convolution;

  bool is_depthwise() const {
    return convolution && columns > 1 && convolution->groups == columns &&
           convolution->channels == columns;
  }
  // How many matrices of b lie side by side, each for its own part of the columns.
  i64 groups() const { return convolution && !is_depthwise() ? convolution->groups : 1; }
  i64 group_columns() const { return columns / groups(); }

  i32 a_zero_point(i64 row) const {
    if (!products[0].a_zero_point) return 0;
    const Operand& zero = operands[*products[0].a_zero_point];
    return static_cast<const i32*>(zero.data)[row_offset(zero, row)];
  }

  // How many neighbouring rows have the same matrices of b, and the same zero points for them.
  i64 rows_with_one_b() const {
    i64 count = 1;
    for (size_t axis = row_extents.size(); axis-- > 0; count *= row_extents[axis]) {
      const auto varies = [&](int operand) { return operands[operand].row_strides[axis] != 0; };
      if (packing && varies(packing->sums)) return count;
      for (const Factors& product : products) {
        if (varies(product.b) || varies(product.b_zero_point.value_or(product.b))) return count;
      }
    }
    return count;
  }
};

}  // namespace baracuda
