#include "ops/pool/global.h"

namespace baracuda {
namespace {

bool is_whole(const WindowAxis<i64>& axis) {
  return axis.outputs == 1 && axis.start(0) == 0 && axis.window == axis.size &&
         axis.extent() == axis.size;
}

std::optional<ReduceOp> reduction_of(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const bool is_global = is_whole(d) && is_whole(h) && is_whole(w) && call.windows.taps() > 1;
  if (!is_global || !is_float(call.input_type) || call.skips_nan) return {};
  if (call.op == PoolOp::kAverage && call.divisor == call.windows.taps()) return ReduceOp::kMean;
  if (call.op == PoolOp::kAverage && call.divisor == 1) return ReduceOp::kSum;
  if (call.op != PoolOp::kMax || call.is_derivative()) return {};
  return call.saves == Saved::kOffsets ? ReduceOp::kArgMax : ReduceOp::kMax;
}

}  // namespace

std::optional<ReduceCall> as_reduction(const PoolCall& call) {
  const std::optional<ReduceOp> op = reduction_of(call);
  if (!op) return std::nullopt;
  const i64 taps = call.windows.taps();
  ReduceCall reduction{*op,
                       call.pass,
                       call.batch,
                       call.channels == 1 ? CollapsedAxes<>{taps, 0, {}}
                                          : CollapsedAxes<>{1, 1, {{taps, call.channels}}},
                       call.input_type,
                       call.output_type,
                       call.accumulator};
  if (!call.is_forward()) {
    reduction.y[0] = const_cast<void*>(call.source);
    reduction.dx = call.result;
    return reduction;
  }
  reduction.x = call.source;
  reduction.y[0] = call.result;
  if (op == ReduceOp::kArgMax) {
    reduction.y[0] = call.saved;
    reduction.output_type = call.saved_type;
  }
  return reduction;
}

}  // namespace baracuda
