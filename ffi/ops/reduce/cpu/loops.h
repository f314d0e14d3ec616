// The loops of one reduction, compiled for each instruction set. Their callers know only the sizes
// of things. Lanes never mix, so every vector width gives the same bits.
#pragma once

#include "cpu/instruction_set.h"
#include "cpu/read_ahead.h"
#include "cpu/table.h"
#include "ops/reduce/call.h"

namespace baracuda::cpu {

inline constexpr int kUnrolledLines = 8;
inline constexpr i64 kSplitLanes = 16;

// Lane l of line i has the position first + i * stride + of_lanes[l].
struct Positions {
  i64 first, stride;
  const char* of_lanes;
};

// Runs that follow each other. Each deals its elements out to kSplitLanes totals.
struct SplitRuns {
  char* first;
  i64 count, length;
  const char* lane_positions;
};

// A row for each result and stat, of which only the first may be wanted.
struct Outcomes {
  Table table;
  bool are_all_wanted;
};

// Faster ways to the same bits. Those that return false must be followed by the general way.
struct ShortcutLoops {
  bool (*reduce_columns)(Table lines, i64 count, i64 lanes, Counts, Outcomes, ReadAhead&);
  decltype(reduce_columns) reduce_rows;  // a lane takes one row, of `count` elements
  bool (*reduce_runs)(Table totals, SplitRuns, ReadAhead&);  // the total of run i goes to lane i
  void (*absorb_runs)(Table totals, SplitRuns, ReadAhead&);
};

// The loops that read, or write, an array of one type.
struct ElementLoops {
  // Row r of `from` becomes lane r of the words in `to`.
  void (*transpose)(Table from, i64 rows, i64 length, Table to, ReadAhead&);
  // A call of fewer than kUnrolledLines lines leaves the totals past `lanes` as they are.
  void (*absorb)(Table totals, i64 lanes, Table lines, i64 count, Positions, ReadAhead&);
  // Writes exactly `count` elements. It reads as many, but at least kWidestVector. Uniform
  // coefficients are one vector that serves all elements.
  void (*differentiate)(Table coefficients, bool are_uniform, i64 count, const void* x, void* dx,
                        ReadAhead&);
  ShortcutLoops shortcuts;  // null but for the usual reductions of floats
};

// The slow path of a total that also has a fast one; else null. `clear` and the ElementLoops then
// take the fast path.
struct SlowPathLoops {
  // Converts fast totals to full ones, in place. Returns whether any lane needs the slow path.
  bool (*convert_fast)(Table totals, i64 lanes);
  void (*clear)(Table totals, i64 lanes);
  decltype(ElementLoops::absorb) absorb_words;
  // Takes the totals of those lanes from `slow`.
  void (*take)(Table totals, i64 lanes, Table slow);
};

// Lines of x and of its mask, `stride` elements apart.
struct MaskedLines {
  const void* x;
  const u8* mask;
  i64 stride;
};

// They are null for a call that has no mask, and take the place of those that read x.
struct MaskedLoops {
  // Reads nothing past its elements.
  void (*widen)(MaskedLines, i64 count, i64 lanes, Table to, ReadAhead&);
  // Takes a multiple of kUnrolledLines lines. It may be null all the same.
  void (*absorb)(MaskedLines, i64 count, i64 lanes, Table totals, ReadAhead&);
};

// Lines of x and of its tangent, `stride` elements apart. The arrays have `readable` elements left.
struct TangentLines {
  const void *x, *t;
  i64 stride, readable;
  bool is_long;  // so that few lines hold an extreme
};

// They add the terms of a tangent to its sums, and leave the totals past `lanes` as they are.
struct TangentLoops {
  using Absorb = void (*)(TangentLines, i64 count, i64 lanes, Table coefficients, Table totals,
                          ReadAhead&);
  Absorb absorb, absorb_words;
  // For a variance, else null. The centres are a further row of the coefficients.
  void (*find_centres)(const void* t, i64 stride, i64 last, i64 outputs, void* to);
};

struct ReduceLoops {
  MaskedLoops masked;
  TangentLoops tangent;
  SlowPathLoops slow;
  ElementLoops of_words, of_x;  // the second is null for a type that must be widened first

  // `widen` reads nothing past its elements, and `narrow` writes nothing past them.
  void (*widen_x)(const void* from, i64 count, void* to);
  void (*widen_dy)(const void* from, i64 count, void* to);
  void (*narrow)(ElementType, const void* from, i64 count, void* to);
  // Writes `count` words. Each word of `from` serves `run` of them, less `skipped` for the first.
  void (*repeat)(const void* from, i64 run, i64 skipped, i64 count, void* to);

  void (*clear)(Table totals, i64 lanes);
  void (*merge)(Table totals, i64 lanes, Table others);
  // Merges the lanes of each run, halves first, and leaves the total of run i in lane i.
  void (*merge_split)(Table totals, i64 runs, i64 lanes);
  void (*finish)(Table totals, i64 lanes, Counts, Table outcome);
  // Converts cotangents and stats to coefficients, in place. For a tangent, the cotangents are 1.
  void (*to_coefficients)(Table given, i64 lanes, Counts);
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(ReduceLoops reduce_loops(const ReduceCall& call))

}  // namespace baracuda::cpu
