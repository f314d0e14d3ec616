// Every tuning constant of the pooling planners. docs/design.md says how they were chosen.
#pragma once

#include "common/basics.h"

namespace baracuda::cuda::tuning {

// Taps on each element, from which windows go one axis at a time: if the tiled kernels could take
// them, and if not.
constexpr i64 kOverlapPastTiled = 8;
constexpr i64 kSelectingOverlapPastTiled = 12;
constexpr i64 kOverlapPastDirect = 3;

namespace tiled {
constexpr i64 kBlockThreads = 128;
// Limits for one thread. They bound registers and compile time.
constexpr i64 kTaps = 64;
constexpr i64 kGlobalTaps = 16;
constexpr i64 kSpan = 32;             // a window's extent or stride along any axis
constexpr i64 kPatch = 256;           // pixels of the source under a tile
constexpr i64 kForwardSteps = 1024;   // taps times outputs
constexpr i64 kBackwardSteps = 8192;  // taps times the patch's elements; most are optimised away
constexpr i64 kWords = 128;           // of loaded values and sums
constexpr i64 kRows = 0;
constexpr i64 kTallRows = 4;
constexpr i64 kUnalignedBytes = 8;  // with narrower loads, a tile is widened to this
constexpr i64 kStagedBelow = 1;
constexpr i64 kStagedThreads = 128;
constexpr i64 kMostStagedThreads = 512;
constexpr i64 kStagedBytes = 32768;
constexpr i64 kPowerCalls = 80;
}  // namespace tiled

namespace direct {
constexpr i64 kBlockThreads = 256;
constexpr i64 kLongSum = 512;  // terms added one after another; more would lose digits in f32
constexpr i64 kForwardVector = 8;
constexpr i64 kMemberElements = 16;  // of the input for each member of a team, at least
constexpr i64 kHalfMemberElements = 32;
constexpr i64 kLineBytes = 128;  // of a pixel for each member, where there are that many
constexpr i64 kLoadsInFlight = 12;
constexpr i64 kVectorLoadsInFlight = 6;
constexpr i64 kNarrowPixelBytes = 16;
constexpr i64 kStagedBytes = 32768;
constexpr i64 kStagedThreads = 512;
constexpr i64 kBackwardVector = 4;
constexpr i64 kColumnBytes = 128;  // of sums for each thread
constexpr i64 kPlaneColumnBytes = 288;
constexpr i64 kUnrolledWindows = 8;
constexpr i64 kStripBytes = 36000;
constexpr i64 kStripThreads = 128;
}  // namespace direct

// For both the sliding and the routing kernel.
namespace band {
constexpr i64 kThreads = 256;
constexpr i64 kMostThreads = 640;
constexpr i64 kLoneThreads = 1024;
constexpr i64 kSharedBytes = 110000;  // two blocks to a Hopper multiprocessor
constexpr i64 kPixelBytes = 64;       // of one pixel for each task, at most
constexpr i64 kHalos = 4;             // a task is this many halos wide, if there is room
constexpr i64 kStripRows = 64;
constexpr i64 kStripHalos = 8;      // a strip is this many halos tall, if the GPU stays full
constexpr i64 kBusyCells = 200000;  // that fill a large GPU
constexpr i64 kLineCells = 4096;    // for each block, where there is one row
}  // namespace band

namespace sliding {
constexpr i64 kRows = 12;
constexpr i64 kTallRows = 16;
constexpr i64 kShortSegment = 9;
constexpr i64 kLineVectors = 8;
constexpr i64 kKeptRows = 16;     // in registers; a taller window keeps totals
constexpr i64 kMostTotals = 32;   // in registers
constexpr i64 kCellBytes = 8;     // of neighbouring cells, for each thread
constexpr i64 kSegment = 24;      // at most
constexpr i64 kLineSegment = 17;  // where there is one row
constexpr i64 kHeadSegments = 3;  // a window of more segments takes their totals
constexpr i64 kLongRun = 16;      // more totals are summed up again
}  // namespace sliding

namespace routing {
constexpr i64 kRows = 14;
constexpr i64 kSegment = 20;
constexpr i64 kThreads = 320;
constexpr i64 kRounds = 4;  // columns for each thread, at most
}  // namespace routing

}  // namespace baracuda::cuda::tuning
