// Cuts an expression with reductions into tasks. There are two layouts.
// - *Rows*, where the last axis is reduced. Columns are numbered over the reduced axes, and a block
//   is a few whole rows. A *leaf*, whose total is taken in one go, is a row of a tile.
// - *Columns*, where the last axis is kept. Rows are numbered over the reduced axes, and a block is
//   a band of whole columns. A leaf is kLeafRows of them.
// Where blocks are too few for the threads, each is cut into *pieces* of whole leaves. The size of
// a leaf depends only on the axes from the first reduced one on, and that of a piece changes no
// bit.
#pragma once

#include "expression/cpu/tiling.h"

namespace baracuda::cpu {

struct FusePlan {
  Tiling tiling;      // whose blocks are the pieces, if there are several
  bool reduces_rows;  // the layout
  i64 leaf_rows = 0;  // of a reduction in the layout of columns, or of a sum across rows
  i64 pieces = 1;
  i64 summed_rows = 0;  // of one task, where there are sums across rows
};

FusePlan plan_fuse(const Expression& expression, i64 threads);

}  // namespace baracuda::cpu
