// Absorbs elements into totals, and merges those.
#pragma once

#include "base/scaled_totals.h"

namespace baracuda::cuda {

struct MergeTotals {
  template <typename Total>
  BARACUDA_INLINE Total operator()(Total own, Total other) const {
    own.merge(other);
    return own;
  }
};

// read(absorb) calls absorb(number of a total, inputs) for all of a thread's elements. It runs a
// second time only if a total needs the slow path.
template <typename Total, int kCount, typename Read>
BARACUDA_INLINE void accumulate(Total (&totals)[kCount], Read read) {
  FastOf<Total> fast[kCount];
  BARACUDA_UNROLL
  for (auto& each : fast) each = FastOf<Total>::empty();
  read([&](int i, const auto& inputs) { fast[i].absorb(inputs); });
  if constexpr (kHasFast<Total>) {
    u32 again = 0;
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      totals[i] = Total::from(fast[i]);
      again |= u32(totals[i].needs_slow_path()) << i;
    }
    if (__builtin_expect(again == 0, 1)) return;
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (again >> i & 1) totals[i] = Total::empty();
    }
    read([&](int i, const auto& inputs) {
      if (again >> i & 1) totals[i].absorb(inputs);
    });
  } else {
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) totals[i] = fast[i];
  }
}

}  // namespace baracuda::cuda
