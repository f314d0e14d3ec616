// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "expression/cuda/arguments.h"

namespace baracuda::cuda {

struct SegmentArguments {
  const void *x, *dy, *starts, *order;
  const i32* ids;
  void *y, *stats[3], *dx, *of_pieces;
  i64 batch, rows, segments;
};

struct FusedSegmentArguments : SegmentArguments {
  ExpressionArguments producer;
};

inline constexpr int kMostDigitBits = 9;
inline constexpr int kFewTiles = 16;    // whose counts of digits need no scan
inline constexpr int kScannedBins = 4;  // of a block that scans those counts

struct GroupArguments {
  const u32* ids;
  const void* values;
  void *starts, *sorted;
  u32* scratch;
  i64 batch, rows, segments;
  int is_sorted;                 // or else the sort leaves the ids first in the scratch
  int shift, bits, passes_left;  // of one pass of the sort
};

}  // namespace baracuda::cuda
