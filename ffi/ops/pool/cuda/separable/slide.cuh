// Windows over a line of cells in registers.
#pragma once

#include "ops/pool/cuda/separable/band_task.cuh"

namespace baracuda::cuda {

template <typename Pass, typename Cell, int kCount, int kAligned>
BARACUDA_INLINE auto combined(Cells<Cell, kCount, kAligned> a, Cells<Cell, kCount, kAligned> b) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) a.of[i] = Pass::combine(a.of[i], b.of[i]);
  return a;
}

// totals[i] = line[i] + ... + line[i + window - 1], in three operations for each (van Herk, Gil,
// Werman). If one instruction takes three operands, every other suffix and prefix will do.
template <typename Pass, typename Value, int kLength, int kCount>
BARACUDA_INLINE void slide(const Value (&line)[kLength], Value (&totals)[kCount]) {
  constexpr int kWindow = kLength - kCount + 1;
  constexpr bool kTakesThree = Pass::kTakesThree;
#pragma unroll
  for (int first = 0; first < kCount; first += kWindow) {
    const int pivot = first + kWindow - 1;  // lies in each window of this group
    Value suffix, prefix = line[pivot];
#pragma unroll
    for (int i = pivot - 1; i >= first; --i) {
      const bool is_skipped = kTakesThree && (pivot - i) % 2 == 1;
      const Value own = kTakesThree && !is_skipped ? combined<Pass>(line[i], line[i + 1]) : line[i];
      const Value next = pivot - i <= 1 + kTakesThree ? own : combined<Pass>(own, suffix);
      if (!is_skipped) suffix = next;
      if (i < kCount) totals[i] = next;
    }
#pragma unroll
    for (int i = first; i <= least(pivot, kCount - 1); ++i) {
      const int last = i + kWindow - 1;
      const bool is_skipped = kTakesThree && (pivot - i) % 2 == 0;
      const bool follows_skipped = kTakesThree && !is_skipped && i > first + 1;
      const Value own = follows_skipped ? combined<Pass>(line[last - 1], line[last]) : line[last];
      const Value next = i > first ? combined<Pass>(prefix, own) : prefix;
      if (!is_skipped) prefix = next;
      totals[i] = i < pivot ? combined<Pass>(totals[i], next) : next;
    }
  }
}

template <typename Pass, int kCount, typename Get>
BARACUDA_INLINE auto total_of(Get get) {
  auto total = get(0);
#pragma unroll
  for (int i = 1; i < kCount; ++i) total = combined<Pass>(total, get(i));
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
