// The tuning constants of the pooling planners, as measured on an H200.
#pragma once

#include "base/basics.h"

namespace baracuda::cuda::tuning {

// The taps on each element from which windows go one axis at a time, by what they would get else.
constexpr i64 kOverlapPastTiledSums = 8;
constexpr i64 kOverlapPastTiledMaxima = 10;
constexpr i64 kOverlapPastSplitSectors = 10;  // sums of wide pixels that are not whole sectors
constexpr i64 kSplitChannels = 64;            // such a pixel has more
constexpr i64 kOverlapPastTiledPairs = 32;    // maxima of halves in aligned rows, without offsets
constexpr i64 kOverlapPastSlowMaxima = 7;
constexpr i64 kOverlapPastDirect = 6;
constexpr i64 kOverlapPastDirectWords = 3;  // elements of 4 bytes or more, without offsets
constexpr double kOverlapPastNarrowDirect = 1.5;
constexpr i64 kCoalescedStride = 256;  // elements from one window to the next

namespace tiled {
constexpr i64 kBlockThreads = 128;  // larger blocks are no faster
constexpr i64 kTallRows = 4;
constexpr i64 kNormRows = 3;
constexpr i64 kShortRows = 2;
constexpr i64 kNarrowBytes = 8;  // a tile whose moves are narrower is made taller and wider
constexpr i64 kShortRowBytes = 64;
constexpr i64 kEnoughBytes = 32;  // in flight for each thread
constexpr i64 kMostStagingThreads = 512;
constexpr i64 kStagedBytes = 32768;
constexpr i64 kSmallSampleBytes = 640;  // x is staged if its samples are no larger, and unaligned
constexpr i64 kStagedWindows = 16;      // in a tile of such a sample
constexpr i64 kStagedInputUnit = 1024;  // room for x comes in these, so that shapes share kernels
// Limits for one thread. They bound registers and compile time.
constexpr i64 kTaps = 64;
constexpr i64 kGlobalTaps = 16;
constexpr i64 kSpan = 32;            // a window's extent or stride along any axis
constexpr i64 kPatch = 256;          // pixels of the source under a tile
constexpr i64 kForwardWork = 1024;   // taps times outputs
constexpr i64 kBackwardWork = 4096;  // taps times the patch's elements; most are optimised away
constexpr i64 kWords = 128;          // of loaded values and sums
constexpr i64 kPowerCalls = 80;
// Compile time, where a loaded element or a term of a gradient costs 1, or about a millisecond.
constexpr i64 kCodeCost = 780;
constexpr i64 kMoveCost = 2;
constexpr i64 kStagedMoveCost = 5;
constexpr i64 kOutputCost = 4;
constexpr i64 kWinnerCost = 16;  // or half the taps, if that is more
constexpr i64 kNormTermCost = 4;
}  // namespace tiled

// For the sliding and the routing kernel. A cell is one element's place in shared memory.
namespace band {
constexpr i64 kSharedBytes = 110000;    // two blocks to a multiprocessor
constexpr i64 kUsablePercent = 83;      // of that, for cells; the rest is for padding and totals
constexpr i64 kLoneThreads = 1024;      // of a block that has a multiprocessor to itself
constexpr i64 kPixelBytes = 64;         // of one pixel for each task, at most
constexpr i64 kLineBytes = 128;         // the same, where that pays
constexpr i64 kWholePixelBytes = 256;   // the same, for a pixel that is not whole sectors
constexpr i64 kWholeWordsBytes = 1024;  // the same, for elements of 4 bytes or more
constexpr i64 kHalos = 3;               // a task is this many halos wide, if there is room
constexpr i64 kOneRowCells = 4096;      // for each block
constexpr i64 kStripRows = 64;
constexpr i64 kStripHalos = 8;      // a strip is this many halos tall, if the GPU stays full
constexpr i64 kBusyCells = 200000;  // across all tasks, that fill a large GPU
}  // namespace band

namespace sliding {
constexpr i64 kThreads = 256;
constexpr i64 kTallThreads = 192;  // that keep many rows of halves in registers
constexpr i64 kMostThreads = 640;
constexpr i64 kCellBytes = 8;    // of neighbouring cells for each thread
constexpr i64 kWinnerCells = 2;  // the same in cells, where they hold taps too
constexpr i64 kLineWindow = 5;   // up to which halves with winners take a cache line of a pixel
constexpr i64 kRows = 12;
constexpr i64 kTallRows = 20;  // where that fills a store, or keeps enough bytes in flight
constexpr i64 kKeptRows = 16;  // in registers; a taller window keeps totals
constexpr i64 kFewChannels = 4;
constexpr i64 kFewChannelsKeptRows = 32;  // their blocks are small, and have the registers
constexpr i64 kMostTotals = 32;           // in registers
constexpr i64 kShortSegment = 9;
constexpr i64 kLongSegment = 24;
constexpr i64 kHeadSegments = 3;  // a window of more segments takes their totals
constexpr i64 kLongRun = 16;      // more totals are summed up again
constexpr i64 kPlaneSide = 64;    // an unaligned plane up to this is one band
constexpr i64 kShortRow = 128;    // elements; up to this, winners are stored in the order of memory
constexpr i64 kShortWindow = 7;   // up to which this kernel takes the gradient of a selection
constexpr i64 kOneRowCellBytes = 16;
constexpr i64 kOneRowCells = 4;    // that a thread moves to and from global memory at once
constexpr i64 kOneRowVectors = 8;  // for each thread
constexpr i64 kOneRowSegment = 17;
}  // namespace sliding

// Its stores are scattered. Gathering dx in shared memory would lose more in occupancy.
namespace routing {
constexpr i64 kThreads = 256;
constexpr i64 kMostThreads = 320;
constexpr i64 kColumns = 4;  // for each thread, at most
constexpr i64 kRows = 10;
constexpr i64 kNarrowRows = 20;
constexpr i64 kSegment = 20;
}  // namespace routing

// Past these windows, the sums leave room for too few threads.
namespace scattering {
constexpr i64 kBlockThreads = 64;
constexpr i64 kLeastPixelBytes = 32;
constexpr i64 kOwnColumns = 12;
constexpr i64 kMostTaps = 64;
constexpr i64 kWidestWindow = 12;
}  // namespace scattering

namespace picking {
constexpr i64 kBlockThreads = 256;
constexpr i64 kThreadBytes = 8;  // of neighbouring results
constexpr i64 kUnroll = 4;
}  // namespace picking

namespace direct {
constexpr i64 kBlockThreads = 256;
constexpr i64 kLongSum = 512;  // terms added one after another; more would lose digits in f32
// Forward.
constexpr i64 kForwardVector = 8;
constexpr i64 kMemberElements = 16;  // of the input for each member of a team, at least
constexpr i64 kLoneElements = 64;    // a window of fewer staged halves gets no team
constexpr i64 kMemberBytes = 128;    // of a pixel for each member, where there are that many
constexpr i64 kLoadsInFlight = 12;
constexpr i64 kVectorLoadsInFlight = 6;
constexpr i64 kStagedBytes = 32768;
constexpr i64 kStagedThreads = 512;
constexpr i64 kRunBytes = 64;            // of a run at most, and of the runs in flight
constexpr i64 kMemberRuns = 4;           // for each member of a team, at least
constexpr i64 kLongRun = 4;              // pixels; such runs beat staging
constexpr i64 kPieceElements = 1 << 15;  // of a huge window, for each block
constexpr i64 kPieceChannels = 64;       // that such a block takes at once
constexpr i64 kWholeTaps = 1 << 12;      // a second launch would cost more than such a window
// Backward.
constexpr i64 kBackwardVector = 4;
constexpr i64 kPartThreads = 128;       // of a block that takes part of a row
constexpr i64 kStripBytes = 36000;      // of sums for each block
constexpr i64 kColumnBytes = 128;       // of sums for each thread
constexpr i64 kWholeColumnBytes = 288;  // the same, where a strip is the whole plane
constexpr i64 kUnrolledWindows = 8;     // down such a plane
}  // namespace direct

}  // namespace baracuda::cuda::tuning
