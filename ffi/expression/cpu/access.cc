#include "expression/cpu/access.h"

#include <cstring>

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
      overhangs_(expression.view_of(node).overhangs),
      loop_(BARACUDA_FOR_THIS_CPU(move_loop)(node.op, buffer_.type, saturates)),
      offsets_(expression, expression.view_of(node), tiling),
      order_(node.axes & tiling.row_axes ? tiling.order : RowNumbers{}),
      rows_(tiling.rows) {
  const View& view = expression.view_of(node);
  if (!view.gathers()) return;
  const View& own = expression.views[view.indices];
  indices_ = {static_cast<const i32*>(expression.buffers[own.buffer].data),
              {expression, own, tiling},
              view.pitch,
              view.count,
              (expression.axes_of(own) & tiling.column_axes) != 0};
}

void Access::transpose() {
  is_transposed_ = true;
  offsets_.transpose();
  if (indices_) indices_->offsets.transpose();
}

void Access::move(const Region& region, Table words) const {
  if (is_scattered()) {
    const bool has_rows = !is_transposed_ && !(indices_ && indices_->vary_by_column);
    return has_rows ? gather_rows(region, words) : gather_elements(region, words);
  }
  const i64 first = offsets_.of_matrix(region.matrix), word = word_bytes(buffer_.type);
  for (i64 row = 0; row < region.rows;) {
    const Walk::Run down = offsets_.rows.run_from(region.row + row);
    const i64 rows = least(down.length, region.rows - row);
    for (i64 column = 0; column < region.columns;) {
      const Walk::Run along = offsets_.columns.run_from(region.column + column);
      const i64 columns = least(along.length, region.columns - column);
      const bool is_flat = words.pitch == columns * word &&
                           offsets_.rows.stride() == columns * offsets_.columns.stride();
      const Move move{buffer_.data,
                      first + down.offset + along.offset,
                      offsets_.rows.stride(),
                      offsets_.columns.stride(),
                      {words[row] + column * word, words.pitch},
                      is_flat ? 1 : rows,
                      is_flat ? rows * columns : columns};
      overhangs_ ? load_overhanging(move) : loop_(move);
      column += columns;
    }
    row += rows;
  }
}

// What lies outside the buffer gives 0.
void Access::load_overhanging(const Move& move) const {
  const auto [array, offset, row_stride, stride, words, rows, columns] = move;
  const i64 last = offset + (rows - 1) * row_stride + (columns - 1) * stride;
  if (0 <= offset && last < buffer_.elements) return loop_(move);
  const i64 word = word_bytes(buffer_.type);
  for (i64 row = 0; row < rows; ++row) {
    const i64 first = offset + row * row_stride;
    i64 bounds[] = {0, buffer_.elements};
    for (i64& bound : bounds) {  // becomes the number of columns before it
      const i64 room = bound - first;
      bound = room <= 0 ? 0 : stride == 0 ? columns : least(ceil_div(room, stride), columns);
    }
    const auto [begin, end] = bounds;
    std::memset(words[row], 0, columns * word);
    if (begin == end) continue;
    loop_(
        {array, first + begin * stride, 0, stride, {words[row] + begin * word, 0}, 1, end - begin});
  }
}

bool Access::find_in_place(const Region& region, bool is_packed, Table& words) const {
  const i64 bytes = element_bytes();
  if (is_scattered() || bytes < 4 || offsets_.columns.stride() != 1) return false;
  if (is_packed && region.rows > 1 && offsets_.rows.stride() != region.columns) return false;
  const Walk::Run down = offsets_.rows.run_from(region.row),
                  along = offsets_.columns.run_from(region.column);
  const i64 first = offsets_.of_matrix(region.matrix) + down.offset + along.offset;
  const i64 read =
      is_packed ? region.columns + kWidestVector : round_up(region.columns, kWidestVector);
  if (down.length < region.rows || along.length < region.columns || first < 0 ||
      first + (region.rows - 1) * offsets_.rows.stride() + read > buffer_.elements) {
    return false;
  }
  words = {static_cast<char*>(buffer_.data) + first * bytes, offsets_.rows.stride() * bytes};
  return true;
}

bool Access::is_dense(i64 columns) const {
  return buffer_.data && !overhangs_ && !is_scattered() && offsets_.columns.stride() == 1 &&
         offsets_.columns.is_linear() && offsets_.rows.is_linear() &&
         (offsets_.rows.stride() == columns || offsets_.rows.run_from(0).length == 1);
}

char* Access::start_of(const Region& region) const {
  const i64 first = offsets_.of_matrix(region.matrix) + offsets_.rows.run_from(region.row).offset +
                    offsets_.columns.run_from(region.column).offset;
  return static_cast<char*>(buffer_.data) + first * element_bytes();
}

}  // namespace baracuda::cpu
