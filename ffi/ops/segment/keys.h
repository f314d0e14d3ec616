// The maxima and minima of rows that are not grouped compare *keys*, which are unsigned words.
#pragma once

#include "base/totals.h"

namespace baracuda {

// Keys rise with their ranks, and that of NaN is the highest.
template <typename A>
BARACUDA_INLINE u32 key_of_rank(A rank) {
  const u32 bits = bit_cast<u32>(rank);
  if constexpr (kIsInteger<A>) return bits ^ bit_cast<u32>(lowest_rank<A>());
  return rank != rank ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}

template <typename A>
BARACUDA_INLINE A rank_of_key(u32 key) {
  if constexpr (kIsInteger<A>) return bit_cast<A>(key ^ bit_cast<u32>(lowest_rank<A>()));
  return bit_cast<A>(key >> 31 ? key ^ 1u << 31 : ~key);
}

}  // namespace baracuda
