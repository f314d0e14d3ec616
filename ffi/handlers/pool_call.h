// A pooling call whose buffers and attributes agree: what a handler gives to a backend.
#pragma once

#include "common/window.h"

namespace baracuda {

enum class ElementType { kF16, kBF16, kF32, kF64 };
enum class PoolOp { kMax, kAverage };
enum class Pass { kForward, kBackward };

BARACUDA_INLINE constexpr int byte_width(ElementType type) {
  return type == ElementType::kF64 ? 8 : type == ElementType::kF32 ? 4 : 2;
}

// Arrays are (batch, d, h, w, channels). Channels-first folds its channels into the batch.
struct PoolCall {
  PoolOp op;
  Pass pass;
  ElementType type;
  i64 batch, channels;
  Windows<i64> windows;

  bool count_padding = false;
  double divisor = 0;  // 0: each window divides by its own count

  const void* source = nullptr;  // x, or dy
  void* result = nullptr;        // y, or dx
  void* offsets = nullptr;       // shaped as y; written forward, read backward
  int offset_bytes = 0;          // 0: no offsets

  BARACUDA_INLINE i64 input_elements() const {
    return batch * channels * windows.d.size * windows.h.size * windows.w.size;
  }
  BARACUDA_INLINE i64 output_elements() const {
    return batch * channels * windows.d.outputs * windows.h.outputs * windows.w.outputs;
  }
  BARACUDA_INLINE i64 result_elements() const {
    return pass == Pass::kForward ? output_elements() : input_elements();
  }
};

}  // namespace baracuda
