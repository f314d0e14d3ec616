// How the interpreter cuts a domain. It views the domain as a stack of matrices, by numbering rows
// over some axes, columns over others, and matrices over the rest. A task takes a *block* of one
// matrix, in *tiles* that fit the first-level cache.
#pragma once

#include "base/row_numbers.h"
#include "cpu/table.h"
#include "expression/expression.h"

namespace baracuda::cpu {

inline constexpr i64 kTileWords = 2048;
// A shorter row would waste too much of its vectors, and of the time in each loop.
inline constexpr i64 kShortestPaddedRow = 32;
// The rows of a tile that repay keeping what varies only by column in registers.
inline constexpr i64 kFewestHeldRows = 3;

// The width of the fewest even parts of `total` that have at most `most`, in whole vectors.
inline i64 even_part(i64 total, i64 most) {
  return total <= most ? total : round_up(ceil_div(total, ceil_div(total, most)), kWidestVector);
}

// A block or a tile.
struct Region {
  i64 matrix, row, rows, column, columns;

  Region rows_from(i64 first, i64 most) const {
    return {matrix, row + first, least(most, rows - first), column, columns};
  }
};

struct Tiling {
  AxisSet row_axes, column_axes;
  i64 matrices, rows, columns;
  i64 block_rows, block_columns, tile_rows, tile_columns;  // at most
  bool holds_columns = true;  // whether what varies only by column is held for a whole block
  bool may_keep = false;      // whether the passes over a block follow each other on one thread
  RowNumbers order{};         // if there is one, the row of the domain that stands at each place

  // The rows of a *packed* tile have no gaps, so that a loop takes them all as one.
  bool is_packed = columns < kShortestPaddedRow;

  Tiling(const Expression& expression, AxisSet row_axes, AxisSet column_axes)
      : row_axes(row_axes),
        column_axes(column_axes),
        matrices(expression.size(expression.all_axes() & ~(row_axes | column_axes))),
        rows(expression.size(row_axes)),
        columns(expression.size(column_axes)),
        block_rows(rows),
        block_columns(columns),
        tile_rows(rows),
        tile_columns(columns) {}

  i64 pitch(i64 width) const { return is_packed ? width : round_up(width, kWidestVector); }
  bool has_one_tile() const { return tile_rows == block_rows && tile_columns == block_columns; }

  i64 blocks_down() const { return ceil_div(rows, block_rows); }
  i64 blocks_across() const { return ceil_div(columns, block_columns); }
  i64 blocks() const { return matrices * blocks_down() * blocks_across(); }

  Region block_at(i64 number) const {
    const i64 across = blocks_across(), down = blocks_down();
    const i64 row = number / across % down * block_rows, column = number % across * block_columns;
    return {number / across / down, row, least(block_rows, rows - row), column,
            least(block_columns, columns - column)};
  }

  template <typename Body>
  void for_each_tile(const Region& block, Body body) const {
    for (i64 row = 0; row < block.rows; row += tile_rows) {
      for (i64 column = 0; column < block.columns; column += tile_columns) {
        body(Region{block.matrix, block.row + row, least(tile_rows, block.rows - row),
                    block.column + column, least(tile_columns, block.columns - column)});
      }
    }
  }
};

}  // namespace baracuda::cpu
