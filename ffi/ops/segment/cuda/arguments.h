// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "expression/cuda/arguments.h"

namespace baracuda::cuda {

struct SegmentArguments {
  const void *x, *starts, *order;
  const i32* ids;
  void *y, *stats[3], *dx, *of_pieces;
  i64 batch, rows, segments;
};

struct FusedSegmentArguments : SegmentArguments {
  ExpressionArguments producer;
};

struct StartsArguments {
  const void* ids;
  void* starts;
  i64 batch, rows, segments;
};

}  // namespace baracuda::cuda
