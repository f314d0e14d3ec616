// What the two parts of the sliding kernel share: windows over a line in registers, and its cells.
#pragma once

#include "ops/pool/cuda/separable/sliding_pass.cuh"

namespace baracuda::cuda {

// totals[i] = line[i] + ... + line[i + window - 1], in three operations for each (van Herk, Gil,
// Werman).
template <typename Pass, typename Value, int kLength, int kCount>
BARACUDA_INLINE void slide(const Value (&line)[kLength], Value (&totals)[kCount]) {
  constexpr int kWindow = kLength - kCount + 1;
#pragma unroll
  for (int first = 0; first < kCount; first += kWindow) {
    const int pivot = first + kWindow - 1;  // lies in each window of this group
    Value suffix, prefix = line[pivot];
#pragma unroll
    for (int i = pivot - 1; i >= first; --i) {
      suffix = i == pivot - 1 ? line[i] : Pass::combine(line[i], suffix);
      if (i < kCount) totals[i] = suffix;
    }
#pragma unroll
    for (int i = first; i <= least(pivot, kCount - 1); ++i) {
      if (i > first) prefix = Pass::combine(prefix, line[i + kWindow - 1]);
      totals[i] = i < pivot ? Pass::combine(totals[i], prefix) : prefix;
    }
  }
}

template <typename Pass, int kCount, typename Get>
BARACUDA_INLINE auto total_of(Get get) {
  auto total = get(0);
#pragma unroll
  for (int i = 1; i < kCount; ++i) total = Pass::combine(total, get(i));
  return total;
}

// The largest power of two, up to `limit`, that divides n.
BARACUDA_INLINE constexpr int alignment_of(int n, int limit) { return (n | limit) & -(n | limit); }

// Cell `number` of those of a row whose columns hold an element: every kSkip-th, from `position`
// on.
template <i64 kSkip, int kChannels, typename Index>
BARACUDA_INLINE int cell_with_element(int number, Index position) {
  if constexpr (kSkip == 1) return number;
  const int channel = split_off<kChannels>(number);
  return (number * kSkip + round_up<Index>(position, kSkip) - position) * kChannels + channel;
}

}  // namespace baracuda::cuda
