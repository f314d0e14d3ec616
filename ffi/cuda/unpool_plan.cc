#include "cuda/kernel_source.h"
#include "cuda/plan.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 256;
constexpr i64 kTileElements = 8192;  // their owners fill 32 KiB of shared memory
constexpr i64 kTileChannels = 32;
constexpr i64 kRunElements = 2048;  // of indices, where scratch has room for runs this short

}  // namespace

std::vector<KernelLaunch> plan(const UnpoolCall& call, i64) {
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
      .constant("bool kForward", call.pass == Pass::kForward)
      .constant("i64 kPositions", call.positions)
      .constant("i64 kOutputs", call.outputs)
      .constant("i64 kChannels", call.channels)
      .constant("int kWidth", width)
      .constant("int kTile", tile)
      .constant("bool kUsesRanges", uses_ranges);

  UnpoolArguments arguments{};
  arguments.batch = call.batch;
  arguments.run_length = run_length;
  std::vector<KernelLaunch> launches;
  const auto add = [&](const char* function, i64 blocks) {
    launches.push_back(
        source.launch("unpool", function, "max", blocks * groups, kBlockThreads, arguments));
  };
  if (uses_ranges) add("unpool_ranges", ceil_div(pixels, run_length));
  add("unpool", ceil_div(call.batch * call.positions, tile));
  return launches;
}

}  // namespace baracuda::cuda
