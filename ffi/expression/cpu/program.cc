#include "expression/cpu/program.h"

#include <algorithm>

#include "expression/cpu/emitter.h"
#include "expression/cpu/interpreter.h"

namespace baracuda::cpu {
namespace {

void sort_into_lists(Program& program) {
  std::vector<int>& starts = program.starts;
  starts.resize(Program::in_pass(program.passes) + 3);
  for (const Instruction& each : program.instructions) ++starts[each.list + 2];
  for (size_t list = 1; list < starts.size(); ++list) starts[list] += starts[list - 1];
  std::vector<Instruction> sorted(program.instructions.size());
  for (const Instruction& each : program.instructions) sorted[starts[each.list + 1]++] = each;
  program.instructions = std::move(sorted);
}

void find_lifetimes(Program& program) {
  // The lists of a block with one tile run once each, as if they were one.
  const bool are_one = program.tiling.has_one_tile() && program.tiling.may_keep;
  for (size_t at = 0; at < program.instructions.size(); ++at) {
    const Instruction& instruction = program.instructions[at];
    for (int i = 0; i < instruction.argument_count; ++i) {
      Value& value = program.values[instruction.arguments[i]];
      value.last_use = at;
      value.is_lasting |=
          value.list != instruction.list && !(are_one && value.list > Program::kPerBand);
    }
  }
}

// Sets the value's pitch and steps, and returns its size in bytes.
i64 lay_out(Value& value, const Tiling& tiling) {
  const i64 width = tiling.pitch(value.spans_block ? tiling.block_columns : tiling.tile_columns);
  const i64 height = value.spans_block ? tiling.block_rows : tiling.tile_rows;
  const i64 along = value.sides & kByColumn ? width : 1, down = value.sides & kByRow ? height : 1;
  value.pitch = value.sides & kByRow ? along * value.word : 0;
  value.row_step = value.spans_block ? value.pitch : 0;
  value.column_step = value.spans_block ? value.word : 0;
  return (down * along + kWidestVector) * value.word;
}

// A result takes the place of a value like it that is no longer needed, at best of its own
// argument.
void place_values(Program& program, ScratchLayout& layout) {
  std::vector<const Value*> unused;
  unused.reserve(program.values.size());
  for (size_t at = 0; at < program.instructions.size(); ++at) {
    const Instruction& instruction = program.instructions[at];
    for (int i = instruction.argument_count; i-- > 0;) {
      Value& value = program.values[instruction.arguments[i]];
      if (value.last_use != int(at) || value.is_lasting) continue;
      value.last_use = -1;
      unused.push_back(&value);
    }
    if (instruction.result < 0) continue;
    Value& result = program.values[instruction.result];
    const i64 bytes = lay_out(result, program.tiling);
    const auto found = std::find_if(unused.rbegin(), unused.rend(), [&](const Value* old) {
      return old->sides == result.sides && old->word == result.word &&
             old->spans_block == result.spans_block;
    });
    if (result.is_lasting || found == unused.rend()) {
      result.offset = layout.add(bytes);
    } else {
      result.offset = (*found)->offset;
      unused.erase(std::next(found).base());
    }
  }
}

}  // namespace

Program::Program(const Expression& expression, const Tiling& tiling, ScratchLayout& layout)
    : tiling(tiling) {
  instructions.reserve(2 * expression.nodes.size());
  values.reserve(2 * expression.nodes.size());
  accesses.reserve(2 * expression.views.size());
  emit_instructions(expression, *this);
  sort_into_lists(*this);
  find_lifetimes(*this);
  for (const Instruction& each : instructions) {
    const bool scales = is_one_of(each.node->op, Op::kScale, Op::kScaleSaturating);
    if (scales && each.sides == kBothSides && each.argument_count > 1) prefetcher = &each;
  }
  place_values(*this, layout);
  if (has_exact_list) marks = layout.add(marks_bytes());
  state = layout.add(Interpreter::state_bytes(*this));
}

double Program::work() const {
  constexpr double kCostOfUnit = 4;
  int cost = 0;
  for (const Instruction& each : instructions) {
    if (is_per_tile(each.list) && each.list < in_pass(passes)) cost += cost_of(each.node->op);
  }
  return greatest(cost / kCostOfUnit, 1.0) * tiling.block_rows * tiling.block_columns;
}

Path Program::path() const {
  const auto is_hoisted = [](const Instruction& each) {
    return each.kind == Instruction::kOperate && !is_per_tile(each.list);
  };
  const auto is_composed = [](const Instruction& each) {
    return each.argument_count > int(each.node->arguments.size()) && !each.node->arguments.empty();
  };
  return {{"composed", std::count_if(instructions.begin(), instructions.end(), is_composed)},
          {"matrices", tiling.matrices},
          {"columns", tiling.columns},
          {"blocks_down", tiling.blocks_down()},
          {"blocks_across", tiling.blocks_across()},
          {"tiles_down", ceil_div(tiling.block_rows, tiling.tile_rows)},
          {"tiles_across", ceil_div(tiling.block_columns, tiling.tile_columns)},
          {"tile_rows", tiling.tile_rows},
          {"packs_tiles", tiling.is_packed},
          {"holds_columns", tiling.holds_columns},
          {"keeps_values", kept_bytes > 0},
          {"hoisted", std::count_if(instructions.begin(), instructions.end(), is_hoisted)},
          {"checks_overflow", has_exact_list},
          {"passes", passes}};
}

}  // namespace baracuda::cpu
