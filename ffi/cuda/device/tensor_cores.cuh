// Products of bytes that a warp works out together. A GPU without tensor cores gets the same words
// from plain loads and shuffles. Lane 4 * quad + place is lane `place` of its *quad*.
#pragma once

#include "cuda/device/intrinsics.cuh"

namespace baracuda::cuda {

// Adds the four products of the bytes of a and b. A and B are i8 or u8.
template <typename A, typename B>
BARACUDA_INLINE i32 add_byte_products(i32 sum, u32 a, u32 b) {
  if constexpr (__CUDA_ARCH__ >= 610) return add_byte_products_at_once<A, B>(sum, a, b);
  BARACUDA_UNROLL
  for (int bit = 0; bit < 32; bit += 8) sum = u32(sum) + A(a >> bit) * B(b >> bit);
  return sum;
}

// Loads four matrices of 8 by 8 pairs of bytes from shared memory. Row r of matrix i is the 16
// bytes at row_at(8 * i + r). Word i gets the pairs 2 * place and 2 * place + 1 of row `quad`, or
// with kTransposes of column `quad`.
template <bool kTransposes, typename RowAt>
BARACUDA_INLINE void load_matrices(u32 (&words)[4], RowAt row_at) {
  const int lane = threadIdx.x % 32;
  if constexpr (__CUDA_ARCH__ >= 750)
    return load_matrices_at_once<kTransposes>(words, row_at(lane));
  BARACUDA_UNROLL
  for (int i = 0; i < 4; ++i) {
    const auto pair = [&](int along) -> u32 {
      const int row = kTransposes ? along : lane / 4, column = kTransposes ? lane / 4 : along;
      return reinterpret_cast<const u16*>(row_at(8 * i + row))[column];
    };
    words[i] = pair(lane % 4 * 2) | pair(lane % 4 * 2 + 1) << 16;
  }
}

// Adds the product of 16 by 32 bytes and 32 by 8, and wraps. Along the inner axis, a lane has the
// words `place` and `place + 4`. `left` has the first of those for the rows `quad` and `quad + 8`,
// and then the second. `first` and `second` are for the column `quad`. The sums are for the columns
// 2 * place and 2 * place + 1, of row `quad` and then of row `quad + 8`.
template <typename Left, typename Right>
BARACUDA_INLINE void multiply_tiles(i32 (&sums)[4], const u32 (&left)[4], u32 first, u32 second) {
  if constexpr (__CUDA_ARCH__ >= 750)
    return multiply_tiles_at_once<Left, Right>(sums, left, first, second);
  const int lane = threadIdx.x % 32;
  const auto from_lane = [=](u32 word, int other) {
    return __shfl_xor_sync(~0u, word, lane ^ other);
  };
  BARACUDA_COLD_LOOP
  for (int place = 0; place < 4; ++place) {
    BARACUDA_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32 a = from_lane(left[i / 2], lane / 4 * 4 + place);
      const u32 b = from_lane(i < 4 ? first : second, (lane % 4 * 2 + i % 2) * 4 + place);
      sums[i % 4] = add_byte_products<Left, Right>(sums[i % 4], a, b);
    }
  }
}

}  // namespace baracuda::cuda
