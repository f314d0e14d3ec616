// The sizes of the tensor-core kernel's tiles, and their places in shared memory.
#pragma once

#include "ops/matmul/layout.h"

namespace baracuda::cuda {

inline constexpr int kStageAlignment = 1024;  // as warpgroups need

// A block takes `rows` by `columns` of the result, and each of its warps `warp_rows` by
// `warp_columns`. Shared memory has `stages` slices of both factors, each `depth` deep.
struct ProductTile {
  int rows, columns, warp_rows, warp_columns, depth, stages;

  BARACUDA_INLINE constexpr int threads() const {
    return rows / warp_rows * (columns / warp_columns) * 32;
  }

  // A warpgroup takes four panels by a multiple of 128 rows, and keeps one more stage in use.
  BARACUDA_INLINE constexpr bool suits_warpgroups() const {
    return columns % 64 == 0 && warp_rows * warp_columns % (128 * kPanelColumns) == 0 &&
           warp_rows * warp_columns / kPanelColumns <= rows && stages >= 3;
  }

  BARACUDA_INLINE constexpr int a_bytes() const { return rows * depth; }
  BARACUDA_INLINE constexpr int stage_bytes() const {
    return round_up<int>((rows + columns) * depth, kStageAlignment);
  }
  // The finished sums take the place of the stages. This pitch, in words, keeps rows in different
  // banks.
  BARACUDA_INLINE constexpr int sums_pitch() const { return columns + 4; }
  // After those comes a PatchOfRow for each row.
  BARACUDA_INLINE constexpr int patches_at() const {
    return greatest(stages * stage_bytes(), rows * sums_pitch() * 4);
  }
  BARACUDA_INLINE constexpr int shared_bytes() const {
    return patches_at() + rows * 32 + kStageAlignment;
  }
};

}  // namespace baracuda::cuda
