#include "expression/cpu/chain.h"

#include <utility>

namespace baracuda::cpu {

Chain::Chain(const ChainCall& call, i64 words, ScratchLayout& layout)
    : call_(call),
      loops_(BARACUDA_FOR_THIS_CPU(chain_loops)(call.accumulator)),
      word_(byte_width(call.accumulator)),
      staging_(call.operands.size()),
      staged_(layout.add(call.operands.size() * sizeof(Tile))) {
  for (const Step& step : call.steps) {
    if (is_checked(step.op, step.overflow) && !overflowed_) {
      overflowed_ = layout.add((words + kWidestVector) * sizeof(Overflowed));
    }
    if (step.op == StepOp::kAddMatMul) continue;
    for (int index = step.first; index < step.first + step.values(); ++index) {
      const Operand& operand = call.operands[index];
      const bool varies = operand.column_stride || operand.varies_by_row();
      staging_[index] = layout.add((varies * words + kWidestVector) * word_);
    }
  }
}

void Chain::broadcast(const Operand& operand, const Tile& tile, char* to) const {
  if (tile.pitch == call_.columns && call_.is_dense(operand)) {
    loops_.widen(operand.type, operand.at(tile.row * tile.pitch), tile.rows * tile.pitch, to);
    return;
  }
  for (i64 row = 0; row < tile.rows; ++row) {
    const i64 first =
        call_.row_offset(operand, tile.row + row) + tile.column * operand.column_stride;
    (operand.column_stride ? loops_.widen : loops_.repeat)(
        operand.type, operand.at(first), tile.columns, to + row * tile.pitch * word_);
  }
}

const char* Chain::words_of(const Operand& operand, const Tile& tile, char* staging) const {
  const i64 first = tile.row * call_.columns + tile.column;
  const bool is_run = (tile.rows == 1 || tile.pitch == call_.columns) && call_.is_dense(operand);
  if (is_run && byte_width(operand.type) == word_ &&
      first + round_up(tile.rows * tile.columns, kWidestVector) <= operand.elements) {
    return operand.at(first);
  }
  broadcast(operand, tile, staging);
  return staging;
}

StepValue Chain::value(int index, const Tile& tile, char* scratch) const {
  const Operand& operand = call_.operands[index];
  char* const staging = scratch + staging_[index];
  const bool varies_by_row = operand.varies_by_row();
  if (!operand.column_stride && (!varies_by_row || tile.rows == 1)) {
    loops_.repeat(operand.type, operand.at(call_.row_offset(operand, tile.row)), kWidestVector,
                  staging);
    return {staging, true};
  }
  const i64 first = call_.row_offset(operand, tile.row) + tile.column;
  if (tile.rows == 1 && byte_width(operand.type) == word_ &&
      first + round_up(tile.columns, kWidestVector) <= operand.elements) {
    return {operand.at(first), false};
  }
  Tile& staged = reinterpret_cast<Tile*>(scratch + staged_)[index];
  if (varies_by_row || staged.column != tile.column || staged.rows < tile.rows) {
    broadcast(operand, staged = tile, staging);
  }
  return {staging, false};
}

void Chain::store(const Tile& tile, const char* acc) const {
  const bool is_dense = tile.pitch == call_.columns;
  for (i64 row = 0; row < (is_dense ? 1 : tile.rows); ++row) {
    const i64 first = (tile.row + row) * call_.columns + tile.column;
    loops_.narrow(call_.output_type, call_.wraps, acc + row * tile.pitch * word_,
                  tile.columns * (is_dense ? tile.rows : 1),
                  static_cast<char*>(call_.result) + first * byte_width(call_.output_type));
  }
}

i32 Chain::finish_wide(const Tile& tile, Overflowed element, const Step* step,
                       char* const* products) const {
  const i64 row = tile.row + element.index / tile.pitch;
  const i64 column = tile.column + element.index % tile.pitch;
  i64 acc = element.before;
  for (; step != call_.steps.data() + call_.steps.size(); ++step) {
    i32 values[kMostStepValues];
    if (step->op == StepOp::kAddMatMul) {
      values[0] = reinterpret_cast<const i32*>(products[step->first])[element.index];
      acc = after_wide_step(StepOp::kAdd, step->overflow, 0, acc, values);
      continue;
    }
    for (int v = 0; v < step->values(); ++v) {
      const Operand& operand = call_.operands[step->first + v];
      const i64 at = call_.row_offset(operand, row) + column * operand.column_stride;
      loops_.widen(operand.type, operand.at(at), 1, values + v);
    }
    acc = after_wide_step(step->op, step->overflow, step->ties, acc, values);
  }
  return nearest_word(acc);
}

void Chain::finish(const Tile& tile, const char* source, char* acc, char* const* products,
                   char* scratch, ReadAhead ahead) const {
  const i64 count = (tile.rows - 1) * tile.pitch + tile.columns;
  std::vector<std::pair<u32, i32>> finished;
  for (const Step& step : call_.steps) {
    StepValue values[kMostStepValues];
    StepOp op = step.op;
    const StepWords words{std::exchange(source, acc), acc, count};
    if (op == StepOp::kAddMatMul) {
      op = StepOp::kAdd;
      values[0] = {products[step.first], false};
    } else {
      for (int v = 0; v < step.values(); ++v) values[v] = value(step.first + v, tile, scratch);
    }
    if (!is_checked(op, step.overflow)) {
      loops_.step(op, step.ties, values, words, ahead);
      continue;
    }
    auto* const list = reinterpret_cast<Overflowed*>(scratch + overflowed_);
    for (i64 i = loops_.checked_step(op, values, words, ahead, list); i-- > 0;) {
      if (list[i].index >= count || list[i].index % tile.pitch >= tile.columns) continue;
      finished.emplace_back(list[i].index, finish_wide(tile, list[i], &step, products));
    }
  }
  // After its first overflow a word means nothing, so that entry is written last.
  for (auto each = finished.rbegin(); each != finished.rend(); ++each) {
    reinterpret_cast<i32*>(acc)[each->first] = each->second;
  }
  store(tile, source);
}

}  // namespace baracuda::cpu
