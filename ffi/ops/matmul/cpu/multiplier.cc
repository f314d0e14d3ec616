#include "ops/matmul/cpu/multiplier.h"

#include <cstring>

namespace baracuda::cpu {
namespace {

u32* words_at(char* scratch, i64 offset) { return reinterpret_cast<u32*>(scratch + offset); }

}  // namespace

Multiplier::Multiplier(const MatmulCall& call, const Factors& product, const MatmulPlan& plan,
                       ScratchLayout& layout)
    : call_(call),
      product_(product),
      plan_(plan),
      a_(call.operands[product.a]),
      b_(call.operands[product.b]),
      loops_(plan.loops),
      word_(byte_width(call.accumulator)),
      block_depth_(kBlockGroups * loops_.group),
      last_block_(greatest<i64>(product.depth - 1, 0) / block_depth_ * block_depth_),
      a_flip_(a_.type == ElementType::kI8 ? 128 : 0),
      b_flip_(b_.type == ElementType::kU8 ? -128 : 0),
      has_a_offset_(a_flip_ || product.a_zero_point),
      has_b_offset_(b_flip_ || product.b_zero_point) {
  const i64 rows = keeps_rows() ? plan.height : plan.subtile_rows;
  if (plan.method == Method::kDepthwise) {
    depthwise_.emplace(call, loops_, rows, plan.pitch, layout);
  } else if (call.convolution) {
    patches_.emplace(call, loops_, block_depth_);
  }
  const i64 panels = plan.width * word_ / kPanelLineBytes;
  const i64 block_bytes = panels * pitch_of_panels(ceil_div(depth_from(0), loops_.group));
  micro_panel_ = layout.add(!depthwise_ * loops_.micro_panel_rows * kMicroPanelPitch * word_);
  block_ = layout.add((plan.method == Method::kPacked) *
                      (block_bytes + kWidestVector * loops_.span * word_));
  packed_ = layout.add(sizeof(char*));
  acc_ = layout.add((rows * plan.pitch + greatest(loops_.span, kWidestVector)) * word_);
  a_sums_ = layout.add(rows * sizeof(u32));
  a_offsets_ = layout.add(plan.subtile_rows * sizeof(u32));
  b_sums_ = layout.add((plan.width + kWidestVector) * sizeof(u32));
  b_offsets_ = layout.add(plan.width * sizeof(u32));
}

// If the inner axis is one block, every subtile reuses the same place.
bool Multiplier::keeps_rows() const {
  return is_one_of(plan_.method, Method::kPacked, Method::kPrepacked) && last_block_ > 0;
}

const u32* Multiplier::b_sums(char* scratch) const { return words_at(scratch, b_sums_); }

Multiplier::Place Multiplier::place_of(const Region& task, i64 row, char* scratch) const {
  const i64 kept = keeps_rows() ? row - task.row : 0;
  return {Table{scratch + acc_, plan_.pitch * word_}.from_row(kept),
          words_at(scratch, a_sums_) + kept};
}

Elements Multiplier::a_from(i64 element) const {
  return {a_.type, a_.at(element), a_.at(a_.elements), product_.depth * byte_width(a_.type)};
}

Elements Multiplier::block_of_b(const Region& task, i64 first) const {
  return {b_.type, b_.at(call_.row_offset(b_, task.row) + first * call_.columns + task.column),
          b_.at(b_.elements), call_.columns * byte_width(b_.type)};
}

Panels Multiplier::panels_of_b(const Region& task, i64 first, char* scratch) const {
  if (plan_.method == Method::kPacked) {
    return {scratch + block_, pitch_of_panels(ceil_div(depth_from(first), loops_.group))};
  }
  const i64 columns = call_.group_columns(), pitch = packed_panel_bytes(product_.depth);
  return {b_.at(call_.row_offset(b_, task.row) +
                task.column / columns * packed_group_bytes(product_.depth, columns) +
                task.column % columns / kPanelColumns * pitch + first * kPanelColumns),
          pitch};
}

void Multiplier::pack_micro_panel(const Region& rows, i64 first, u32* a_sums, char* scratch) const {
  u32* const sums = has_b_offset_ ? a_sums : nullptr;
  if (sums && first == 0) std::memset(sums, 0, rows.rows * sizeof(u32));
  if (patches_) {
    const i64 group = rows.column / call_.group_columns();
    return patches_->pack(a_from(group * call_.convolution->group_channels()), rows.row, rows.rows,
                          first / block_depth_, scratch + micro_panel_, sums);
  }
  i64 starts[kMostMicroPanelRows];
  for (i64 r = 0; r < rows.rows; ++r) starts[r] = call_.row_offset(a_, rows.row + r);
  loops_.pack_micro_panel(a_from(first), starts, rows.rows, depth_from(first),
                          scratch + micro_panel_, sums);
}

// A last, short micro-panel keeps stale rows, whose results are never read.
void Multiplier::multiply_rows(const Region& rows, i64 first, Place place, char* scratch) const {
  const auto multiply = plan_.method == Method::kPacked ? loops_.multiply : loops_.multiply_packed;
  const Panels b = panels_of_b(rows, first, scratch);
  for (i64 r = 0; r < rows.rows; r += loops_.micro_panel_rows) {
    const Region own = rows.rows_from(r, loops_.micro_panel_rows);
    pack_micro_panel(own, first, place.a_sums + r, scratch);
    multiply(scratch + micro_panel_, own.rows, b, depth_from(first), rows.columns, first > 0,
             place.acc.from_row(r));
  }
}

void Multiplier::start_prepacked(const Region& task, char* scratch) const {
  u32* const b_sums = words_at(scratch, b_sums_);
  std::memcpy(b_sums,
              b_.at(call_.row_offset(b_, task.row) + call_.totals_offset(product_.depth)) +
                  task.column * sizeof(u32),
              task.columns * sizeof(u32));
  if (!depthwise_) {
    for (i64 first = 0; first < last_block_; first += block_depth_) {
      multiply_rows(task, first, place_of(task, task.row, scratch), scratch);
    }
    return;
  }
  depthwise_->start(block_of_b(task, 0), task.columns, scratch);
  for (i64 c = 0; has_b_offset_ && c < task.columns; ++c) {
    b_sums[c] -= u32(product_.depth) * words_at(scratch, b_offsets_)[c];
  }
}

void Multiplier::start(const Region& task, char* scratch) const {
  if (has_b_offset_) read_b_zero_points(task, scratch);
  if (plan_.method == Method::kDots) return;
  if (call_.is_packed) return start_prepacked(task, scratch);
  const bool streams = plan_.method == Method::kStreamed;
  const char*& packed = *reinterpret_cast<const char**>(scratch + packed_);
  if (!streams && last_block_ == 0 && packed == block_of_b(task, 0).first) return;
  packed = block_of_b(task, 0).first;

  const Place place = place_of(task, task.row, scratch);
  u32* const b_sums = words_at(scratch, b_sums_);
  std::memset(b_sums, 0, plan_.width * sizeof(u32));
  if (streams) std::memset(place.acc[0], 0, task.rows * place.acc.pitch);
  for (i64 first = 0; first < product_.depth; first += block_depth_) {
    const Elements b = block_of_b(task, first);
    if (streams) {
      pack_micro_panel(task, first, place.a_sums, scratch);
      loops_.stream(scratch + micro_panel_, task.rows, b, depth_from(first), task.columns,
                    place.acc, b_sums);
    } else {
      loops_.pack_block(b, depth_from(first), task.columns, scratch + block_, b_sums);
      if (first < last_block_) multiply_rows(task, first, place, scratch);
    }
  }
  if (!streams) return;
  for (i64 r = 0; r < task.rows; ++r) loops_.unzip(place.acc[r], task.columns);
  loops_.unzip(b_sums, task.columns);
}

char* Multiplier::finish(const Region& task, const Region& subtile, bool subtracts_a_offset,
                         char* scratch) const {
  const Place place = place_of(task, subtile.row, scratch);
  if (product_.depth == 0) {
    std::memset(place.acc[0], 0, subtile.rows * place.acc.pitch);
    return place.acc[0];
  }
  if (depthwise_) {
    depthwise_->multiply(a_from(subtile.column), subtile,
                         has_b_offset_ ? words_at(scratch, b_offsets_) : nullptr, place.acc,
                         scratch);
  } else if (is_one_of(plan_.method, Method::kPacked, Method::kPrepacked)) {
    multiply_rows(subtile, last_block_, place, scratch);
  }
  for (i64 r = 0; plan_.method == Method::kDots && r < subtile.rows; ++r) {
    loops_.dot(a_from(call_.row_offset(a_, subtile.row + r)), block_of_b(task, 0), product_.depth,
               place.acc[r], place.a_sums + r, words_at(scratch, b_sums_));
  }
  subtract_zero_points(subtile, place, subtracts_a_offset, scratch);
  return place.acc[0];
}

void Multiplier::read_b_zero_points(const Region& task, char* scratch) const {
  const i32 none = 0, *given = &none;
  i64 stride = 0;
  if (product_.b_zero_point) {
    const Operand& zero = call_.operands[*product_.b_zero_point];
    stride = zero.column_stride;
    given = static_cast<const i32*>(zero.data) + call_.row_offset(zero, task.row);
  }
  u32* const offsets = words_at(scratch, b_offsets_);
  for (i64 c = 0; c < task.columns; ++c) offsets[c] = b_flip_ + given[(task.column + c) * stride];
}

// With offsets p and q, sum((a - p) * (b - q)) = sum(a * b) - p * sum(b) - q * sum(a - p).
void Multiplier::subtract_zero_points(const Region& subtile, Place place, bool subtracts_a_offset,
                                      char* scratch) const {
  const bool of_a = has_a_offset_ && subtracts_a_offset, of_b = has_b_offset_ && !depthwise_;
  u32* const a_offsets = words_at(scratch, a_offsets_);
  for (i64 r = 0; (of_a || of_b) && r < subtile.rows; ++r) {
    a_offsets[r] = a_offset(subtile.row + r);
    place.a_sums[r] -= u32(product_.depth) * a_offsets[r];
  }
  const auto subtract = [&](const u32* by_row, i64 by_column) {
    loops_.subtract_outer(place.acc, subtile.rows, subtile.columns, by_row,
                          words_at(scratch, by_column));
  };
  if (of_a) subtract(a_offsets, b_sums_);
  if (of_b) subtract(place.a_sums, b_offsets_);
}

}  // namespace baracuda::cpu
