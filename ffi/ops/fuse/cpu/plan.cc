#include "ops/fuse/cpu/plan.h"

#include "expression/reader.h"
#include "ops/fuse/cpu/reduction_loops.h"

namespace baracuda::cpu {
namespace {

// These fix the order of sums. A leaf is one running sum, and a longer one would lose digits in
// f32.
constexpr i64 kLeafColumns = 2048, kLeafRows = 128, kFewestSummedRows = 32;
// Where a row is short runs that lie far apart, a tile takes those of several neighbouring rows.
constexpr i64 kShortLeafColumns = 256;

constexpr i64 kTasksPerThread = 4;  // so that others can steal from a late thread
constexpr i64 kLeastPieceWords = 1 << 15;
constexpr i64 kMostHeldColumns = kLongestSummedRow;
constexpr i64 kWidestBand = 2048;      // whose totals then stay in the first two caches
constexpr i64 kCachedWords = 1 << 15;  // of a block that several passes read
constexpr i64 kNarrowestBand = 64;
constexpr i64 kSmallMatrix = 512;

i64 power_of_two_within(i64 n) { return 1LL << (63 - __builtin_clzll(greatest(n, 1LL))); }

// Those of `axes` that no other axis follows.
AxisSet last_axes(AxisSet axes, AxisSet all) {
  return axes == all ? all : axes & -(2 * power_of_two_within(all & ~axes));
}

// How much of its `length` a piece of a block takes: all, or a power of two of leaves.
i64 piece_length(i64 length, i64 leaf, i64 breadth, i64 blocks, i64 threads) {
  if (threads == 1 || blocks >= kTasksPerThread * threads) return length;
  const i64 wanted = ceil_div(kTasksPerThread * threads, blocks);
  const i64 least_leaves = 2 * ceil_div(kLeastPieceWords, leaf * breadth) - 1;
  return least(length, leaf * power_of_two_within(greatest(length / leaf / wanted, least_leaves)));
}

FusePlan plan_rows(const Expression& expression, i64 threads) {
  const AxisSet reduced = expression.reduced, across = expression.across;
  FusePlan plan{Tiling(expression, across ? across : expression.all_axes() & ~reduced, reduced),
                true};
  Tiling& tiling = plan.tiling;
  const i64 run = expression.size(last_axes(reduced, expression.all_axes()));
  const bool has_short_runs = run < tiling.columns && run < kShortLeafColumns;
  tiling.tile_columns =
      even_part(tiling.columns, has_short_runs ? kShortLeafColumns : kLeafColumns);
  const i64 most_rows = kTileWords / tiling.pitch(tiling.tile_columns);
  tiling.block_rows = tiling.tile_rows = least(tiling.rows, greatest(most_rows, 1LL));
  if (across) {
    plan.leaf_rows = round_up(kFewestSummedRows, greatest(most_rows, 1LL));
    plan.summed_rows =
        piece_length(tiling.rows, plan.leaf_rows, tiling.columns, tiling.matrices, threads);
  } else {
    tiling.block_columns = piece_length(tiling.columns, tiling.tile_columns, tiling.tile_rows,
                                        tiling.blocks(), threads);
    plan.pieces = tiling.blocks_across();
  }
  tiling.holds_columns = tiling.columns <= kMostHeldColumns;
  return plan;
}

FusePlan plan_columns(const Expression& expression, i64 threads) {
  const AxisSet reduced = expression.reduced, kept = expression.all_axes() & ~reduced;
  const AxisSet last_kept = last_axes(kept, expression.all_axes());
  const bool is_small = expression.size(reduced | last_kept) < kSmallMatrix;
  FusePlan plan{Tiling(expression, reduced, is_small ? kept : last_kept), false, kLeafRows};
  Tiling& tiling = plan.tiling;
  bool reads_again = false;
  for (const Node& node : expression.nodes) reads_again |= node.stage > 0 && node.axes & reduced;
  const i64 cached = kCachedWords / tiling.rows / kWidestVector * kWidestVector;
  tiling.block_columns =
      even_part(tiling.columns,
                reads_again && cached >= kNarrowestBand ? least(cached, kWidestBand) : kWidestBand);
  const i64 fewest_rows = least<i64>(tiling.rows, kAbsorbedLines);
  tiling.tile_columns = even_part(tiling.block_columns, kTileWords / fewest_rows);
  const i64 most_rows = power_of_two_within(kTileWords / tiling.pitch(tiling.tile_columns));
  tiling.tile_rows = least(tiling.rows, least(greatest<i64>(most_rows, kAbsorbedLines), kLeafRows));
  tiling.block_rows =
      piece_length(tiling.rows, kLeafRows, tiling.block_columns, tiling.blocks(), threads);
  plan.pieces = tiling.blocks_down();
  return plan;
}

}  // namespace

FusePlan plan_fuse(const Expression& expression, i64 threads) {
  const bool reduces_rows = expression.reduced >> (expression.extents.size() - 1);
  FusePlan plan = (reduces_rows ? plan_rows : plan_columns)(expression, greatest(threads, 1LL));
  plan.tiling.may_keep = plan.pieces == 1;
  return plan;
}

}  // namespace baracuda::cpu
