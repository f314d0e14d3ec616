// The boundary between planning, compiled once, and kernels, compiled per instruction set.
#pragma once

#include "cpu/chain_loops.h"
#include "cpu/product_loops.h"
#include "cpu/reduce_steps.h"
#include "handlers/pool_call.h"

namespace baracuda::cpu {

// Kernels may read and write this many elements past the end of a scratch array.
inline constexpr i64 kScratchSlack = 64;

// Scratch is cut into arrays of these lengths, whose elements are as wide as the accumulator.
BARACUDA_INLINE constexpr i64 with_slack(i64 elements) {
  return (elements / kScratchSlack + 2) * kScratchSlack;
}

// A task is one segment of one output row.
struct ForwardPlan {
  static constexpr int kLineArrays = 2, kSegmentArrays = 7;

  i64 segment_outputs;  // along w
  i64 segments;         // in a row
  i64 taps_per_step;    // along w; a wider window takes several steps
  i64 line_length, segment_length;
};

// A task is one tile of dx, contiguous in memory: some planes, some rows or a part of a row.
struct BackwardPlan {
  static constexpr int kLineArrays = 2, kPieceArrays = 3;

  i64 tile_d, tile_h, tile_w;
  i64 piece_outputs;  // windows along w whose dy is in scratch at once
  i64 tile_length;    // 0: the sums are kept in dx itself
  i64 line_length, piece_length;
};

struct Kernels {
  void (*pool_forward)(const PoolCall&, const ForwardPlan&, Range<i64> tasks, void* scratch);
  void (*pool_backward)(const PoolCall&, const BackwardPlan&, Range<i64> tasks, void* scratch);
  ReduceSteps (*reduce_steps)(const ReduceCall&);
  ChainLoops (*chain_loops)(ElementType accumulator);
};

// VNNI and AMX change only the products, so they share the other kernels of their vector width.
struct InstructionSet {
  const char* name;
  const Kernels& kernels;
  ProductLoops (*product_loops)(ElementType accumulator);
};

// The best that the processor has and BARACUDA_JAX_MAX_ISA allows.
const InstructionSet& instruction_set();

BARACUDA_INLINE const Kernels& kernels() { return instruction_set().kernels; }

}  // namespace baracuda::cpu
