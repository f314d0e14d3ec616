#include "expression/cpu/access.h"

namespace baracuda::cpu {

Walk::Walk(const Expression& expression, const View& view, AxisSet axes) {
  for (size_t axis = expression.extents.size(); axis-- > 0;) {
    if ((axes >> axis & 1) == 0) continue;
    const Axis next{expression.extents[axis], view.strides[axis]};
    Axis& inner = others_.empty() ? last_ : others_.back();
    if (inner.extent == 1) {
      inner = next;
    } else if (next.stride == inner.extent * inner.stride) {
      inner.extent *= next.extent;
    } else {
      others_.push_back(next);
    }
  }
}

Access::Access(const Expression& expression, const Node& node, const Tiling& tiling, bool saturates)
    : buffer_(node.op == Op::kIota ? Buffer{node.type, nullptr, 0}
                                   : expression.buffers[expression.view_of(node).buffer]),
      loop_(BARACUDA_FOR_THIS_CPU(move_loop)(node.op, buffer_.type, saturates)),
      offset_(expression.view_of(node).offset),
      matrices_(expression, expression.view_of(node), ~(tiling.row_axes | tiling.column_axes)),
      rows_(expression, expression.view_of(node), tiling.row_axes),
      columns_(expression, expression.view_of(node), tiling.column_axes) {}

void Access::move(const Region& region, Table words) const {
  const i64 first = offset_of(region.matrix), word = word_bytes(buffer_.type);
  for (i64 row = 0; row < region.rows;) {
    const Walk::Run down = rows_.run_from(region.row + row);
    const i64 rows = least(down.length, region.rows - row);
    for (i64 column = 0; column < region.columns;) {
      const Walk::Run along = columns_.run_from(region.column + column);
      const i64 columns = least(along.length, region.columns - column);
      const bool is_flat =
          words.pitch == columns * word && rows_.stride() == columns * columns_.stride();
      loop_({buffer_.data,
             first + down.offset + along.offset,
             rows_.stride(),
             columns_.stride(),
             {words[row] + column * word, words.pitch},
             is_flat ? 1 : rows,
             is_flat ? rows * columns : columns});
      column += columns;
    }
    row += rows;
  }
}

bool Access::find_in_place(const Region& region, bool is_packed, Table& words) const {
  const i64 bytes = element_bytes();
  if (bytes < 4 || columns_.stride() != 1) return false;
  if (is_packed && region.rows > 1 && rows_.stride() != region.columns) return false;
  const Walk::Run down = rows_.run_from(region.row), along = columns_.run_from(region.column);
  const i64 first = offset_of(region.matrix) + down.offset + along.offset;
  const i64 read =
      is_packed ? region.columns + kWidestVector : round_up(region.columns, kWidestVector);
  if (down.length < region.rows || along.length < region.columns ||
      first + (region.rows - 1) * rows_.stride() + read > buffer_.elements) {
    return false;
  }
  words = {static_cast<char*>(buffer_.data) + first * bytes, rows_.stride() * bytes};
  return true;
}

bool Access::is_dense(i64 columns) const {
  return buffer_.data && columns_.stride() == 1 && columns_.is_linear() && rows_.is_linear() &&
         (rows_.stride() == columns || rows_.run_from(0).length == 1);
}

char* Access::start_of(const Region& region) const {
  const i64 first = offset_of(region.matrix) + rows_.run_from(region.row).offset +
                    columns_.run_from(region.column).offset;
  return static_cast<char*>(buffer_.data) + first * element_bytes();
}

}  // namespace baracuda::cpu
