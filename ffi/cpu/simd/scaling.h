// What the loops that scale integers share.
#pragma once

#include "cpu/simd/simd.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

using Wide = Vector<i64>;

// A vector is scaled as two of 64-bit lanes: its even words, and its odd ones.
template <typename Scale, typename... Arguments>
BARACUDA_INLINE Words in_halves(Scale scale, Arguments... words) {
  using Pairs = Vector<u64>;
  const Pairs even = Pairs(scale(Wide(words)...)), odd = Pairs(scale(Wide(Pairs(words) >> 32)...));
  return Words((even & 0xffffffff) | odd << 32);
}

template <size_t... kLane>
BARACUDA_INLINE Words in_order_after_packing(Words words, std::index_sequence<kLane...>) {
  constexpr size_t kParts = kVectorBytes / kPartBytes;
  return shuffled<kLane % kParts * 4 + kLane / kParts...>(words, words);
}

// Each word must be from 0 to 255.
BARACUDA_INLINE Vector<u8> as_bytes(const Words (&words)[4]) {
#ifdef BARACUDA_X86
  const auto halves = [&](int i) {
    return BARACUDA_X86(packs_epi32)(Wide(words[i]), Wide(words[i + 1]));
  };
  const Words packed = Words(BARACUDA_X86(packus_epi16)(halves(0), halves(2)));
  return Vector<u8>(in_order_after_packing(packed, std::make_index_sequence<kLanes<u32>>()));
#else
  const struct {
    Vector<u8, kLanes<u32>> of[4];
  } all{{low_bytes(words[0]), low_bytes(words[1]), low_bytes(words[2]), low_bytes(words[3])}};
  return bit_cast<Vector<u8>>(all);
#endif
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
