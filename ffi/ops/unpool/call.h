// An unpooling whose buffers and attributes agree: what the handler gives to a backend.
#pragma once

#include "base/element_type.h"
#include "base/pass.h"

namespace baracuda {

inline constexpr i64 kRangeBytes = 16;  // of an entry of GPU scratch

// Forward, values go from `outputs` positions of each plane to `positions`. Backward, the reverse.
struct UnpoolCall {
  Pass pass;
  i64 batch, channels, positions, outputs;
  ElementType type, index_type;
  const void *source, *indices;
  void* result;
  bool channels_last;

  i64 range_count = 0;  // for a GPU to note where runs of indices point
  void* ranges = nullptr;

  BARACUDA_INLINE i64 result_elements() const {
    return batch * channels * (pass == Pass::kForward ? positions : outputs);
  }
};

}  // namespace baracuda
