// Calls whose buffers and attributes agree: what a handler gives to a backend.
// Arrays are (batch, d, h, w, channels). Channels-first folds its channels into the batch.
#pragma once

#include "common/window.h"
#include "handlers/element_type.h"
#include "handlers/pass.h"

namespace baracuda {

enum class PoolOp { kMax, kMin, kAbsMax, kAverage, kSumSquares, kNorm1, kNorm2, kNormP };

inline constexpr i64 kPartialBytes = 16, kRangeBytes = 16;  // of an entry of GPU scratch

struct PoolCall {
  PoolOp op;
  Pass pass;
  i64 batch, channels;
  Windows<i64> windows;

  ElementType input_type, output_type;  // of x or dx, and of y or dy
  ElementType accumulator;              // f32, f64 or i64

  bool skips_nan = false;
  bool count_padding = false;
  double divisor = 0;  // 0: each window divides by its own count
  double p = 0;

  const void* source = nullptr;    // x, or dy
  void* result = nullptr;          // y, or dx
  const void* x = nullptr;         // backward, where the reducer has a slope
  const float* samples = nullptr;  // (batch, channels, fractional axes)

  Saved saves = Saved::kNothing;
  ElementType saved_type = ElementType::kU8;
  void* saved = nullptr;     // shaped as y; written forward, read backward
  bool has_winners = false;  // the offsets are known to come from a forward pass

  i64 pieces = 1;  // into which a GPU cuts each window
  void* partials = nullptr;

  BARACUDA_INLINE bool is_forward() const { return pass == Pass::kForward; }
  BARACUDA_INLINE bool selects() const { return op <= PoolOp::kAbsMax; }
  BARACUDA_INLINE bool scales() const { return op >= PoolOp::kNorm2; }
  BARACUDA_INLINE bool reads_x() const {
    return !is_forward() && op >= PoolOp::kAbsMax && op != PoolOp::kAverage;
  }

  BARACUDA_INLINE i64 input_elements() const { return batch * channels * windows.inputs(); }
  BARACUDA_INLINE i64 output_elements() const { return batch * channels * windows.outputs(); }
  BARACUDA_INLINE i64 result_elements() const {
    return is_forward() ? output_elements() : input_elements();
  }
};

// Forward, values go from `outputs` positions of each plane to `positions`. Backward, the reverse.
struct UnpoolCall {
  Pass pass;
  i64 batch, channels, positions, outputs;
  ElementType type, index_type;
  const void *source, *indices;
  void* result;

  i64 range_count = 0;  // for a GPU to note where runs of indices point
  void* ranges = nullptr;

  BARACUDA_INLINE i64 result_elements() const {
    return batch * channels * (pass == Pass::kForward ? positions : outputs);
  }
};

}  // namespace baracuda
