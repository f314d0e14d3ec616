#pragma once

#include "base/basics.h"

namespace baracuda::cpu {

// A loop may read, or write to scratch, up to this many words past those it is asked for. A *word*
// is as wide as the accumulator.
inline constexpr i64 kReach = 16;

// Arrays of words or elements, `pitch` bytes apart.
struct Table {
  char* words;
  i64 pitch;

  BARACUDA_INLINE char* operator[](i64 row) const { return words + row * pitch; }
  BARACUDA_INLINE Table from_row(i64 row) const { return {(*this)[row], pitch}; }
};

}  // namespace baracuda::cpu
