#include "ops/map/cuda/backend.h"

#include "ops/map/cuda/plan.h"

namespace baracuda::cuda {

static_assert(kMostOperands < kMostArguments);

std::vector<KernelLaunch> ApplyBackend::plan(const ApplyCall& call, i64) {
  return {plan_map(call.expression(), "chain")};
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey ApplyBackend::key_of(const ApplyCall& call) {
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

// In the order of the expression's buffers. So a launch need not lower the chain again.
void ApplyBackend::set_buffers(const ApplyCall& call, ExpressionArguments& arguments) {
  void** next = arguments.buffers;
  for (const Operand& operand : call.operands) *next++ = const_cast<void*>(operand.data);
  *next = call.result;
}

}  // namespace baracuda::cuda
