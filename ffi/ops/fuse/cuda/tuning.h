// The tuning constants of the planner of expressions with reductions, as measured on an H200.
#pragma once

#include "base/basics.h"

namespace baracuda::cuda::fused_tuning {

constexpr i64 kRoundOperations = 2048;  // of a thread; more would only cost compile time
constexpr i64 kLongestChain = 512;      // of rounds or rows; longer sums would lose digits

namespace rows {
constexpr i64 kBlockThreads = 64;                              // at least
constexpr i64 kBlockElements = 1024, kMostBlockThreads = 256;  // short rows take more, up to these
constexpr i64 kCoalescedBytes = 64;  // that a team loads at once, at least
constexpr i64 kElements = 32;        // in each thread's registers
// Where more than one array is written or summed, and half of that for rows up to kShortRow.
constexpr i64 kHeavyElements = 16, kShortRow = 2048;
constexpr i64 kLargestTeam = 512, kEarlyCluster = 384;  // members; more become a cluster
constexpr i64 kClusterMembers = 256;                    // of each of its blocks
constexpr i64 kStreamedMembers = 128, kStreamedUnroll = 16, kStreamedRounds = 2;
constexpr i64 kWholeVectors = 8192;  // a second launch would cost more than such a row
constexpr i64 kPieceVectors = 4096;
constexpr i64 kManyPieces = 2048;  // of one sample; pieces grow to stay this few
}  // namespace rows

namespace columns {
constexpr i64 kBlockThreads = 256;
constexpr i64 kLinesOfOneThread = 8;  // a column this short needs no team
constexpr i64 kHeavyLanes = 4;        // for totals that are slow to merge
constexpr i64 kHeldWords = 48;        // of totals and held operands, in each thread
constexpr i64 kManyLoads = 12;  // finding their addresses costs more than holding twice as much
constexpr i64 kLoadedBytes = 192, kWrittenBytes = 64, kUnroll = 8;  // at most, in each round
constexpr i64 kPieceLines = 64;  // for each member, at least; twice that for a plain sum
// A large sample may be all there is, so its pieces are shorter. A small one gets a few blocks.
constexpr i64 kLargeSample = 1 << 22, kLargeSampleLines = 16, kFewestBlocks = 8, kFewestLines = 8;
constexpr i64 kBlockElements = 1 << 16;  // a sample in between gets a block for each so many
// Of one sample; pieces grow to stay this few. They are what a GPU holds at once, if the threads
// have moments, hold few words, or hold many.
constexpr i64 kBlocksOfMoments = 528, kLightBlocks = 396, kHeavyBlocks = 264;
}  // namespace columns

namespace across {
constexpr i64 kBlockThreads = 256;
constexpr i64 kRowsForEachSum = 16;      // of a block, which keeps the scratch small
constexpr i64 kPieceElements = 1 << 15;  // at least, where a few long rows must fill the GPU
// In each thread. Fewer would not repay what it works out for each row, nor merging its team.
constexpr i64 kElements = 24, kVectors = 4, kNarrowVectors = 8;
constexpr i64 kMultiprocessors = 132;
// A thread needs about kRegisters, and for each element its sums and at least kEachElement more.
constexpr i64 kRegisters = 32, kEachElement = 3;
// The threads that a multiprocessor holds, if each needs up to so many registers.
constexpr struct {
  i64 registers, threads;
} kOccupancy[] = {{64, 1024}, {80, 768}, {128, 512}, {168, 384}, {1 << 30, 256}};
}  // namespace across

namespace merging {
constexpr i64 kBlockThreads = 256;
constexpr i64 kThreads = 1 << 16;  // for one sample's outputs
}  // namespace merging

}  // namespace baracuda::cuda::fused_tuning
