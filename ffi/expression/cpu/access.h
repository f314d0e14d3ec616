// Finds the elements of a view that belong to a region, and moves them.
#pragma once

#include <optional>
#include <vector>

#include "expression/cpu/loops.h"
#include "expression/cpu/tiling.h"

namespace baracuda::cpu {

// The offsets in a view of the points of some axes, which are numbered in row-major order.
class Walk {
 public:
  struct Axis {
    i64 extent, stride;
  };

  // Consecutive points that lie `stride()` apart.
  struct Run {
    i64 offset, length;
  };

  Walk(const Expression& expression, const View& view, AxisSet axes);

  i64 stride() const { return last_.stride; }
  bool is_linear() const { return others_.empty(); }

  Run run_from(i64 point) const {
    if (is_linear()) return {point * last_.stride, last_.extent - point};
    Run run{point % last_.extent * last_.stride, last_.extent - point % last_.extent};
    point /= last_.extent;
    for (const Axis& axis : others_) {
      run.offset += point % axis.extent * axis.stride;
      point /= axis.extent;
    }
    return run;
  }

 private:
  Axis last_{1, 0};
  std::vector<Axis> others_;  // from the inside out
};

// The offsets of a view's elements, by matrix, row and column.
struct Offsets {
  Offsets(const Expression& expression, const View& view, const Tiling& tiling)
      : first(view.offset),
        matrices(expression, view, ~(tiling.row_axes | tiling.column_axes)),
        rows(expression, view, tiling.row_axes),
        columns(expression, view, tiling.column_axes) {}

  i64 of_matrix(i64 matrix) const { return first + matrices.run_from(matrix).offset; }
  bool is_linear() const { return rows.is_linear() && columns.is_linear(); }
  void transpose() { std::swap(rows, columns); }

  i64 first;
  Walk matrices, rows, columns;
};

// A kLoad, a kStore or a kIota.
class Access {
 public:
  Access(const Expression& expression, const Node& node, const Tiling& tiling,
         bool saturates = false);

  // Swaps rows and columns, for a view that does not vary by column. Regions must be swapped too.
  void transpose();

  void move(const Region& region, Table words) const;

  // Points `words` at the elements themselves, if a loop can read them there. With `is_packed`,
  // their rows must have no gaps.
  bool find_in_place(const Region& region, bool is_packed, Table& words) const;

  // Whether its rows lie one after another in memory.
  bool is_dense(i64 columns) const;
  i64 element_bytes() const { return byte_width(buffer_.type); }
  char* start_of(const Region& region) const;

 private:
  struct Indices {
    const i32* data;
    Offsets offsets;
    i64 pitch, count;
    bool vary_by_column;
  };

  bool is_scattered() const { return indices_ || order_.data; }
  template <typename Body>
  void with_offsets(i64 matrix, Body body) const;
  void gather_rows(const Region& region, Table words) const;
  void gather_elements(const Region& region, Table words) const;
  void load_overhanging(const Move& move) const;

  Buffer buffer_;
  bool overhangs_;
  MoveLoop loop_;
  Offsets offsets_;
  std::optional<Indices> indices_;  // of a gather
  RowNumbers order_;
  i64 rows_;
  bool is_transposed_ = false;
};

}  // namespace baracuda::cpu
