// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the target.
#include "expression/chain_lowering.h"
#include "expression/chain_reader.h"
#include "ops/map/cpu/run.h"
#include "ops/map/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

ApplyCall read_apply(Request& request) {
  ApplyCall call{};
  ChainReader reader(request, call);
  reader.take_value();
  reader.take_steps(nullptr);
  require(call.columns == 1, "the last axis must have size 1");
  if (call.row_extents.empty() || call.rows == 0) return call;

  // The last collapsed axis becomes the columns.
  call.columns = call.row_extents.back();
  call.rows /= call.columns;
  call.row_extents.pop_back();
  for (Operand& operand : call.operands) {
    operand.column_stride = operand.row_strides.back();
    operand.row_strides.pop_back();
  }
  return call;
}

Expression expression_of(const ApplyCall& call) {
  Expression expression = lower_chain(call, false);
  expression.finish();
  return expression;
}

void run_apply(const ApplyCall& call, ffi::ThreadPool& threads) {
  cpu::run_map(expression_of(call), threads);
}

cpu::Path apply_path(const ApplyCall& call, i64 threads) {
  return cpu::map_path(expression_of(call), threads);
}

}  // namespace

std::vector<Target> map_targets() {
  return {target<read_apply, run_apply, apply_path, cuda::ApplyBackend>("baracuda_apply_v1")};
}

}  // namespace baracuda
