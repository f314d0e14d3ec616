#pragma once

#include "cpu/scratch_layout.h"
#include "cpu/table.h"

namespace baracuda::cpu {

// Merges the totals of consecutive *leaves* pairwise, as a binary counter carries. An aligned run
// of a power of two of leaves is one subtree. So such runs can be totalled apart and then merged as
// leaves themselves, and no bit changes. Loops has `total_words` and `merge`.
template <typename Loops>
class TotalTree {
 public:
  TotalTree(Loops own, i64 word_bytes, i64 lanes, i64 leaves, ScratchLayout& layout)
      : loops(own),
        word(word_bytes),
        pitch_(round_up(lanes, kWidestVector) * word),
        offset_(layout.add((64 - __builtin_clzll(leaves)) * bytes())) {}

  i64 bytes() const { return loops.total_words * pitch_; }  // of one table of totals

  // Where that leaf's totals belong. The root is where the first leaf is.
  Table leaf(char* scratch, i64 number) const {
    return level(scratch, __builtin_popcountll(number));
  }

  void close_leaf(char* scratch, i64 number, i64 lanes) const {
    const int top = __builtin_popcountll(number);
    merge_down(scratch, top, top - __builtin_ctzll(~number), lanes);
  }

  void close(char* scratch, i64 leaves, i64 lanes) const {
    merge_down(scratch, __builtin_popcountll(leaves) - 1, 0, lanes);
  }

  // Merges tables that lie one after another into the first.
  void merge_tables(char* tables, i64 count, i64 lanes) const {
    for (i64 gap = 1; gap < count; gap *= 2) {
      for (i64 i = 0; i + gap < count; i += 2 * gap) {
        loops.merge({tables + i * bytes(), pitch_}, lanes, {tables + (i + gap) * bytes(), pitch_});
      }
    }
  }

  const Loops loops;
  const i64 word;

 private:
  Table level(char* scratch, int number) const {
    return {scratch + offset_ + number * bytes(), pitch_};
  }

  void merge_down(char* scratch, int top, int bottom, i64 lanes) const {
    for (; top > bottom; --top) loops.merge(level(scratch, top - 1), lanes, level(scratch, top));
  }

  const i64 pitch_, offset_;
};

}  // namespace baracuda::cpu
