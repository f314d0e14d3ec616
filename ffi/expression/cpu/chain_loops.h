// The loops of a chain of steps on one type of accumulator, compiled for each instruction set.
#pragma once

#include "base/element_type.h"
#include "cpu/instruction_set.h"
#include "cpu/read_ahead.h"
#include "cpu/table.h"
#include "expression/exact_steps.h"

namespace baracuda::cpu {

// A step's value for each word of a tile. A uniform one is kWidestVector copies of one word.
struct StepValue {
  const char* words;
  bool is_uniform;
};

// A word of a tile that a checked step overflowed, and what it held before.
struct Overflowed {
  u32 index;
  i32 before;
};

// A step reads words at `from`, and up to kWidestVector past them, and writes them to `to`. The two
// may be the same.
struct StepWords {
  const char* from;
  char* to;
  i64 count;
};

struct ChainLoops {
  // `widen` reads nothing past its elements, and `narrow` writes nothing past them.
  void (*widen)(ElementType, const void* from, i64 count, void* to);
  void (*narrow)(ElementType, bool wraps, const void* from, i64 count, void* to);
  // Writes one element `count` times.
  void (*repeat)(ElementType, const void* from, i64 count, void* to);
  void (*step)(StepOp, int ties, const StepValue* values, StepWords, ReadAhead&);
  // For a checked step on integers. It lists up to kWidestVector words past `count`, and says how
  // many.
  i64 (*checked_step)(StepOp, const StepValue* values, StepWords, ReadAhead&, Overflowed*);
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(ChainLoops chain_loops(ElementType accumulator))

}  // namespace baracuda::cpu
