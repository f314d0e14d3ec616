#pragma once

#include "expression/chain_call.h"
#include "ops/matmul/layout.h"

namespace baracuda {

// A chain of steps on a product of matrices. The first product is the accumulator.
struct MatmulCall : ChainCall {
  std::vector<Factors> products;
  // With either of these there is one product, of bytes. A convolution's weights are packed.
  bool is_packed;
  std::optional<Convolution> convolution;

  bool is_depthwise() const {
    return convolution && columns > 1 && convolution->groups == columns &&
           convolution->channels == columns;
  }
  // How many matrices of b lie side by side, each for its own part of the columns.
  i64 groups() const { return convolution && !is_depthwise() ? convolution->groups : 1; }
  i64 group_columns() const { return columns / groups(); }

  // Where the totals of packed weights start, and where they end.
  i64 totals_offset(i64 depth) const {
    return is_depthwise() ? round_up(depth * columns, kPanelLineBytes)
                          : groups() * packed_group_bytes(depth, group_columns());
  }
  i64 packed_bytes(i64 depth) const {
    return totals_offset(depth) + round_up<i64>((columns + 1) * sizeof(i32), kPanelLineBytes);
  }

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
      for (const Factors& product : products) {
        if (varies(product.b) || varies(product.b_zero_point.value_or(product.b))) return count;
      }
    }
    return count;
  }
};

}  // namespace baracuda
