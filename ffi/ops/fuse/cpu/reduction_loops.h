// The loops of one reduction in an expression, compiled for each instruction set. A table of totals
// has a row for each of their words, and a *lane* for each total. Loops take whole vectors of
// lanes.
#pragma once

#include "expression/cpu/loops.h"

namespace baracuda::cpu {

inline constexpr int kAbsorbedLines = 8;
inline constexpr i64 kLongestTransposedRow = 48;

struct ReductionLoops {
  int total_words;
  void (*clear)(Table totals, i64 lanes);
  // Sets lane r to the total of row r of the terms.
  void (*of_rows)(Table totals, const Terms&, i64 rows, i64 columns);
  // Lane c absorbs column c of the terms, kAbsorbedLines rows at a time. A sum across rows takes
  // them one by one.
  void (*absorb_columns)(Table totals, const Terms&, i64 rows, i64 columns);
  void (*merge)(Table totals, i64 lanes, Table others);
  void (*to_fields)(Table totals, i64 lanes);  // in place
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(ReductionLoops reduction_loops(Op, ElementType))

}  // namespace baracuda::cpu
