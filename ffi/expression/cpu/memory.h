// How a call on an expression prepares its memory.
#pragma once

#include <forward_list>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "expression/cpu/program.h"

namespace baracuda::cpu {

// While it lives, the large results of an expression ask for huge pages.
class HugeResults {
 public:
  explicit HugeResults(const Expression& expression) {
    for (const Node& node : expression.nodes) {
      if (node.op != Op::kStore) continue;
      const Buffer& result = expression.buffers[expression.view_of(node).buffer];
      advice_.emplace_front(result.data, result.elements * byte_width(result.type));
    }
  }

 private:
  std::forward_list<HugePages> advice_;
};

// Prefetches run on from a block's start, so it must be whole rows, or a part of one.
inline bool reads_ahead(const Program& program, i64 threads) {
  constexpr i64 kCachedBytes = 256 << 10;
  const Tiling& tiling = program.tiling;
  i64 bytes = 0;
  for (const int stream : program.streams) bytes += program.accesses[stream].element_bytes();
  bytes *= tiling.matrices * tiling.rows * tiling.columns;
  return (tiling.block_columns == tiling.columns || tiling.block_rows == 1) &&
         bytes > kCachedBytes && is_worth_reading_ahead(bytes, threads);
}

}  // namespace baracuda::cpu
