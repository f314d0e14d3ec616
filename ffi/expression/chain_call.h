// A checked chain of steps, with its operands and its result.
#pragma once

#include <optional>
#include <vector>

#include "expression/fixed_point.h"
#include "xla/request.h"

namespace baracuda {

// Exported programs hold these numbers. The comments name each step's values.
enum class StepOp {
  kAdd,
  kSub,
  kSubFrom,
  kMul,
  kMin,
  kMax,
  kAddOuter,         // two factors
  kScaleWrapping,    // multiplier, shift, [ties]
  kScaleSaturating,  // the multiplier's low word, shift, its high word, zero point, [ties]
  kAddMatMul,        // a, b
  kScaleTiny,        // as kScaleSaturating, with shifts up to 94
  kFloatScale,       // an f32; it rounds to an integer again
  kScaleToFloat,     // an f32; the later steps are on f32
  kAddScaled,        // a second integer, and the bits of three f32: both scales, and an offset
};

// What a step on integers does with a result that int32 cannot hold. A step's number is its op plus
// kOverflowUnit times this.
enum class Overflow { kWrap, kSaturate, kKeep };
inline constexpr int kOverflowUnit = 16;

inline constexpr int kMostOperands = 168;

constexpr bool scales(StepOp op) {
  return op == StepOp::kScaleWrapping || op == StepOp::kScaleSaturating || op == StepOp::kScaleTiny;
}

constexpr bool is_float_scale(StepOp op) {
  return is_one_of(op, StepOp::kFloatScale, StepOp::kScaleToFloat);
}

constexpr bool scales_in_f32(StepOp op) { return is_float_scale(op) || op == StepOp::kAddScaled; }

constexpr int value_count(StepOp op, int ties) {
  const bool has_two = is_one_of(op, StepOp::kAddOuter, StepOp::kScaleWrapping, StepOp::kAddMatMul);
  const int own = has_two ? 2 : scales(op) || op == StepOp::kAddScaled ? 4 : 1;
  return own + (ties == kTiesInLastValue);
}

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
  ElementType accumulator;  // at the start: u32, f32 or f64
  ElementType output_type;
  bool wraps;  // on the way to an integer output
  void* result;

  i64 result_elements() const { return rows * columns; }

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
