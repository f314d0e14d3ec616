// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "cuda/device/divider.h"

namespace baracuda::cuda {

struct AxisExtents {
  i64 size, outputs;
  Divider tiles;
};

struct TiledExtents {
  i64 threads, block_threads, channels;  // the first two count those that have a tile
  i64 inputs, block_inputs;              // elements of x, where a block stages them
  Divider channel_tiles;
  AxisExtents d, h, w;
};

// How the rows of a plane are cut into strips, each of which one block walks down.
struct StripExtents {
  i64 tasks, rows;
  Divider count;
};

struct PoolArguments {
  const void *source, *x;
  void *result, *saved, *partials;
  const float* samples;
  double p;
  i64 batch;
  TiledExtents tiled;  // the other kernels have their extents as constants
  StripExtents strips;
};

}  // namespace baracuda::cuda
