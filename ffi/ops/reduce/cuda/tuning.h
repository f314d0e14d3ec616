// The tuning constants of the reduction planners, as measured on an H200.
#pragma once

#include "base/basics.h"

namespace baracuda::cuda::tuning {

constexpr i64 kShortRun = 64;  // elements; such runs of neighbouring outputs are taken as columns
constexpr i64 kBytesPerScratchWord = 512;  // of the input, which keeps scratch under 1% of it

// One plan serves a single row and a batch of thousands, so pieces stay at about 6 KiB or more.
// Smaller ones gain a lone row under a microsecond, and slow down large batches.
namespace rows {
constexpr i64 kSkippingThreads = 1024;  // that a multiprocessor holds, of a spread that skips
constexpr i64 kBlockThreads = 128;
constexpr i64 kUnroll = 4;       // vectors
constexpr i64 kLargeUnroll = 8;  // of aligned vectors
// For each member of a team. Fewer end a launch more evenly, and more make fewer merges.
constexpr i64 kPlainMemberVectors = 4;  // for totals that are cheap to merge
constexpr i64 kMemberVectors = 8;
constexpr i64 kHeavyMemberVectors = 16;
constexpr i64 kPieceMemberVectors = 12;  // at most, until the pieces are many
constexpr i64 kCoalescingMembers = 4;    // a team has this many, if each gets kUnroll vectors
constexpr i64 kMostMembers = 256;
constexpr i64 kThreadBytes = 48;          // a thread with less to load takes several outputs
constexpr i64 kWholeVectors = 5120;       // a second launch would cost more than such a row
constexpr i64 kBusyWholeVectors = 16384;  // where one sample's outputs fill the GPU
constexpr i64 kFewPieces = 128;           // teams shrink to make this many
constexpr i64 kManyPieces = 4096;         // pieces grow to stay this few
constexpr i64 kPieceVectors = 16384;      // up to this, since longer chains of sums lose digits
}  // namespace rows

namespace columns {
constexpr i64 kBlockThreads = 256;
constexpr i64 kUnroll = 8;         // lines
constexpr i64 kTangentUnroll = 4;  // of each of its two arrays
constexpr i64 kHeavyVector = 4;
constexpr i64 kTotalsBytes = 128;  // for each thread
constexpr i64 kThreadLines = 32;   // at least, before a team grows deeper
constexpr i64 kWideAcross = 32;
constexpr i64 kNarrowBytes = 128;  // of a tile; narrower ones read memory badly
constexpr i64 kBusyTasks = 256;    // of one sample, that fill a large GPU
constexpr i64 kWholeLines = 32;    // for each thread; a second launch would cost more
constexpr i64 kFewestPieceLines = 16;
constexpr i64 kMostPieceLines = 256;  // longer chains of sums lose digits
}  // namespace columns

namespace pieces {
constexpr i64 kBlockThreads = 128;
constexpr i64 kUnroll = 4;
constexpr i64 kMostMembers = 1024;
}  // namespace pieces

namespace backward {
constexpr i64 kBlockThreads = 128;
constexpr i64 kRowUnroll = 2;      // vectors
constexpr i64 kColumnBytes = 64;   // in flight for each thread
constexpr i64 kColumnUnroll = 16;  // vectors, at most
constexpr i64 kAcross = 128;       // threads on neighbouring vectors, where a slab has that many
}  // namespace backward

}  // namespace baracuda::cuda::tuning
