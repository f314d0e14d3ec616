// What a kernel learns at launch. All else is a constant of its Config (see kernel_source.h).
#pragma once

#include "common/basics.h"

namespace baracuda::cuda {

// Divides numbers below 2^31 by a multiplication and a shift (Granlund and Montgomery).
struct Divider {
  i64 divisor;
  u32 multiplier, shift;

  static constexpr Divider by(i64 divisor) {
    u32 shift = 0;
    while (shift < 31 && (1LL << shift) < divisor) ++shift;
    return {divisor, u32((u64((1LL << shift) - divisor) << 32) / divisor + 1), shift};
  }
};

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

struct UnpoolArguments {
  const void *source, *indices;
  void *result, *ranges;
  i64 batch;
  i64 run_length;  // in pixels of the indices
};

struct ReduceArguments {
  const void* x;
  void* y[2];  // backward, their cotangents
  void *stats, *dx, *partials;
  i64 batch;
};

// How a thread loads an operand for a vector of the result.
enum class Access {
  kFlat,      // as one vector, because it lies as the result does
  kRun,       // as one vector within a row
  kUniform,   // as one element
  kGathered,  // element by element
};

struct ApplyArguments {
  const void* operands[kMostOperands];
  void* result;
  i64 size;
};

}  // namespace baracuda::cuda
