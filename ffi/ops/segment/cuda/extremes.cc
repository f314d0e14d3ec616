#include "cuda/kernel_source.h"
#include "ops/reduce/cuda/source.h"
#include "ops/segment/cuda/backend.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 512, kUnroll = 8, kSharedKeys = 8192;
constexpr i64 kResidentBlocks = 528;  // what an H200 holds at once

constexpr Kernel kRaise{"ops/segment/cuda/extremes.cuh", "raise_keys", "ExtremesConfig"};
constexpr Kernel kClear{kRaise.header, "clear_keys", kRaise.config};
constexpr Kernel kFinish{kRaise.header, "finish_keys", kRaise.config};

}  // namespace

std::vector<KernelLaunch> ExtremesBackend::plan(const SegmentCall& call, i64) {
  const ReduceCall& reduction = call.reduction;
  const i64 size = call.rows * call.width, keys = call.result_elements();
  KernelSource source;
  source.type("Input", device_name(reduction.input_type))
      .type("Accumulator", device_name(reduction.accumulator))
      .type("Index", greatest(call.batch * size, keys) < 1 << 30 ? "i32" : "i64")
      .constant("kReversed", reduction.op == ReduceOp::kMin)
      .constant("kWidth", call.width)
      .constant("kUnroll", kUnroll)
      .constant("kSharedKeys", call.segments * call.width <= kSharedKeys ? kSharedKeys : 0);
  const auto launch = [&](const Kernel& kernel, i64 blocks) {
    return source.launch(kernel, label_of(reduction), blocks, kBlockThreads, SegmentArguments{});
  };
  const i64 blocks = least(greatest<i64>(ceil_div(size, kBlockThreads * kUnroll), 1),
                           ceil_div(kResidentBlocks, call.batch));
  return {launch(kClear, ceil_div(keys, kBlockThreads)), launch(kRaise, call.batch * blocks),
          launch(kFinish, ceil_div(keys, kBlockThreads))};
}

}  // namespace baracuda::cuda
