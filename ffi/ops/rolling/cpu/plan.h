// A task copies some tiles into a table of words, with a row for each line and a lane for each
// window on it. Wide arrays give the lanes a strip of one tile's columns. Narrow ones are
// transposed, so that the lanes hold neighbouring tiles.
#pragma once

#include <cmath>

#include "cpu/instruction_set.h"
#include "cpu/scratch_layout.h"
#include "cpu/table.h"
#include "ops/rolling/call.h"

namespace baracuda::cpu {

inline constexpr i64 kLongestRun = 16;

struct RollingPlan {
  explicit RollingPlan(const RollingCall& call) : is_transposed(call.columns < kFewestInStrip) {
    const i64 run = least(call.window, kLongestRun);
    const i64 fewest = is_transposed ? 512 / call.columns : 64;
    const i64 most = is_transposed ? 3072 / call.columns : 512;
    // The root keeps the number of pieces in a gap below that of lines in a tile.
    const i64 wanted = call.window <= most ? least(greatest(kHalos * call.window, fewest), most)
                                           : greatest<i64>(most / 2, 4 * std::sqrt(call.window));
    tiles = call.tiles(round_up(least(wanted, greatest(call.outputs, call.window)), run), run);

    const i64 word = call.word_bytes(), rows = tiles.lines() + kWidestVector;
    const i64 fitting = round_up<i64>(kTableBytes / word / rows + 1, kWidestVector);
    strip = is_transposed ? call.columns : least(call.columns, least(fitting, kWidestStrip));
    strips = ceil_div(call.columns, strip);
    units = is_transposed ? vector_bytes() / word : 1;
    lanes = is_transposed ? strip * units : round_up(strip, kWidestVector);
    // An odd number of cache lines spreads a lane over the cache's sets.
    pitch = is_transposed ? lanes * word : lanes * word | kCacheLine;
    row_pitch = round_up(tiles.lines() * strip + kWidestVector, kWidestVector) * word | kCacheLine;

    const RollerFacts facts = roller_facts(call.op);
    ScratchLayout layout;
    for (int i = 0; i < greatest(facts.inputs, call.result_count); ++i) {
      tables[i] = layout.add(rows * pitch);
    }
    rows_of_tiles = layout.add(is_transposed * units * row_pitch);
    const i64 runs = tiles.middle_runs() + tiles.tile / run;
    totals = layout.add(runs * facts.safe_words * kWidestVector * word);
    scratch_bytes = layout.bytes();
  }

  // For so many tiles, or pairs of pieces.
  BARACUDA_INLINE i64 tasks(i64 count) const { return ceil_div(count, units) * strips; }

  static constexpr i64 kFewestInStrip = 8, kWidestStrip = 256, kTableBytes = 192 << 10;
  static constexpr i64 kHalos = 6;  // the windows in a tile, so that its halo costs little

  bool is_transposed;
  RollingTiles tiles;
  i64 units;  // the tiles or pairs in a task
  i64 strip, strips, lanes, pitch, row_pitch;
  i64 tables[kMostRollingArrays] = {}, rows_of_tiles, totals, scratch_bytes;  // offsets in scratch
};

}  // namespace baracuda::cpu
