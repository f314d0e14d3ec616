// A float and its position in one integer, so that a plain maximum finds a window's winner in any
// order: NaN is on top, zeros tie, and a tie goes to the lower position. The upper half of a key is
// the value's rank. Then come the inverted position, and the sign, which keeps -0 apart from 0.
// A winner's tap is its position, less that of its window.
#pragma once

#include "cuda/device/elements.cuh"

namespace baracuda::cuda {

struct LongKey {
  static constexpr i64 kNone = i64(1ULL << 63);

  template <bool kSkipsNan>
  BARACUDA_INLINE static i64 of(float value, u32 position) {
    const i32 bits = __float_as_int(value);
    const bool is_nan = value != value;
    if (kSkipsNan && is_nan) return kNone;
    const u32 rank = is_nan ? 0x7fc00000 : bits < 0 ? 0x80000000 - bits : bits;
    return u64(rank) << 32 | (0xfffffffe - 2 * position + (u32(bits) >> 31));
  }

  BARACUDA_INLINE static bool is_none(i64 key) { return key == kNone; }

  BARACUDA_INLINE static Partial<float, u32> winner(i64 key, u32 window_position) {
    return {__uint_as_float(abs(i32(key >> 32)) | u32(key) << 31), ~u32(key) / 2 - window_position};
  }
};

// The keys of halves, two at a time. A rank is 0x8000 plus or minus the magnitude's bits, so no
// carry passes from one half of a word to the other. Logic runs at half the rate of the whole
// multiprocessor, so multiplications do what they can.
template <typename Half>
struct ShortKeys {
  static constexpr u32 kNone = 0;

  // Without `exists`, both are none.
  template <bool kSkipsNan>
  BARACUDA_INLINE static uint2 of(Pair<Half> pair, bool exists, u32 positions) {
    const u32 bits = with_nan_ranked<kSkipsNan>(pair.bits), negative = signs_of_halves(bits);
    const u32 signs = negative * kInverseOfOnes;
    const u32 ranks = exists ? (bits ^ (negative | kSigns)) + signs : kBoth;
    const u32 lows = kFirst - 2 * positions + signs;
    return {__byte_perm(lows, ranks, 0x5410), __byte_perm(lows, ranks, 0x7632)};
  }

  BARACUDA_INLINE static bool is_none(u32 key) { return key >> 16 <= 1; }

  BARACUDA_INLINE static Partial<Pair<Half>, u32> winners(u32 first, u32 second,
                                                          u32 window_positions) {
    const u32 ranks = __byte_perm(first, second, 0x7632), lows = __byte_perm(first, second, 0x5410);
    const u32 signs = lows & kBoth;
    return {{(ranks - signs) ^ (signs * 0xffff | kSigns)},
            (kFirst - 2 * window_positions - lows + signs) / 2};
  }

  BARACUDA_INLINE static Partial<float, u32> winner(u32 key, u32 window_position) {
    const auto [values, taps] = winners(key, key, window_position);
    return {widened<float>(Half{u16(values.bits)}), taps & 0x7fff};
  }

 private:
  static constexpr u32 kBoth = 0x10001, kSigns = 0x8000 * kBoth, kFirst = 0xfffe * kBoth;
  static constexpr u32 kInverseOfOnes = -kBoth;  // times 0xffff, it is 1
  static constexpr u32 kInfinities = (kSame<Half, Float16> ? 0x7c00 : 0x7f80) * kBoth;

  // Gives every NaN the largest magnitude, and the sign of the end of the order that it belongs at.
  template <bool kSkipsNan>
  BARACUDA_INLINE static u32 with_nan_ranked(u32 bits) {
    if constexpr (!kSkipsNan && __CUDA_ARCH__ >= 800) {
      return max_of_halves<Half>(bits, kInfinities | kSigns);
    } else {
      const u32 is_nan = signs_of_halves((bits & ~kSigns) + (~kSigns - kInfinities));
      return (bits | is_nan) & ~(kSkipsNan ? 0 : is_nan & kSigns);
    }
  }
};

}  // namespace baracuda::cuda
