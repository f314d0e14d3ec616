#pragma once

#include "cpu/simd/conversions.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Writes at most `count` of the elements.
template <typename Element, typename V>
BARACUDA_INLINE void store_first(void* array, i64 at, V elements, i64 count) {
  char* const to = static_cast<char*>(array) + at * sizeof(Element);
  if (count >= kLanesOf<V>) return store(to, elements);
  for (i64 i = 0; i < count; i = opaque(i + 1)) store(to + i * sizeof(Element), elements[i]);
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
