// A team's part of shared memory, in words of the accumulator. Each array is a table with a row for
// each line of the tile, and the columns of one strip.
#pragma once

#include "ops/rolling/tiling.h"

namespace baracuda::cuda {

struct RollingLayout {
  RollingTiles tiles;
  i64 columns;
  int across, down;  // a team's threads: one for each column of a strip, by one for each run
  int inputs, results, total_words;

  static constexpr int kVector = 4;  // words that move at once, at most

  // Whether the lines of a tile follow each other in the arrays.
  BARACUDA_INLINE constexpr bool is_flat() const { return across == columns; }
  BARACUDA_INLINE constexpr i64 strips() const { return ceil_div<i64>(columns, across); }
  BARACUDA_INLINE constexpr i64 tasks() const { return strips() * tiles.count(); }  // in a sample
  BARACUDA_INLINE constexpr int members() const { return across * down; }

  // A flat table starts where its array's alignment puts it.
  BARACUDA_INLINE constexpr int words_of(i64 lines) const {
    return round_up<int>(lines * across + is_flat() * (kVector - 1), kVector);
  }
  BARACUDA_INLINE constexpr int head_lines() const {
    return tiles.gap() > 0 ? tiles.halo() : tiles.lines();
  }
  BARACUDA_INLINE constexpr int head_words() const { return words_of(head_lines()); }
  BARACUDA_INLINE constexpr int input_words() const {
    return head_words() + (tiles.gap() > 0 ? words_of(tiles.tile) : 0);
  }

  // The runs in a group, if a middle has too many to merge one by one. It is odd too.
  BARACUDA_INLINE constexpr int group() const {
    return tiles.middle_runs() < 10 ? 1 : tiles.middle_runs() < 40 ? 3 : 7;
  }

  // The totals of runs, and then any middles and totals of groups, lie where the results go later.
  BARACUDA_INLINE constexpr int run_totals() const {
    return tiles.middle_runs() > 0 ? (tiles.middle_runs() + down) * across : 0;
  }
  BARACUDA_INLINE constexpr int totals() const {
    return run_totals() + (group() > 1) * (members() + run_totals() / group());
  }
  BARACUDA_INLINE constexpr int words() const {
    return inputs * input_words() +
           greatest(results * words_of(tiles.tile), round_up(totals() * total_words, kVector));
  }
};

}  // namespace baracuda::cuda
