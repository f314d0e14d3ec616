#include "ops/unpool/cuda/backend.h"
#include "cuda/kernel_source.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 256;
constexpr i64 kTileElements = 8192;  // their owners fill 32 KiB of shared memory
constexpr i64 kTileChannels = 32;
constexpr i64 kRunElements = 2048;  // of indices, where scratch has room for runs this short
constexpr i64 kIndicesPerRange = 1024;
constexpr i64 kFewestPixels = 32;  // of channels, that are worth a range

constexpr Kernel kUnpool{"ops/unpool/cuda/unpool.cuh", "unpool", "UnpoolConfig"};
constexpr Kernel kRanges{kUnpool.header, "unpool_ranges", kUnpool.config};

}  // namespace

std::vector<KernelLaunch> UnpoolBackend::plan(const UnpoolCall& call, i64) {
  const i64 width = even_part(call.channels, kTileChannels),
            groups = ceil_div(call.channels, width);
  i64 tile = kTileElements / width;
  const bool fits = call.positions <= tile;
  if (fits) tile -= tile % call.positions;  // whole planes, so that no index is read twice
  const i64 most_runs = call.range_count / groups, pixels = call.batch * call.outputs;
  const bool uses_ranges = !fits && most_runs > 0 && pixels > 0;
  const i64 run_length =
      uses_ranges ? greatest(ceil_div(pixels, most_runs), kRunElements / width) : 0;

  const double elements = 1.0 * call.batch * call.channels * greatest(call.positions, call.outputs);
  const int bytes = byte_width(call.type);
  KernelSource source;
  source.type("Bits", bytes == 2   ? "u16"
                      : bytes == 4 ? "u32"
                                   : "u64")
      .type("Given", device_name(call.index_type))
      .type("Index", elements + 2 * kTileElements < (1LL << 31) ? "i32" : "i64")
      .constant("kForward", call.pass == Pass::kForward)
      .constant("kPositions", call.positions)
      .constant("kOutputs", call.outputs)
      .constant("kChannels", call.channels)
      .constant("kWidth", width)
      .constant("kTile", tile)
      .constant("kUsesRanges", uses_ranges);

  UnpoolArguments arguments{};
  arguments.batch = call.batch;
  arguments.run_length = run_length;
  std::vector<KernelLaunch> launches;
  const auto add = [&](const Kernel& kernel, i64 blocks) {
    launches.push_back(source.launch(kernel, "max", blocks * groups, kBlockThreads, arguments));
  };
  if (uses_ranges) add(kRanges, ceil_div(pixels, run_length));
  add(kUnpool, ceil_div(call.batch * call.positions, tile));
  return launches;
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey UnpoolBackend::key_of(const UnpoolCall& call) {
  const auto& [pass, batch, channels, positions, outputs, type, index_type, source, indices, result,
               channels_last, range_count, ranges] = call;
  PlanKey key;
  key.add(pass, batch, channels, positions, outputs, type, index_type, source, indices, result,
          channels_last, range_count, ranges);
  return key;
}

void UnpoolBackend::set_buffers(const UnpoolCall& call, UnpoolArguments& arguments) {
  arguments.source = call.source;
  arguments.indices = call.indices;
  arguments.result = call.result;
  arguments.ranges = call.ranges;
}

// Room to note the least and the greatest of each run of indices.
std::vector<int64_t> UnpoolBackend::scratch(const UnpoolCall& call) {
  const i64 runs = call.channels_last && call.outputs >= kFewestPixels
                       ? ceil_div(call.outputs, kIndicesPerRange)
                       : call.outputs / kIndicesPerRange;
  if (runs == 0) return {};
  return {runs, kRangeBytes / 4};
}

}  // namespace baracuda::cuda
