// Planning takes longer than launching, so a plan is kept for all calls that differ only in where
// their buffers are.
#include "cuda/run.h"

#include <map>
#include <mutex>
#include <tuple>

#include "cuda/kernel_cache.h"
#include "cuda/nvrtc.h"
#include "cuda/plan.h"

namespace baracuda::cuda {
namespace {

// The keys unpack every field, so that a new one cannot be left out.
auto key_of(const WindowAxis<i64>& axis) {
  const auto& [size, outputs, window, stride, dilation, pad_low, pad_high, placement, sample] =
      axis;
  return std::tuple(size, outputs, window, stride, dilation, pad_low, pad_high, placement, sample);
}

template <typename... Buffers>
auto alignments_of(Buffers... buffers) {
  return std::tuple(aligned_bytes(buffers)...);
}

auto key_of(const PoolCall& call) {
  const auto& [op, pass, batch, channels, windows, input_type, output_type, accumulator, skips_nan,
               count_padding, divisor, p, source, result, x, samples, saves, saved_type, saved,
               has_winners, pieces, partials] = call;
  return std::tuple(op, pass, batch, channels, key_of(windows.d), key_of(windows.h),
                    key_of(windows.w), input_type, output_type, accumulator, skips_nan,
                    count_padding, divisor, p, saves, saved_type, has_winners, pieces,
                    alignments_of(source, result, x, samples, saved, partials));
}

auto key_of(const UnpoolCall& call) {
  const auto& [pass, batch, channels, positions, outputs, type, index_type, source, indices, result,
               range_count, ranges] = call;
  return std::tuple(pass, batch, channels, positions, outputs, type, index_type, range_count,
                    alignments_of(source, indices, result, ranges));
}

auto key_of(const ReduceCall& call) {
  const auto& [op, pass, batch, axes, input_type, output_type, accumulator, tests_nonzero, ddof, x,
               y, has_stats, stats, dx, scratch_bytes, scratch] = call;
  std::vector<i64> extents{axes.inner};
  for (int p = 0; p < axes.pairs; ++p) {
    extents.insert(extents.end(), {axes.pair[p].reduced, axes.pair[p].kept});
  }
  return std::tuple(op, pass, batch, extents, input_type, output_type, accumulator, tests_nonzero,
                    ddof, has_stats, scratch_bytes,
                    alignments_of(x, y[0], y[1], stats, dx, scratch));
}

auto key_of(const ApplyCall& call) {
  const auto& [row_extents, rows, columns, operands, steps, accumulator, output_type, wraps,
               result] = call;
  std::vector<i64> of_operands, of_steps;
  for (const auto& [type, data, elements, row_strides, column_stride] : operands) {
    of_operands.insert(of_operands.end(), {i64(type), aligned_bytes(data), column_stride});
    of_operands.insert(of_operands.end(), row_strides.begin(), row_strides.end());
  }
  for (const auto& [op, overflow, ties, first] : steps) {
    of_steps.insert(of_steps.end(), {i64(op), i64(overflow), ties});
  }
  return std::tuple(row_extents, columns, of_operands, of_steps, accumulator, output_type, wraps,
                    aligned_bytes(result));
}

PoolArguments with_buffers(const Arguments& planned, const PoolCall& call) {
  PoolArguments arguments = std::get<PoolArguments>(planned);
  arguments.source = call.source;
  arguments.x = call.x;
  arguments.result = call.result;
  arguments.saved = call.saved;
  arguments.partials = call.partials;
  arguments.samples = call.samples;
  return arguments;
}

UnpoolArguments with_buffers(const Arguments& planned, const UnpoolCall& call) {
  UnpoolArguments arguments = std::get<UnpoolArguments>(planned);
  arguments.source = call.source;
  arguments.indices = call.indices;
  arguments.result = call.result;
  arguments.ranges = call.ranges;
  return arguments;
}

ReduceArguments with_buffers(const Arguments&, const ReduceCall& call) {
  return {call.x, {call.y[0], call.y[1]}, call.stats, call.dx, call.scratch, call.batch};
}

ApplyArguments with_buffers(const Arguments&, const ApplyCall& call) {
  ApplyArguments arguments{{}, call.result, call.result_elements()};
  for (size_t i = 0; i < call.operands.size(); ++i) arguments.operands[i] = call.operands[i].data;
  return arguments;
}

// Code for an older architecture does not wait for the previous kernel. Graphs can capture such a
// launch from CUDA 12.3 on.
bool can_start_early(int device_ordinal) {
  return compiled_architecture(architecture_of(device_ordinal)) >= 90 && driver_version() >= 12030;
}

struct ReadyLaunch {
  LoadedKernel kernel;
  Grid grid;
  Arguments arguments;
};

template <typename Call>
const std::vector<ReadyLaunch>& launches_of(const Call& call, Stream stream, int device_ordinal) {
  using Key = std::pair<int, decltype(key_of(call))>;
  static std::mutex mutex;
  // Leaked, because XLA's threads may outlive static destructors.
  static auto& plans = *new std::map<Key, const std::vector<ReadyLaunch>>;
  const Key key{device_ordinal, key_of(call)};
  std::unique_lock lock(mutex);
  if (const auto found = plans.find(key); found != plans.end()) return found->second;

  lock.unlock();  // compiling must not hold up other calls
  std::vector<ReadyLaunch> launches;
  for (const KernelLaunch& launch : plan(call, shared_bytes_of(device_ordinal))) {
    launches.push_back({prepared(launch, stream, device_ordinal), launch.grid, launch.arguments});
    launches.back().grid.starts_early &= can_start_early(device_ordinal);
  }
  lock.lock();
  return plans.emplace(key, std::move(launches)).first->second;
}

}  // namespace

template <typename Call>
void prepare(const Call& call, Stream stream, int device_ordinal) {
  launches_of(call, stream, device_ordinal);
}

template <typename Call>
void run(const Call& call, Stream stream, int device_ordinal) {
  for (const ReadyLaunch& launch : launches_of(call, stream, device_ordinal)) {
    auto arguments = with_buffers(launch.arguments, call);
    enqueue(launch.kernel, launch.grid, &arguments, stream);
  }
}

#define BARACUDA_INSTANTIATE(Call)                 \
  template void prepare(const Call&, Stream, int); \
  template void run(const Call&, Stream, int);
BARACUDA_INSTANTIATE(PoolCall)
BARACUDA_INSTANTIATE(UnpoolCall)
BARACUDA_INSTANTIATE(ReduceCall)
BARACUDA_INSTANTIATE(ApplyCall)

}  // namespace baracuda::cuda
