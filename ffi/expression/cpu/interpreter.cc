#include "expression/cpu/interpreter.h"

#include <cstring>
#include <utility>

namespace baracuda::cpu {

i64 Interpreter::state_bytes(const Program& program) {
  return sizeof(State) + program.values.size() * sizeof(Place) +
         program.streams.size() * sizeof(Stream);
}

Interpreter::Interpreter(const Program& program, void* scratch, Reductions* reductions)
    : program_(program),
      scratch_(static_cast<char*>(scratch)),
      reductions_(reductions),
      state_(*reinterpret_cast<State*>(scratch_ + program.state)),
      places_(reinterpret_cast<Place*>(&state_ + 1)),
      streams_(reinterpret_cast<Stream*>(places_ + program.values.size())),
      overflows_{{scratch_ + program.marks, program.marks_pitch()}, false} {
  if (state_.has_started) return;
  state_.has_started = true;
  for (size_t i = 0; i < program.values.size(); ++i) {
    const Value& value = program.values[i];
    places_[i] = {{scratch_ + value.offset, value.pitch}, value.row_step, value.column_step};
  }
  run(Program::kPerThread, block_);
}

inline Table Interpreter::words_of(int value, const Region& region) const {
  const auto& [table, row_step, column_step] = places_[value];
  return {table.words + (region.row - block_.row) * row_step +
              (region.column - block_.column) * column_step,
          table.pitch};
}

// What varies only by row is computed as one row. What is spread for a block's tiles is one tile.
inline Region Interpreter::extent_of(const Instruction& instruction, const Region& region) const {
  const auto [matrix, row, rows, column, columns] = region;
  if (instruction.sides == kBothSides) {
    return {matrix, row, Program::is_per_tile(instruction.list) ? rows : program_.tiling.tile_rows,
            column, columns};
  }
  if (instruction.sides == kByColumn) return {matrix, 0, 1, column, columns};
  return instruction.sides == kByRow ? Region{matrix, 0, 1, row, rows} : Region{matrix, 0, 1, 0, 1};
}

BARACUDA_INLINE void Interpreter::execute(const Instruction& instruction, const Region& region) {
  if (instruction.kind != Instruction::kOperate) return transfer(instruction, region);
  const Region extent = extent_of(instruction, region);
  Operands operands;
  operands.to = words_of(instruction.result, region);
#pragma GCC unroll 1
  for (int i = 0; i < instruction.argument_count; ++i) {
    operands.from[i] = words_of(instruction.arguments[i], region);
  }
  operands.rows = instruction.is_flat ? 1 : extent.rows;
  operands.columns = instruction.is_flat ? extent.rows * extent.columns : extent.columns;
  operands.splats = instruction.splats;
  operands.overflows = &overflows_;
  const bool prefetches = &instruction == program_.prefetcher && prefetching_steps_ > 0;
  operands.ahead = prefetches ? &streams_[0].ahead : &idle_;
  instruction.loop(operands);
}

void Interpreter::start(const Region& block) {
  block_ = block;
  prefetching_steps_ = 0;
  Region& band = state_.band;
  if (band.matrix == block.matrix && band.column == block.column && band.columns == block.columns) {
    return;
  }
  run(Program::kPerBand, band = block);
}

void Interpreter::read_ahead(Range<int> passes) {
  int readers = 0;
  for (int pass = passes.begin; pass < passes.end; ++pass) {
    const int steps = program_.list(Program::in_pass(pass)).size();
    prefetching_steps_ += steps;
    readers += steps > 0;
  }
  // The first of several passes needs the whole block, sooner than the prefetches could bring it.
  const i64 lead = readers > 1 ? block_.rows * block_.columns : 0;
  for (size_t i = 0; i < program_.streams.size(); ++i) {
    const Access& access = program_.accesses[program_.streams[i]];
    const i64 bytes = access.element_bytes();
    const ReadAhead ahead(address(access.start_of(block_)) + lead * bytes);
    const bool is_in_loop = i == 0 && program_.prefetcher;
    streams_[i] = is_in_loop ? Stream{ahead.over_passes(sizeof(u32) / bytes), 0}
                             : Stream{ahead.over_passes(prefetching_steps_), bytes};
  }
}

void Interpreter::run_before(int pass, bool stores) {
  run(Program::before_pass(pass), block_, stores);
}

void Interpreter::run_pass(int pass) {
  if (program_.list(Program::in_pass(pass)).empty()) return;
  program_.tiling.for_each_tile(block_, [&](const Region& tile) { run_tile(pass, tile); });
}

// Every instruction issues some of the prefetches. All at once, they would stall it.
void Interpreter::run_tile(int pass, const Region& tile, const Table* products) {
  tile_ = tile;
  products_ = products;
  const Range<int> list = program_.list(Program::in_pass(pass));
  const size_t streams = prefetching_steps_ > 0 ? program_.streams.size() : 0;
  for (int at = list.begin; at < list.end; ++at) {
    for (size_t i = 0; i < streams; ++i) {
      streams_[i].ahead.advance(tile.rows * tile.columns * streams_[i].element_bytes);
    }
    execute(program_.instructions[at], tile);
  }
  if (overflows_.has_any) run_exact_list(tile);
}

// Each run of marks is one region. In a packed tile, that is the rows that its words lie in.
void Interpreter::run_exact_list(const Region& tile) {
  const bool is_packed = program_.tiling.is_packed;
  const i64 words = is_packed ? tile.rows * tile.columns : tile.columns;
  for (i64 row = 0; row < (is_packed ? 1 : tile.rows); ++row) {
    char* const marks = overflows_.marks[row];
    for (i64 begin = 0, end; begin < words; begin = end + kWidestVector) {
      for (end = begin; end < words && std::exchange(marks[end / kWidestVector], false);) {
        end = least(end + kWidestVector, words);
      }
      if (end == begin) continue;
      const i64 first = begin / tile.columns;
      run(Program::in_pass(program_.passes),
          is_packed ? tile.rows_from(first, ceil_div(end, tile.columns) - first)
                    : Region{tile.matrix, tile.row + row, 1, tile.column + begin, end - begin});
    }
  }
  overflows_.has_any = false;
}

void Interpreter::run(int number, const Region& region, bool stores) {
  const Range<int> list = program_.list(number);
  for (int at = list.begin; at < list.end; ++at) {
    const Instruction& instruction = program_.instructions[at];
    if (stores || instruction.kind != Instruction::kStore) execute(instruction, region);
  }
}

// The instructions that bring words in, or take them out.
void Interpreter::transfer(const Instruction& instruction, const Region& region) {
  const Region extent = extent_of(instruction, region);
  const int result = instruction.result;
  switch (instruction.kind) {
    case Instruction::kLoad: {
      const Access& access = program_.accesses[instruction.access];
      const Value& value = program_.values[result];
      const bool is_full = value.sides == kBothSides;
      Table found;
      if (access.find_in_place(extent, is_full && program_.tiling.is_packed, found)) {
        places_[result].table = {found.words, is_full ? found.pitch : value.pitch};
        return;
      }
      places_[result].table = {scratch_ + value.offset, value.pitch};
      return access.move(extent, places_[result].table);
    }
    case Instruction::kStore:
      return program_.accesses[instruction.access].move(extent,
                                                        words_of(instruction.arguments[0], region));
    case Instruction::kReduce: {
      const bool has_factors = instruction.argument_count > 1;
      return reductions_->absorb(
          instruction.reduction, region,
          {words_of(instruction.arguments[0], region),
           has_factors ? words_of(instruction.arguments[1], region) : Table{}});
    }
    case Instruction::kField:
      places_[result].table.words =
          reductions_->field(instruction.reduction, instruction.node->immediate);
      return;
    case Instruction::kProduct: {
      const Table words = products_[instruction.node->immediate];
      places_[result].table = {words[region.row - tile_.row] +
                                   (region.column - tile_.column) * program_.values[result].word,
                               words.pitch};
      return;
    }
    default: {  // a constant
      const Node& node = *instruction.node;
      const u32 low = node.type == ElementType::kBool ? -node.immediate : node.immediate;
      if (word_bytes(node.type) == 8) {
        std::memcpy(places_[result].table.words, &node.immediate, 8);
      } else {
        std::memcpy(places_[result].table.words, &low, 4);
      }
    }
  }
}

}  // namespace baracuda::cpu
