// Runs a matmul. A task owns one tile of the result, and lanes hold neighbouring columns. It packs
// its own parts of the factors, so threads exchange nothing and scratch is bounded by a tile. The
// chain's steps run on a few rows at a time, while those are in the cache.
#include "ops/matmul/cpu/run.h"

#include <algorithm>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "expression/chain_lowering.h"
#include "expression/cpu/interpreter.h"
#include "ops/matmul/cpu/multiplier.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kBlockRowBytes = 1024;   // of a packed block, which then fits in the second cache
constexpr i64 kMostRows = 384;         // whose accumulators wait for the next block
constexpr i64 kFewestRows = 24;        // that are worth packing a block for
constexpr i64 kSliceWords = 1536;      // that go through the steps together
constexpr i64 kLongestPackedRow = 64;  // of a tile whose products have no gaps
constexpr i64 kTasksPerThread = 2;     // so that others can steal from a late thread
constexpr Range<i64> kStreamedBytes{256, 4096};  // of each row of b, for one task
// How many multiplications, or packed elements, take as long as parallel_for's unit of work.
constexpr double kProductsPerUnit = 64, kPackedPerUnit = 4;

// How many neighbouring rows have the same matrices of b, and the same zero points for them.
i64 rows_with_one_b(const MatmulCall& call) {
  i64 rows = 1;
  for (size_t axis = call.row_extents.size(); axis-- > 0; rows *= call.row_extents[axis]) {
    for (const Factors& product : call.products) {
      for (const int operand : {product.b, product.b_zero_point.value_or(product.b)}) {
        if (call.operands[operand].row_strides[axis] != 0) return rows;
      }
    }
  }
  return rows;
}

// The size of `parts` even parts of `total`, as a multiple of `unit`.
i64 part_of(i64 total, i64 parts, i64 unit) { return round_up(ceil_div(total, parts), unit); }

MatmulPlan plan_matmul(const MatmulCall& call, i64 rows, i64 threads) {
  const ProductLoops loops = best_product_loops(call.accumulator);
  const i64 span = loops.span;
  const i64 columns = call.columns, matrices = call.rows / rows;
  if (columns > 1 && rows <= kStreamRows) {
    const i64 bytes = columns * byte_width(call.operands[call.products[0].b].type);
    const i64 parts = greatest(ceil_div(bytes, kStreamedBytes.end),
                               least(ceil_div(threads, matrices), bytes / kStreamedBytes.begin));
    const i64 width = part_of(columns, parts, span);
    return {Method::kStreamed, rows, width, width, kStreamRows};
  }

  // Halves the longer side until there are enough tasks.
  const i64 wanted = ceil_div(threads > 1 ? kTasksPerThread * threads : 1, matrices);
  i64 down = ceil_div(rows, kMostRows);
  i64 across = ceil_div(columns, kBlockRowBytes / byte_width(call.accumulator));
  while (down * across < wanted) {
    const i64 height = rows / down, width = columns / across;
    if (width > span && (width > height || height < 2 * kFewestRows)) {
      across *= 2;
    } else if (height >= 2 * kFewestRows) {
      down *= 2;
    } else {
      break;
    }
  }
  const i64 height = part_of(rows, down, loops.micro_panel_rows);
  const i64 width = part_of(columns, across, span);
  const i64 pitch = least(width, round_up(columns, kWidestVector));
  const i64 subtile_rows =
      least(height, round_up(ceil_div(kSliceWords, pitch), loops.micro_panel_rows));
  return {columns > 1 ? Method::kPacked : Method::kDots, height, width, pitch, subtile_rows};
}

// A task is a block, and the rows that go through the steps together are a tile.
Tiling tiling_of(const Expression& chain, const MatmulPlan& plan, i64 tile_rows) {
  const AxisSet columns = (chain.all_axes() >> 1) + 1;
  Tiling tiling(chain, columns - 1, columns);
  tiling.block_rows = plan.height;
  tiling.tile_rows = tile_rows;
  tiling.block_columns = tiling.tile_columns = plan.pitch;
  tiling.is_packed = plan.pitch == tiling.columns && plan.pitch <= kLongestPackedRow;
  return tiling;
}

}  // namespace

void run_matmul(const MatmulCall& call, xla::ffi::ThreadPool& threads) {
  const HugePages of_result(call.result, call.result_elements() * byte_width(call.output_type));
  const i64 rows = rows_with_one_b(call);
  const MatmulPlan plan = plan_matmul(call, rows, greatest<i64>(threads.num_threads(), 1));
  ScratchLayout layout;
  const i64 slice = least(ceil_div(kSliceWords, plan.pitch), least(rows, plan.subtile_rows));
  Expression chain = lower_chain(call, true);
  chain.annotate();
  const Program program(chain, tiling_of(chain, plan, slice), layout);
  std::vector<Multiplier> multipliers;
  double depth = 0;
  for (const Factors& product : call.products) {
    multipliers.emplace_back(call, product, plan, layout);
    depth += product.depth;
  }

  const i64 pitch = plan.pitch * byte_width(call.accumulator);
  const auto run_task = [&](const Region& task, char* scratch) {
    Interpreter interpreter(program, scratch);
    interpreter.start(task);
    for (const Multiplier& multiplier : multipliers) multiplier.start(task, scratch);
    for (i64 row = 0; row < task.rows; row += plan.subtile_rows) {
      const Region subtile = task.rows_from(row, plan.subtile_rows);
      Table products[kMostOperands / 2];
      std::transform(multipliers.begin(), multipliers.end(), products, [&](const Multiplier& each) {
        return Table{each.finish(task, subtile, scratch), pitch};
      });
      for (i64 done = 0; done < subtile.rows; done += slice) {
        interpreter.run_tile(0, subtile.rows_from(done, slice), products);
        for (size_t i = 0; i < multipliers.size(); ++i) products[i] = products[i].from_row(slice);
      }
    }
  };

  // Neighbouring tasks use the same block of b, which a thread then packs once.
  const i64 down = ceil_div(rows, plan.height), across = ceil_div(call.columns, plan.width);
  const double height = least(plan.height, rows), width = least(plan.width, call.columns);
  const double work =
      height * width * (1 + depth / kProductsPerUnit) + (height + width) * depth / kPackedPerUnit;
  parallel_for(threads, call.rows / rows * across * down, work, layout.bytes(),
               [&](Range<i64> tasks, void* scratch) {
                 for (i64 task = tasks.begin; task < tasks.end; ++task) {
                   const i64 row = task % down * plan.height,
                             column = task / down % across * plan.width;
                   run_task({0, task / down / across * rows + row, least(plan.height, rows - row),
                             column, least(plan.width, call.columns - column)},
                            static_cast<char*>(scratch));
                 }
               });
}

Path matmul_path(const MatmulCall& call, i64 threads) {
  constexpr const char* kMethods[] = {"packed", "streamed", "dots"};
  const i64 rows = rows_with_one_b(call);
  const MatmulPlan plan = plan_matmul(call, rows, threads);
  ScratchLayout layout;
  return {{"kernel", "matmul"},
          {"method", kMethods[int(plan.method)]},
          {"tiles_down", ceil_div(rows, plan.height)},
          {"tiles_across", ceil_div(call.columns, plan.width)},
          {"blocks", Multiplier(call, call.products[0], plan, layout).blocks()}};
}

}  // namespace baracuda::cpu
