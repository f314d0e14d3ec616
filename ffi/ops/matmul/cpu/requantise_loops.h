#pragma once

#include "cpu/instruction_set.h"
#include "cpu/table.h"

namespace baracuda::cpu {

// Each byte becomes clamp(round((acc - a_offset * b_sum + offset) * scale) + zero_point). The
// pointers have an entry for each column, and kWidestVector more.
struct Requantisation {
  Table acc, bytes;
  i64 rows, columns;
  u32 a_offset;
  const u32* b_sums;
  const i32* offsets;
  const float* scales;
  const i32 *multipliers, *shifts, *ties;  // of the exact scales, or null if `scales` are meant
  i32 zero_point, lowest, highest;
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(void requantise(const Requantisation&))

}  // namespace baracuda::cpu
