// Computes the rows of a fused segment reduction, in sorted order, into a *window* of a thread's
// scratch. The window slides along the rows, so they never leave the cache.
#pragma once

#include <cstring>

#include "expression/cpu/interpreter.h"
#include "ops/segment/cpu/loops.h"

namespace baracuda::cpu {

class Producer {
 public:
  // It is asked for up to `most_rows` rows of `strip` columns at a time.
  Producer(const FusedSegmentCall& call, i64 strip, i64 most_rows, ScratchLayout& layout)
      : program_(call.producer, tiling_of(call, strip, most_rows), layout),
        word_(byte_width(call.reduction.input_type)),
        state_(layout.add(sizeof(Region))),
        bytes_((program_.tiling.block_rows * strip + kWidestVector) * word_),
        window_(layout.add(bytes_)) {}

  // For each element, as parallel_for counts it.
  double work() const {
    return program_.work() / program_.tiling.block_rows / program_.tiling.block_columns;
  }

  // The strip starts with the wanted rows.
  Strip rows_of(char* scratch, const Region& wanted) const {
    Region& held = *reinterpret_cast<Region*>(scratch + state_);  // scratch starts as zeros
    char* const window = scratch + window_;
    const i64 pitch = wanted.columns * word_;
    const bool continues =
        held.matrix == wanted.matrix && held.column == wanted.column && held.row <= wanted.row;
    const i64 kept = continues ? greatest<i64>(held.row + held.rows - wanted.row, 0) : 0;
    if (kept < wanted.rows) {
      if (kept > 0) std::memmove(window, window + (wanted.row - held.row) * pitch, kept * pitch);
      held = wanted;
      held.rows = least(kept + round_up(wanted.rows - kept, program_.tiling.tile_rows),
                        program_.tiling.rows - held.row);
      Window receiver({window, pitch}, held.row);
      Interpreter interpreter(program_, scratch, &receiver);
      interpreter.start(held.rows_from(kept, held.rows));
      interpreter.run_pass(0);
    }
    const i64 skipped = wanted.row - held.row;
    return {window + skipped * pitch,
            window + bytes_,
            pitch,
            wanted.columns,
            held.rows - skipped - 1,
            {},
            0};
  }

 private:
  class Window final : public Reductions {
   public:
    Window(Table rows, i64 first) : rows_(rows), first_(first) {}

    void absorb(int, const Region& tile, const Terms& terms) override {
      const i64 at_once = terms.words.pitch == rows_.pitch ? tile.rows : 1;
      for (i64 row = 0; row < tile.rows; row += at_once) {
        std::memcpy(rows_[tile.row - first_ + row], terms.words[row], at_once * rows_.pitch);
      }
    }
    char* field(int, i64) override { return nullptr; }  // no node reads a total

   private:
    const Table rows_;
    const i64 first_;
  };

  static Tiling tiling_of(const FusedSegmentCall& call, i64 strip, i64 most_rows) {
    Tiling tiling(call.producer, call.producer.reduced, call.column_axes());
    tiling.block_columns = tiling.tile_columns = strip;
    tiling.tile_rows = least(tiling.rows, kTileWords / tiling.pitch(strip));
    tiling.block_rows = least(tiling.rows, most_rows + tiling.tile_rows);
    tiling.order = call.order;
    return tiling;
  }

  const Program program_;
  const i64 word_, state_, bytes_, window_;
};

}  // namespace baracuda::cpu
