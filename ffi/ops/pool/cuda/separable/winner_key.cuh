// A float and its position in one integer, so that a plain maximum finds a window's winner in any
// order: NaN is on top, zeros tie, and a tie goes to the lower position.
#pragma once

#include "base/combiners.h"

namespace baracuda::cuda {

// From the top: the value's rank, the inverted position, and the sign, which keeps -0 apart from 0.
// The last two take kLowBits. In an i32, they are bits that a narrow type leaves zero in a float.
template <typename Key, int kLowBits>
struct WinnerKey {
  static constexpr Key kNone = Key(1ULL << (8 * sizeof(Key) - 1));

  template <bool kSkipsNan>
  BARACUDA_INLINE static Key of(float value, u32 position) {
    const i32 bits = __float_as_int(value);
    const u32 low = kLowMask - 1 - 2 * position;
    const bool is_nan = value != value;
    if (kSkipsNan && is_nan) return kNone;
    if constexpr (sizeof(Key) == 4) {
      return (is_nan ? kNanRank : bits < 0 ? 0x80000001 - bits : bits) + low;
    } else {
      const u32 rank = is_nan ? kNanRank : bits < 0 ? 0x80000000 - bits : bits;
      return u64(rank) << 32 | (low + (u32(bits) >> 31));
    }
  }

  // The tap is the winner's position, less that of its window.
  BARACUDA_INLINE static Partial<float, u32> winner(Key key, u32 window_position) {
    const i32 rank = sizeof(Key) == 4 ? key & ~kLowMask : i64(key) >> 32;
    return {__uint_as_float(abs(rank) | u32(key) << 31),
            (~u32(key) & kLowMask) / 2 - window_position};
  }

 private:
  static constexpr u32 kLowMask = (1ULL << kLowBits) - 1, kNanRank = 0x7fc00000;
};

}  // namespace baracuda::cuda
