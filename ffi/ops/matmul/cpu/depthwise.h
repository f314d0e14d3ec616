// Works out the sums of a depthwise convolution, for some pixels and channels at a time.
#pragma once

#include "ops/matmul/cpu/patches.h"

namespace baracuda::cpu {

class Depthwise {
 public:
  // A tile has at most `rows` rows of `pitch` words.
  Depthwise(const MatmulCall& call, const ProductLoops& loops, i64 rows, i64 pitch,
            ScratchLayout& layout);

  // `w` starts at the task's first channel.
  void start(const Elements& w, i64 columns, char* scratch) const;

  // Sets the tile to sum(x * (w - offset)). `offsets` has one for each column, or is null.
  void multiply(const Elements& x, const Region& subtile, const u32* offsets, Table tile,
                char* scratch) const;

 private:
  void add_up(const Elements& x, const Region& subtile, const void* weights, Table tile,
              char* scratch) const;

  const MatmulCall& call_;
  const Convolution& convolution_;
  const ProductLoops& loops_;
  const i64 width_, tap_count_;                 // in whole spans and groups
  i64 weights_, ones_, padding_, taps_, sums_;  // in scratch
};

}  // namespace baracuda::cpu
