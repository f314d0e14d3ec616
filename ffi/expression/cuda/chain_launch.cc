#include "expression/cuda/chain_launch.h"

namespace baracuda::cuda {

static_assert(kMostOperands < kMostArguments);

// It unpacks every field, so that a new one cannot be left out.
PlanKey key_of(const ChainCall& call) {
  const auto& [row_extents, rows, columns, operands, steps, accumulator, output_type, wraps,
               result] = call;
  PlanKey key;
  key.add(columns, accumulator, output_type, wraps, result, row_extents.size(), operands.size());
  for (const i64 extent : row_extents) key.add(extent);
  for (const auto& [type, data, elements, row_strides, column_stride] : operands) {
    key.add(type, data, column_stride);
    for (const i64 stride : row_strides) key.add(stride);
  }
  for (const auto& [op, overflow, ties, first] : steps) key.add(op, overflow, ties);
  return key;
}

// In the order of the expression's buffers.
void set_buffers(const ChainCall& call, ExpressionArguments& arguments) {
  void** next = arguments.buffers;
  for (const Operand& operand : call.operands) *next++ = const_cast<void*>(operand.data);
  *next = call.result;
}

}  // namespace baracuda::cuda
