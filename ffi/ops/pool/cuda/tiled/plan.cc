// Puts tiles into blocks, and says what a block stages in shared memory.
#include "ops/pool/cuda/tiled/tile.h"

namespace baracuda::cuda {
namespace {

using namespace tuning::tiled;

constexpr Kernel kForward{"ops/pool/cuda/tiled/tiled.cuh", "pool_forward_tiled", "TiledConfig"};
constexpr Kernel kBackward{kForward.header, "pool_backward_tiled", kForward.config};

// The threads of a block that stages whole groups of tiles, with `bytes` for each; 0 if none fits.
i64 staging_threads(i64 group, i64 bytes) {
  const i64 fitting = least(kStagedBytes / bytes / kWarp * kWarp, kMostStagingThreads);
  return least(greatest(kBlockThreads, group), fitting) / group * group;
}

i64 result_bytes(const PoolCall& call, i64 elements) {
  if (!call.is_forward()) return elements * byte_width(call.input_type);
  const bool saves = !call.is_tangent && call.saves != Saved::kNothing;
  const i64 saved = saves ? byte_width(call.saved_type) : 0;
  return elements * (byte_width(call.output_type) + saved);
}

struct Block {
  Tile tile;
  i64 staging_threads = 0;  // 0 if each thread stores its own results
  i64 staged_inputs = 0;    // elements of x
};

std::optional<Block> block_of_samples(const PoolCall& call, const Tile& tile) {
  const auto& [d, h, w] = call.windows;
  const i64 tiles = d.outputs * ceil_div(h.outputs, tile.rows) * ceil_div(w.outputs, tile.columns);
  const i64 sample = call.windows.inputs() * call.channels;
  const i64 threads = staging_threads(tiles, ceil_div(sample * byte_width(call.input_type), tiles) +
                                                 result_bytes(call, tile.outputs()));
  if (threads == 0) return {};
  return Block{tile, threads, threads / tiles * sample};
}

// Only whole rows of tiles follow each other in memory, unless a tile has one row.
Block block_of_rows(const PoolCall& call, const Tile& tile) {
  const auto& [d, h, w] = call.windows;
  const bool forward = call.is_forward();
  const i64 rows = tile.rows * (forward ? 1 : h.stride),
            columns = tile.columns * (forward ? 1 : w.stride);
  const bool coalesces =
      (forward ? tile.output_chunk : tile.input_chunk) == columns * tile.channels;
  if (!tile.whole_pixels || coalesces || (!forward && d.stride > 1)) return {tile};
  const i64 tiles = rows == 1 ? 1 : ceil_div(forward ? w.outputs : w.size, columns);
  return {tile, staging_threads(tiles, result_bytes(call, rows * columns * tile.channels))};
}

Block choose_block(const PoolCall& call) {
  const Tile plain = plain_tile(call);
  if (const auto large = tile_for_staged_input(call, plain)) {
    if (const auto block = block_of_samples(call, *large)) return *block;
  }
  const Block block = block_of_rows(call, plain);
  const bool scatters = !call.is_forward() && call.windows.w.stride > 1 && !block.staging_threads;
  return scatters ? Block{scattering_tile(call)} : block;
}

// Extents come at launch, so that one kernel serves many shapes.
Windows<i64> without_extents(Windows<i64> windows) {
  for (WindowAxis<i64>* axis : {&windows.d, &windows.h, &windows.w}) axis->size = axis->outputs = 1;
  return windows;
}

}  // namespace

KernelLaunch plan_tiled(const PoolCall& call) {
  const auto [tile, staging, staged_inputs] = choose_block(call);
  const auto& [d, h, w] = call.windows;
  i64 threads = call.batch;
  const auto cut = [&threads](i64 extent, i64 tile_extent) {
    const i64 tiles = ceil_div(extent, tile_extent);
    threads *= tiles;
    return Divider::by(tiles);
  };
  const auto extents = [&](const WindowAxis<i64>& axis, i64 windows) -> AxisExtents {
    return {axis.size, axis.outputs,
            call.is_forward() ? cut(axis.outputs, windows) : cut(axis.size, windows * axis.stride)};
  };
  PoolArguments arguments = pool_arguments(call);
  const i64 block_threads = staging ? staging : kBlockThreads;
  arguments.tiled = {0,
                     block_threads,
                     call.channels,
                     call.input_elements(),
                     staged_inputs,
                     cut(call.channels, tile.channels),
                     extents(d, 1),
                     extents(h, tile.rows),
                     extents(w, tile.columns)};
  arguments.tiled.threads = threads;

  return pool_source(call, without_extents(call.windows), greatest(tile.rows, tile.columns))
      .constant("kRank", !d.is_unit()   ? 3
                         : !h.is_unit() ? 2
                                        : 1)
      .constant("kWholePixels", tile.whole_pixels)
      .constant("kStagesResults", staging > 0)
      .constant("kStagedInputs", round_up(staged_inputs, kStagedInputUnit))
      .constant("kTileRows", tile.rows)
      .constant("kTileColumns", tile.columns)
      .constant("kTileChannels", tile.channels)
      .constant("kInputChunk", tile.input_chunk)
      .constant("kOutputChunk", tile.output_chunk)
      .launch(call.is_forward() ? kForward : kBackward, label_of(call),
              ceil_div(threads, block_threads), whole_warps(block_threads), arguments);
}

}  // namespace baracuda::cuda
