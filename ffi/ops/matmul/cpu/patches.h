// Finds the elements of a convolution's input that some rows of its product need. A row's elements
// are its *patch*, and no more than a micro-panel of patches is ever gathered.
#pragma once

#include <vector>

#include "cpu/scratch_layout.h"
#include "expression/cpu/tiling.h"
#include "ops/matmul/call.h"
#include "ops/matmul/cpu/product_loops.h"

namespace baracuda::cpu {

// Goes through the output pixels, from a row of the product on.
class Pixels {
 public:
  Pixels(const MatmulCall& call, i64 row);

  const Patch& patch() const { return patch_; }
  i64 left_in_line() const { return convolution_.across.outputs - across_; }
  // No further than to the start of the next line.
  void advance(i64 count);

 private:
  void start_line();

  const MatmulCall& call_;
  const Convolution& convolution_;
  i64 row_, down_, across_, image_ = 0;
  Patch patch_;
};

class Patches {
 public:
  // The inner axis is cut into blocks of `block_depth`.
  Patches(const MatmulCall& call, const ProductLoops& loops, i64 block_depth);

  // Packs one block of the patches of a micro-panel's rows. `x` starts at the group's channels.
  void pack(const Elements& x, i64 row, i64 rows, i64 block, void* to, u32* sums) const;

 private:
  struct Block {
    std::vector<Run> by_tap, by_line;
  };

  const MatmulCall& call_;
  const ProductLoops& loops_;
  std::vector<Block> blocks_;
};

}  // namespace baracuda::cpu
