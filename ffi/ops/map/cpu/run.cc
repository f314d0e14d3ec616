// Evaluates an expression at each point of its domain. A task is one block: some rows of a band of
// columns. Lanes hold neighbouring columns.
#include "ops/map/cpu/run.h"

#include "cpu/parallel.h"
#include "expression/cpu/interpreter.h"
#include "expression/cpu/memory.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kLongSide = 64;       // a shorter side of a matrix takes in the next axis
constexpr i64 kWidestBand = 16384;  // what varies only by column then fits the second-level cache
constexpr i64 kWidestHoldingTile = kTileWords / kFewestHeldRows / kWidestVector * kWidestVector;
constexpr i64 kBlockWords = 16384;
constexpr i64 kFewestBandRows = 16;  // that are worth computing a band's columns for

Tiling plan_map(const Expression& expression) {
  int axis = expression.extents.size() - 1;
  AxisSet column_axes = 1 << axis--, row_axes = 0;
  while (axis > 0 && expression.size(column_axes) < kLongSide &&
         expression.size(column_axes | 1 << axis) <= kTileWords) {
    column_axes |= 1 << axis--;
  }
  const i64 enough_rows = greatest(kLongSide, kTileWords / expression.size(column_axes));
  while (axis >= 0 && expression.size(row_axes) < enough_rows) row_axes |= 1 << axis--;

  Tiling tiling(expression, row_axes, column_axes);
  tiling.block_columns = even_part(tiling.columns, kWidestBand);
  bool has_floats_by_column = false, computes_by_column = false;
  for (const Node& node : expression.nodes) {
    if (node.op == Op::kExactly) break;
    if (!(node.axes & column_axes) || node.axes & row_axes) continue;
    has_floats_by_column |= is_float(node.type);
    computes_by_column |= !node.arguments.empty();
  }
  const bool is_wide = tiling.blocks_across() > 1;
  const bool holds = has_floats_by_column && tiling.rows >= kFewestHeldRows && !is_wide;
  tiling.tile_columns = even_part(tiling.block_columns, holds ? kWidestHoldingTile : kTileWords);
  tiling.tile_rows = least(tiling.rows, kTileWords / tiling.pitch(tiling.tile_columns));
  // Wide rows are best read in order, unless that would repeat work.
  tiling.holds_columns = !is_wide || computes_by_column;
  const i64 wanted = is_wide && computes_by_column ? kFewestBandRows : kBlockWords / tiling.columns;
  tiling.block_rows = least(tiling.rows, round_up(greatest(wanted, 1LL), tiling.tile_rows));
  return tiling;
}

}  // namespace

void run_map(const Expression& expression, xla::ffi::ThreadPool& threads) {
  const HugeResults huge_results(expression);
  ScratchLayout layout;
  const Program program(expression, plan_map(expression), layout);
  const Tiling& tiling = program.tiling;
  const bool is_ahead = reads_ahead(program, threads.num_threads());
  parallel_for(threads, tiling.blocks(), program.work(), layout.bytes(),
               [&](Range<i64> tasks, void* scratch) {
                 Interpreter interpreter(program, scratch);
                 for (i64 task = tasks.begin; task < tasks.end; ++task) {
                   interpreter.start(tiling.block_at(task));
                   if (is_ahead) interpreter.read_ahead({0, 1});
                   interpreter.run_pass(0);
                 }
               },
               {expression.has(Op::kAddScaled)});
}

Path map_path(const Expression& expression, i64 threads) {
  ScratchLayout layout;
  const Program program(expression, plan_map(expression), layout);
  Path path = program.path();
  path.insert({{"kernel", "map"}, {"reads_ahead", reads_ahead(program, threads)}});
  return path;
}

}  // namespace baracuda::cpu
