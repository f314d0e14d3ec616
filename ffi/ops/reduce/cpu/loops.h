// The loops of one reduction, compiled for each instruction set. Their callers know only the sizes
// of things. Lanes never mix, so every vector width gives the same bits.
#pragma once

#include "cpu/instruction_set.h"
#include "cpu/read_ahead.h"
#include "cpu/table.h"
#include "ops/reduce/call.h"

namespace baracuda::cpu {

inline constexpr int kBunchLines = 8;

// Lane l of line i has the position first + i * step + of_lanes[l].
struct Positions {
  i64 first, step;
  const char* of_lanes;
};

// The loops that read, or write, an array of one type.
struct ElementSteps {
  // Row r of `from` becomes lane r of the words in `to`.
  void (*transpose)(Table from, i64 rows, i64 length, Table to, ReadAhead&);
  // A call of fewer than kBunchLines lines leaves the totals past `lanes` as they are.
  void (*absorb)(Table totals, i64 lanes, Table lines, i64 count, Positions, ReadAhead&);
  // Writes exactly `count` elements, and reads as many, but at least kReach. Uniform shares are one
  // vector that serves all elements.
  void (*differentiate)(Table shares, bool are_uniform, i64 count, const void* x, void* dx,
                        ReadAhead&);
};

// For a total that has a quick one; else null. `clear` and the ElementSteps then make quick totals.
struct CarefulSteps {
  // In place. Returns whether any lane needs care.
  bool (*convert_quick)(Table totals, i64 lanes);
  void (*clear)(Table totals, i64 lanes);
  decltype(ElementSteps::absorb) absorb_words;
  // For the lanes that need care.
  void (*take)(Table totals, i64 lanes, Table careful);
};

struct ReduceSteps {
  CarefulSteps careful;
  ElementSteps of_words, of_x;  // the second is null for a type that must be widened first

  // `widen` reads nothing past its elements, and `narrow` writes nothing past them.
  void (*widen_x)(const void* from, i64 count, void* to);
  void (*widen_dy)(const void* from, i64 count, void* to);
  void (*narrow)(ElementType, const void* from, i64 count, void* to);
  // Writes `count` words. Each word of `from` serves `run` of them, less `skipped` for the first.
  void (*repeat)(const void* from, i64 run, i64 skipped, i64 count, void* to);

  void (*clear)(Table totals, i64 lanes);
  void (*merge)(Table totals, i64 lanes, Table others);
  void (*finish)(Table totals, i64 lanes, Counts, Table outcome);
  // Turns cotangents and stats into shares, in place.
  void (*share)(Table given, i64 lanes, Counts);
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(ReduceSteps reduce_steps(const ReduceCall& call))

}  // namespace baracuda::cpu
