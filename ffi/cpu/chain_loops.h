// The loops of a chain of steps on one type of accumulator, compiled for each instruction set.
#pragma once

#include "common/steps.h"
#include "cpu/read_ahead.h"
#include "cpu/table.h"
#include "handlers/element_type.h"

namespace baracuda::cpu {

// A step's value for each word of a tile. A uniform one is kReach copies of one word.
struct Laid {
  const char* words;
  bool is_uniform;
};

struct ChainLoops {
  // `widen` reads nothing past its elements, and `narrow` writes nothing past them.
  void (*widen)(ElementType, const void* from, i64 count, void* to);
  void (*narrow)(ElementType, bool wraps, const void* from, i64 count, void* to);
  // Writes one element `count` times.
  void (*repeat)(ElementType, const void* from, i64 count, void* to);
  void (*step)(StepOp, int ties, const Laid* values, i64 count, void* acc, ReadAhead&);
};

}  // namespace baracuda::cpu
