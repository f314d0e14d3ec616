// A rolling window whose buffers and attributes agree: what the handler gives to a backend.
#pragma once

#include "base/element_type.h"
#include "ops/rolling/tiling.h"

namespace baracuda {

enum class RollingOp { kPlainSum, kSum, kMean, kMax, kMin, kSpread, kSpreadOfGroups, kOffsets };

// Inputs are (batch, length, columns), and results are (batch, outputs, columns).
struct RollingCall {
  RollingOp op;
  RollingSettings settings;
  i64 batch, length, outputs, columns;
  i64 before, window;  // output o has the window that starts at o - before

  ElementType input_type, result_type;
  int result_count;  // the first so many of the roller's are written
  const void* inputs[kMostRollingArrays];
  void* results[kMostRollingArrays];

  i64 scratch_bytes = 0;  // for each sample, on a GPU
  void* scratch = nullptr;

  BARACUDA_INLINE i64 result_elements() const { return batch * outputs * columns; }
  BARACUDA_INLINE i64 word_bytes() const { return result_type == ElementType::kF64 ? 8 : 4; }
  BARACUDA_INLINE RollingTiles tiles(i64 tile, i64 run) const {
    return {length, outputs, before, window, tile, int(run)};
  }
};

// Calls body(Roller{}, its name).
template <typename Body>
BARACUDA_INLINE auto with_roller(RollingOp op, Body body) {
#define BARACUDA_ROLLER(Roller) body(Roller{}, #Roller)
  switch (op) {
    case RollingOp::kPlainSum:
      return BARACUDA_ROLLER(RollingPlainSum);
    case RollingOp::kSum:
      return BARACUDA_ROLLER(RollingSum);
    case RollingOp::kMean:
      return BARACUDA_ROLLER(RollingMean);
    case RollingOp::kMax:
      return BARACUDA_ROLLER(RollingExtreme<false>);
    case RollingOp::kMin:
      return BARACUDA_ROLLER(RollingExtreme<true>);
    case RollingOp::kSpread:
      return BARACUDA_ROLLER(RollingSpread);
    case RollingOp::kSpreadOfGroups:
      return BARACUDA_ROLLER(RollingSpreadOfGroups);
    case RollingOp::kOffsets:
      return BARACUDA_ROLLER(RollingOffsets);
  }
  __builtin_unreachable();
#undef BARACUDA_ROLLER
}

struct RollerFacts {
  const char* name;
  int inputs, results;
  int plain_words, safe_words;  // of a total
  bool skips_nan;
};

RollerFacts roller_facts(RollingOp op);

}  // namespace baracuda
