#pragma once

#include "base/basics.h"

namespace baracuda::cpu {

// The words in the widest vector, where a *word* is an element of the accumulator's type. A loop
// may read, or write to scratch, up to this many words past those that it is asked for.
inline constexpr i64 kWidestVector = 16;

// A matrix of words or elements, whose rows are `pitch` bytes apart.
struct Table {
  char* words;
  i64 pitch;

  BARACUDA_INLINE char* operator[](i64 row) const { return words + row * pitch; }
  BARACUDA_INLINE Table from_row(i64 row) const { return {(*this)[row], pitch}; }
};

}  // namespace baracuda::cpu
