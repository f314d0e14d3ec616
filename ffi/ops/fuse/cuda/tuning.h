// The tuning constants of the planner of expressions with reductions, as measured on an H200.
#pragma once

#include "base/basics.h"
#include "cuda/knob.h"

namespace baracuda::cuda::fused_tuning {

#define kRowBlockThreads knob("ROW_THREADS", 64)
#define kLightElements knob("LIGHT", 32)
#define kHeavyElements knob("HEAVY", 16)
#define kHeavyMembers knob("HEAVY_MEMBERS", 256)
#define kHeavyLanes knob("HEAVY_LANES", 4)
#define kFewestMembers knob("FEWEST", 4)
#define kMostMembersBeforeCluster knob("BEFORE_CLUSTER", 512)
#define kClusterMembers knob("CLUSTER_MEMBERS", 256)
#define kStreamedElements knob("STREAM", 32)
#define kStreamedRounds knob("ROUNDS", 2)
#define kStreamedMembers knob("STREAM_MEMBERS", 128)
#define kWholeVectors knob("WHOLE", 8192)
#define kPieceVectors knob("PIECE", 4096)
#define kAcrossBlockThreads knob("ACROSS_THREADS", 256)
#define kColumnBytes knob("COL_BYTES", 128)
#define kColumnWords knob("COL_WORDS", 64)
#define kColumnBlocks knob("COL_BLOCKS", 528)
#define kPieceLines knob("COL_LINES", 64)

}  // namespace baracuda::cuda::fused_tuning
