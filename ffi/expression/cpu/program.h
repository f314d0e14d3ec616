// An expression, compiled for one tiling into lists of instructions. A node is computed only along
// the sides of a tile that it varies along, and only as often as it changes.
//
// A block takes one *pass* over its tiles for each stage of reductions, and one after the last.
#pragma once

#include <vector>

#include "cpu/path.h"
#include "cpu/scratch_layout.h"
#include "expression/cpu/access.h"

namespace baracuda::cpu {

// The sides of a region along which a value varies.
enum Sides { kNoSide = 0, kByRow = 1, kByColumn = 2, kBothSides = 3 };

// The words of a node in a thread's scratch. Those that vary only by row lie side by side.
struct Value {
  Sides sides;
  i64 word;                 // in bytes
  int list;                 // that computes it
  bool spans_block;         // else it is for one tile
  int last_use;             // the number of an instruction
  bool is_lasting = false;  // it is read after its own list has ended
  i64 offset = 0, pitch = 0;
  i64 row_step = 0, column_step = 0;  // from the start of a block to a tile's words, in bytes
};

struct Instruction {
  enum Kind { kOperate, kConstant, kLoad, kStore, kReduce, kField, kProduct };

  Kind kind;
  int list;
  Sides sides;
  const Node* node;
  int result = -1;  // a value, as the arguments are
  int argument_count = 0;
  int arguments[kMostArguments] = {};
  u32 splats = 0;
  bool is_flat = false;  // it takes a packed tile as one row
  OperationLoop loop = nullptr;
  int access = -1;
  int reduction = -1;  // its number among the reductions and sums across rows
};

struct Program {
  // The lists, in the order in which they first run. kPerBand holds what does not vary by row, and
  // runs again only for a block in another matrix or other columns.
  static constexpr int kPerThread = 0, kPerBand = 1;
  static constexpr int before_pass(int pass) { return 2 + 2 * pass; }  // on the block
  static constexpr int in_pass(int pass) { return 3 + 2 * pass; }      // on each tile
  static constexpr bool is_per_tile(int list) { return list > kPerBand && list % 2 == 1; }

  Program(const Expression& expression, const Tiling& tiling, ScratchLayout& layout);

  Range<int> list(int number) const { return {starts[number], starts[number + 1]}; }
  i64 marks_pitch() const { return ceil_div(tiling.tile_columns, kWidestVector); }
  i64 marks_bytes() const { return tiling.tile_rows * marks_pitch(); }
  double work() const;  // of one block, as parallel_for counts it
  Path path() const;

  const Tiling tiling;
  int passes = 1;
  // Whether one more list follows the last pass's: the nodes after a kExactly. It takes parts of
  // tiles, and computes all that it needs for each.
  bool has_exact_list = false;
  std::vector<Instruction> instructions;
  std::vector<int> starts;  // of each list
  std::vector<Value> values;
  std::vector<Access> accesses;
  std::vector<const Node*> reductions;
  std::vector<int> streams;  // the accesses that are worth reading ahead of
  // The instruction of a scale, whose loop prefetches the first stream as it goes. A chain has too
  // few instructions to do that between them.
  const Instruction* prefetcher = nullptr;
  i64 kept_bytes = 0;  // of values that a later pass reads, and does not compute again
  i64 marks = 0;       // the offset of a tile's marks of overflows
  i64 state;           // the offset of the interpreter's own memory
};

}  // namespace baracuda::cpu
