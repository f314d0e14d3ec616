// The loops of one scan, compiled for each instruction set. Each lane scans its own sequence, down
// the lines of a table. Lanes never mix, so every vector width gives the same bits.
#pragma once

#include "ops/reduce/cpu/loops.h"
#include "ops/scan/call.h"

namespace baracuda::cpu {

// Result i takes the place of input i.
struct ScanLines {
  Table tables[kMostScanInputs];
  i64 count;
};

struct ScanLoops {
  // As in ReduceLoops.
  decltype(ReduceLoops::widen_x) widen[kMostScanInputs];
  decltype(ReduceLoops::narrow) narrow;
  decltype(ElementLoops::transpose) transpose;
  decltype(ReduceLoops::clear) clear;

  void (*join)(Table earlier, Table later, i64 lanes, Table both);
  // Both add the lines to `totals`. `carries` are the totals of all that came before those began.
  void (*absorb)(Table totals, i64 lanes, const ScanLines&);
  void (*scan)(Table totals, i64 lanes, const ScanLines&, Table carries);
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(ScanLoops scan_loops(const ScanCall& call))

}  // namespace baracuda::cpu
