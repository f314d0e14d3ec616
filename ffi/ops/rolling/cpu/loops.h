// The tasks of one rolling window, compiled for each instruction set. Lanes never mix, so every
// vector width gives the same bits.
#pragma once

#include "cpu/instruction_set.h"
#include "ops/rolling/cpu/plan.h"

namespace baracuda::cpu {

// `pieces` holds safe totals, shaped (batch, 2 * pairs, columns).
using RollingTask = void (*)(const RollingCall&, const RollingPlan&, i64 task, char* scratch,
                             void* pieces);

struct RollingLoops {
  RollingTask total_pieces, roll_tiles;
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(RollingLoops rolling_loops(const RollingCall& call))

}  // namespace baracuda::cpu
