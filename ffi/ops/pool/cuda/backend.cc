#include "ops/pool/cuda/backend.h"

#include "ops/pool/cuda/tuning.h"
#include "ops/reduce/cuda/backend.h"

namespace baracuda::cuda {

std::optional<ReduceCall> as_reduction_on_cuda(const PoolCall& call) {
  return call.is_forward() ? std::nullopt : as_reduction(call);
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey PoolBackend::key_of(const PoolCall& call) {
  const auto& [op, pass, batch, channels, windows, input_type, output_type, accumulator, skips_nan,
               count_padding, divisor, p, is_tangent, source, result, x, samples, saves, saved_type,
               saved, pieces, partials] = call;
  PlanKey key;
  key.add(op, pass, batch, channels, input_type, output_type, accumulator, skips_nan, count_padding,
          divisor, p, is_tangent, source, result, x, samples, saves, saved_type, saved, pieces,
          partials);
  for (const WindowAxis<i64>& axis : {windows.d, windows.h, windows.w}) {
    const auto& [size, outputs, window, stride, dilation, pad_low, pad_high, placement, sample] =
        axis;
    key.add(size, outputs, window, stride, dilation, pad_low, pad_high, placement, sample);
  }
  return key;
}

void PoolBackend::set_buffers(const PoolCall& call, Arguments& either) {
  if (const auto reduction = as_reduction_on_cuda(call))
    return ReduceBackend::set_buffers(*reduction, either.reduction);
  PoolArguments& arguments = either.pool;
  arguments.source = call.source;
  arguments.x = call.x;
  arguments.result = call.result;
  arguments.saved = call.saved;
  arguments.partials = call.partials;
  arguments.samples = call.samples;
}

// Several blocks take a huge window, and each leaves its partial result in scratch. The number of
// pieces fixes the order of a sum, so it never depends on the batch.
std::vector<int64_t> PoolBackend::scratch(const PoolCall& call) {
  using namespace tuning::direct;
  if (call.is_tangent && call.selects()) return {};
  const i64 outputs = call.windows.outputs();
  const i64 taps = least(call.windows.taps(), call.windows.inputs() / outputs);
  const i64 pieces =
      least(taps * least(call.channels, kPieceChannels) / kPieceElements, kMostPieces / outputs);
  if (!call.is_forward() || pieces < 2 || taps <= kWholeTaps) return {};
  return {bit_floor(pieces), kPartialBytes / 4};
}

}  // namespace baracuda::cuda
