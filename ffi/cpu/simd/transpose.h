#pragma once

#include "base/element_type.h"
#include "cpu/read_ahead.h"
#include "cpu/simd/conversions.h"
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

// Lane l of block[i] becomes element i from address_of(l).
template <typename V, int kSide, typename AddressOf>
BARACUDA_INLINE void load_transposed(AddressOf address_of, V (&block)[kSide]) {
  BARACUDA_UNROLL
  for (int i = 0; i < kSide; ++i) {
    block[i] = V(load_parts([=](int part) { return address_of(part * kSide + i); }));
  }
  transpose_parts(block);
}

// In blocks of kRows rows and 128 bits of columns. The last ones overlap those before them.
template <typename T, int kRows>
BARACUDA_INLINE void transpose_in_blocks(Table from, i64 rows, i64 columns, Table to,
                                         ReadAhead& ahead) {
  constexpr int kSide = kPartBytes / sizeof(T);
  for (i64 row = 0; row < rows; row += kRows) {
    const i64 top = least(row, rows - kRows);
    for (i64 column = 0; column < columns; column += kSide) {
      const i64 left = least(column, columns - kSide);
      const Table source{opaque(from[top] + left * sizeof(T)), from.pitch};
      const Table target{opaque(to[left] + top * sizeof(T)), to.pitch};
      ahead.advance(kRows * kPartBytes);
      Vector<T, kRows> block[kSide];
      if constexpr (kRows == kSide) {
        BARACUDA_UNROLL
        for (int i = 0; i < kSide; ++i) block[i] = load<Vector<T, kSide>>(source[i]);
        transpose_parts(block);
      } else {
        load_transposed(
            [=](int lane) {
              return opaque(source[lane / kSide * kSide]) + lane % kSide * from.pitch;
            },
            block);
      }
      BARACUDA_UNROLL
      for (int i = 0; i < kSide; ++i) store(target[i], block[i]);
    }
  }
}

// Touches nothing outside either matrix, which may be small.
__attribute__((flatten)) inline void transpose_elements(Table from, i64 rows, i64 columns,
                                                        int bytes, Table to, ReadAhead ahead) {
  with_bits(bytes, [&](auto bits) {
    using T = decltype(bits);
    constexpr int kSide = kPartBytes / sizeof(T);
    if (columns >= kSide && rows >= kLanes<T>)
      return transpose_in_blocks<T, kLanes<T>>(from, rows, columns, to, ahead);
    if (columns >= kSide && rows >= kSide)
      return transpose_in_blocks<T, kSide>(from, rows, columns, to, ahead);
    for (i64 row = 0; row < rows; ++row) {
      for (i64 column = 0; column < columns; ++column) {
        store(to[column] + row * sizeof(T), load<T>(from[row] + column * sizeof(T)));
      }
    }
  });
}

// Transposes 128 bits of columns, from as many rows as a vector has lanes. Halves are moved two to
// a word, and widened afterwards.
template <typename A, typename T, typename RowAt>
BARACUDA_INLINE void transpose_block(RowAt row_at, Table to) {
  constexpr int kSide = kPartBytes / sizeof(A);
  Vector<A> block[kSide];
  load_transposed([=](int lane) { return row_at(lane / kSide, lane % kSide); }, block);
  BARACUDA_UNROLL
  for (int i = 0; i < kSide; ++i) {
    if constexpr (kSame<T, BFloat16>) {
      store(to[2 * i], block[i] << 16);
      store(to[2 * i + 1], block[i] & 0xffff0000);
    } else if constexpr (kSame<T, Float16>) {
      store(to[2 * i], from_halves<T>(truncated<u16>(block[i])));
      store(to[2 * i + 1], from_halves<T>(high_halves(block[i])));
    } else {
      store(to[i], block[i]);
    }
  }
}

// Row r of `from` becomes lane r of the words in `to`. It reads and writes whole blocks.
template <typename A, typename T>
__attribute__((flatten)) void transpose(Table from, i64 rows, i64 length, Table to,
                                        ReadAhead& ahead) {
  constexpr int kSide = kPartBytes / sizeof(A), kColumns = kPartBytes / sizeof(T);
  for (i64 row = 0; row < rows; row += kLanes<A>) {
    const i64 left = rows - row;
    for (i64 column = 0; column < length; column += kColumns) {
      const Table source{opaque(from[row] + column * sizeof(T)), from.pitch};
      const Table target{opaque(to[column] + row * sizeof(A)), to.pitch};
      ahead.advance(least<i64>(left, kLanes<A>) * least<i64>(length - column, kColumns) *
                    sizeof(T));
      if (left >= kLanes<A>) {
        transpose_block<A, T>(
            [=](int part, int i) { return opaque(source[part * kSide]) + i * from.pitch; }, target);
      } else {
        transpose_block<A, T>(
            [=](int part, int i) { return source[least<i64>(part * kSide + i, opaque(left) - 1)]; },
            target);
      }
    }
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
