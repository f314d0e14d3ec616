// The tile of a thread of the tiled kernels, from the window, the row lengths and the buffers'
// alignment. No tile changes a result.
#pragma once

#include "ops/pool/cuda/source.h"

namespace baracuda::cuda {

struct Tile {
  bool whole_pixels = false;
  i64 rows = 1, columns = 1, channels = 1;
  i64 input_chunk = 1, output_chunk = 1;  // elements moved by one instruction

  i64 outputs() const { return rows * columns * channels; }
};

// Whether the window fits in one thread's registers. The others need it to.
bool fits_a_tile(const PoolCall& call);

Tile plain_tile(const PoolCall& call);
// Nothing if x is better read in place.
std::optional<Tile> tile_for_staged_input(const PoolCall& call, const Tile& plain);
// For a strided backward pass whose results are not staged.
Tile scattering_tile(const PoolCall& call);

}  // namespace baracuda::cuda
