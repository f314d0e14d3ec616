#pragma once

#include "base/element_type.h"
#include "cpu/simd/simd.h"
#include "cpu/table.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Transposes the square matrix that each 128-bit part of the vectors forms.
template <typename V, int kCount>
BARACUDA_INLINE void transpose_parts(V (&block)[kCount]) {
  constexpr auto kEachLane = std::make_index_sequence<kLanesOf<V>>{};
  V next[kCount];
  BARACUDA_UNROLL
  for (int done = 1; done < kCount; done *= 2) {
    BARACUDA_UNROLL
    for (int i = 0; i < kCount / 2; ++i) {
      next[2 * i] = interleaved<0>(block[i], block[i + kCount / 2], kEachLane);
      next[2 * i + 1] = interleaved<1>(block[i], block[i + kCount / 2], kEachLane);
    }
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) block[i] = next[i];
  }
}

// Touches nothing outside either matrix. Its blocks are small, because its matrices often are.
inline void transpose_elements(Table from, i64 rows, i64 columns, int bytes, Table to) {
  with_bits(bytes, [=](auto bits) {
    using T = decltype(bits);
    constexpr int kSide = kPartBytes / sizeof(T);
    const bool has_blocks = rows >= kSide && columns >= kSide;
    for (i64 row = 0; row < rows; row += has_blocks ? kSide : 1) {
      for (i64 column = 0; !has_blocks && column < columns; ++column) {
        store(to[column] + row * sizeof(T), load<T>(from[row] + column * sizeof(T)));
      }
      for (i64 column = 0; has_blocks && column < columns; column += kSide) {
        const i64 top = least(row, rows - kSide), left = least(column, columns - kSide);
        Vector<T, kSide> block[kSide];
        BARACUDA_UNROLL
        for (int i = 0; i < kSide; ++i)
          block[i] = load<Vector<T, kSide>>(from[top + i] + left * sizeof(T));
        transpose_parts(block);
        BARACUDA_UNROLL
        for (int i = 0; i < kSide; ++i) store(to[left + i] + top * sizeof(T), block[i]);
      }
    }
  });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
