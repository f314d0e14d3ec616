// The loops of one reduction, compiled for each instruction set. Their callers know only the sizes
// of things. Lanes never mix, so every vector width gives the same bits.
#pragma once

#include "cpu/table.h"
#include "handlers/reduce_call.h"

namespace baracuda::cpu {

inline constexpr int kBunchLines = 8;

// Lane l of line i has the position first + i * step + of_lanes[l].
struct Positions {
  i64 first, step;
  const char* of_lanes;
};

// Where in x the lines of a later call lie, to prefetch them. It may point past the end of x.
struct Upcoming {
  u64 address;
  i64 pitch, element_bytes;
};

struct ReduceSteps {
  // `widen` reads nothing past its elements, and `narrow` writes nothing past them.
  void (*widen_x)(const void* from, i64 count, void* to);
  void (*widen_dy)(const void* from, i64 count, void* to);
  void (*narrow)(ElementType, const void* from, i64 count, void* to);
  // Row r of `from` becomes lane r of `to`.
  void (*transpose)(Table from, i64 rows, i64 length, Table to);
  // Writes `count` words. Each word of `from` serves `run` of them, less `skipped` for the first.
  void (*repeat)(const void* from, i64 stride, i64 run, i64 skipped, i64 count, void* to);

  void (*clear)(Table totals, i64 lanes);
  // A call of fewer than kBunchLines lines leaves the totals past `lanes` as they are.
  void (*absorb)(Table totals, i64 lanes, Table lines, i64 count, Positions, Upcoming);
  void (*merge)(Table totals, i64 lanes, Table others);
  void (*finish)(Table totals, i64 lanes, Counts, Table outcome);
  void (*differentiate)(Table given, i64 lanes, Counts, const void* x, void* dx);
};

}  // namespace baracuda::cpu
