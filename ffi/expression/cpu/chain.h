// Runs a chain of steps on one tile of accumulators in a thread's scratch, and stores the tile in
// the result. Each step's values are first broadcast to the tile's shape, so that a step is one
// flat loop. An element that overflows a checked step is finished on its own in 64 bits, and put
// back before the tile is stored.
#pragma once

#include "cpu/scratch_layout.h"
#include "expression/chain_call.h"
#include "expression/cpu/chain_loops.h"

namespace baracuda::cpu {

// Part of the result. In scratch, its rows are `pitch` words apart.
struct Tile {
  i64 row, rows, column, columns, pitch;

  Tile rows_from(i64 first, i64 most) const {
    return {row + first, least(most, rows - first), column, columns, pitch};
  }
};

class Chain {
 public:
  // No tile has more than `words`, and all have the same pitch.
  Chain(const ChainCall& call, i64 words, ScratchLayout& layout);

  // The operand's words for the tile: in place if a step can read them there, else in `staging`.
  const char* words_of(const Operand& operand, const Tile& tile, char* staging) const;

  // The steps start from `source`, which may be `acc`. `products` are tiles like it, for the steps
  // that add one.
  void finish(const Tile& tile, const char* source, char* acc, char* const* products, char* scratch,
              ReadAhead ahead = {}) const;

 private:
  void broadcast(const Operand& operand, const Tile& tile, char* to) const;
  StepValue value(int index, const Tile& tile, char* scratch) const;
  // Takes one element through `step` and those after it, in 64 bits.
  i32 finish_wide(const Tile& tile, Overflowed element, const Step* step,
                  char* const* products) const;
  void store(const Tile& tile, const char* acc) const;

  const ChainCall& call_;
  const ChainLoops loops_;
  const i64 word_;
  std::vector<i64> staging_;  // for each operand that is a step's value
  const i64 staged_;          // the Tile that each staging holds
  i64 overflowed_ = 0;        // room for a checked step's list
};

}  // namespace baracuda::cpu
