// The boundary between planning, compiled once, and kernels, compiled per instruction set.
#pragma once

#include "cpu/chain_loops.h"
#include "cpu/pool_tasks.h"
#include "cpu/product_loops.h"
#include "cpu/reduce_steps.h"

namespace baracuda::cpu {

struct Kernels {
  void (*pool_lines)(const PoolCall&, const LinePlan&, Range<i64> tasks, Pieces, void* scratch);
  void (*pool_backward)(const PoolCall&, const TilePlan&, Range<i64> tasks, void* scratch);
  // Row r of `from` becomes column r of `to`.
  void (*transpose)(Table from, i64 rows, i64 columns, int element_bytes, Table to);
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
