// A checked chain of steps, with its operands and its result.
#pragma once

#include <optional>
#include <vector>

#include "expression/exact_steps.h"
#include "xla/request.h"

namespace baracuda {

// An array that is broadcast against the result. Strides count elements, and are 0 along the axes
// that broadcast it.
struct Operand {
  ElementType type;
  const void* data;
  i64 elements;
  Shape row_strides;
  i64 column_stride;  // 0 or 1

  const char* at(i64 element) const {
    return static_cast<const char*>(data) + element * byte_width(type);
  }
  bool varies_by_row() const {
    for (const i64 stride : row_strides) {
      if (stride != 0) return true;
    }
    return false;
  }
};

struct Step {
  StepOp op;
  Overflow overflow;
  int ties;
  int first;  // of its values among the operands; for kAddMatMul, its place among the products

  int values() const { return value_count(op, ties); }
};

// The result is a matrix, whose rows are numbered over some collapsed axes, outermost first.
struct ChainCall {
  Shape row_extents;
  i64 rows, columns;
  std::vector<Operand> operands;
  std::vector<Step> steps;
  ElementType accumulator;  // u32, f32 or f64
  ElementType output_type;
  bool wraps;  // on the way to an integer output
  void* result;

  i64 result_elements() const { return rows * columns; }

  // Whether the operand's elements lie as the result's do.
  bool is_dense(const Operand& operand) const {
    i64 stride = columns;
    for (size_t axis = row_extents.size(); axis-- > 0; stride *= row_extents[axis]) {
      if (operand.row_strides[axis] != stride) return false;
    }
    return operand.column_stride == 1 || columns == 1;
  }

  i64 row_offset(const Operand& operand, i64 row) const {
    if (row_extents.empty()) return 0;
    i64 offset = 0;
    for (size_t axis = row_extents.size() - 1; axis > 0; row /= row_extents[axis--]) {
      offset += row % row_extents[axis] * operand.row_strides[axis];
    }
    return offset + row * operand.row_strides[0];
  }
};

// Each row of the result has a vector of `a` and a matrix of `b`. The fields number operands.
struct Factors {
  int a, b;
  i64 depth;
  std::optional<int> a_zero_point, b_zero_point;
};

}  // namespace baracuda
