// Index arithmetic that the kernels share.
#pragma once

#include "cuda/device/divider.h"
#include "cuda/device/intrinsics.cuh"

namespace baracuda::cuda {

template <typename Index>
using UnsignedOf = If<sizeof(Index) == 4, u32, u64>;

template <typename Index>
BARACUDA_INLINE bool is_below(Index position, Index size) {
  return UnsignedOf<Index>(position) < UnsignedOf<Index>(size);
}

// Both return the fastest coordinate of a flat number, and leave the slower ones in it.
template <i64 kCount, typename Index>
BARACUDA_INLINE Index split_off(Index& number) {
  const UnsignedOf<Index> whole = number, count = kCount;
  number = whole / count;
  return whole % count;
}

template <typename Index>
BARACUDA_INLINE Index split_off(Index& number, const Divider& count) {
  const Index whole = number;
  if constexpr (sizeof(Index) == 4) {
    number = (__umulhi(whole, count.multiplier) + whole) >> count.shift;
  } else {
    number = whole / count.divisor;
  }
  return whole - number * Index(count.divisor);
}

template <int kCount>
using MaskOf = If<(kCount < 32), u32, u64>;

// Bit i is set where first + i * kStride is in [0, size), for i below kCount.
template <int kCount, i64 kStride, typename Index>
BARACUDA_INLINE MaskOf<kCount> mask_below(Index first, Index size) {
  static_assert(kCount <= 64);
  const auto before = [&](Index position) {
    const Index count = ceil_div<Index>(greatest<Index>(position - first, 0), kStride);
    if (kCount == 64 && count >= 64) return ~MaskOf<kCount>(0);
    return (MaskOf<kCount>(1) << least<Index>(count, kCount)) - 1;
  };
  return before(size) & ~before(0);
}

// Divides kItems among the threads of a block: calls visit(item, round) for each of this thread's.
template <typename Config, int kItems, bool kUnrolled = true, typename Visit>
BARACUDA_INLINE void for_each_item(Visit visit) {
  constexpr int kThreads = Config::kBlockThreads, kRounds = ceil_div(kItems, kThreads);
#pragma unroll(kUnrolled ? kRounds : 1)
  for (int round = 0; round < kRounds; ++round) {
    const int item = round * kThreads + threadIdx.x;
    if (kItems % kThreads == 0 || item < kItems) visit(item, round);
  }
}

// A State, made from the arguments and an item's number, for each of this thread's items. Unless
// they are kept, each visit makes them anew, in a loop that takes less code and fewer registers.
template <typename Config, typename State, int kItems, bool kKept = kItems <= Config::kBlockThreads>
class PerItem {
  using Arguments = typename Config::Arguments;

 public:
  BARACUDA_INLINE explicit PerItem(const Arguments& arguments) : arguments_(arguments) {
    if constexpr (kKept) {
      for_each_item<Config, kItems>(
          [&](int item, int round) { of_[round] = State(arguments, item); });
    }
  }

  template <typename Visit>
  BARACUDA_INLINE void for_each(Visit visit) {
    for_each_item<Config, kItems, kKept>([&](int item, int round) {
      if constexpr (kKept) {
        visit(of_[round]);
      } else {
        visit(State(arguments_, item));
      }
    });
  }

 private:
  const Arguments& arguments_;
  State of_[kKept ? ceil_div(kItems, Config::kBlockThreads) : 1];
};

}  // namespace baracuda::cuda
