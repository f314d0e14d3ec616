// Runs a matmul or a conv. A task owns one tile of the result, and lanes hold neighbouring columns.
// It packs its own parts of the factors, so threads exchange nothing and scratch is bounded by a
// tile. The chain's steps run on a few rows at a time, while those are in the cache.
#include "ops/matmul/cpu/run.h"

#include <algorithm>
#include <cstring>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "expression/chain_lowering.h"
#include "expression/cpu/interpreter.h"
#include "ops/matmul/cpu/multiplier.h"
#include "ops/matmul/cpu/requantiser.h"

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

// The size of `parts` even parts of `total`, as a multiple of `unit`.
i64 part_of(i64 total, i64 parts, i64 unit) { return round_up(ceil_div(total, parts), unit); }

bool has_small_weights(const MatmulCall& call) {
  if (!call.is_packed) return false;
  const Operand& b = call.operands[call.products[0].b];
  const i64 depth = call.products[0].depth;
  for (i64 first = 0; first < b.elements; first += call.packed_bytes(depth)) {
    i32 largest;
    std::memcpy(&largest, b.at(first + call.totals_offset(depth)) + call.columns * sizeof(i32),
                sizeof largest);
    if (largest > kLargestSmallWeight) return false;
  }
  return true;
}

MatmulPlan plan_matmul(const MatmulCall& call, const ProductLoops& loops, i64 threads) {
  const Method method = call.is_depthwise() ? Method::kDepthwise
                        : call.is_packed    ? Method::kPrepacked
                        : call.columns > 1  ? Method::kPacked
                                            : Method::kDots;
  const i64 span = method == Method::kPrepacked ? greatest(loops.micro_panel_columns, kPanelColumns)
                                                : loops.span;
  const i64 rows = call.rows_with_one_b(), columns = call.group_columns();
  const i64 matrices = call.rows / rows * call.groups();
  if (method == Method::kPacked && rows <= kStreamRows) {
    const i64 bytes = columns * byte_width(call.operands[call.products[0].b].type);
    const i64 parts = greatest(ceil_div(bytes, kStreamedBytes.end),
                               least(ceil_div(threads, matrices), bytes / kStreamedBytes.begin));
    const i64 width = part_of(columns, parts, span);
    return {loops, Method::kStreamed, rows, width, width, kStreamRows};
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
  // More tasks down cost packed weights little, and even out the threads' shares.
  if (call.is_packed && down * across > threads && down >= threads / 2) {
    down = round_up(down, threads);
    if (rows / down >= 4 * kFewestRows) down *= 2;
  }
  const i64 height = part_of(rows, down, loops.micro_panel_rows);
  const i64 width = part_of(columns, across, span);
  const i64 pitch = least(width, round_up(columns, kWidestVector));
  const i64 subtile_rows =
      least(height, round_up(ceil_div(kSliceWords, pitch), loops.micro_panel_rows));
  return {loops, method, height, width, pitch, subtile_rows};
}

// A task is a block, and the rows that go through the steps together are a tile.
Tiling tiling_of(const MatmulCall& call, const Expression& chain, const MatmulPlan& plan,
                 i64 tile_rows) {
  const AxisSet columns = (chain.all_axes() >> 1) + 1;
  Tiling tiling(chain, columns - 1, columns);
  tiling.block_rows = plan.height;
  tiling.tile_rows = tile_rows;
  tiling.block_columns = tiling.tile_columns = plan.pitch;
  tiling.is_packed =
      call.groups() == 1 && plan.pitch == tiling.columns && plan.pitch <= kLongestPackedRow;
  return tiling;
}

// Runs the steps through the interpreter, a slice of a subtile at a time.
class Steps {
 public:
  Steps(const MatmulCall& call, const MatmulPlan& plan, ScratchLayout& layout)
      : slice_(least(ceil_div(kSliceWords, plan.pitch),
                     least(call.rows_with_one_b(), plan.subtile_rows))),
        chain_(annotated(lower_chain(call, true))),
        program_(chain_, tiling_of(call, chain_, plan, slice_), layout) {}

  const Program& program() const { return program_; }

  void run(Interpreter& interpreter, const Region& subtile, Table* products, size_t count) const {
    for (i64 done = 0; done < subtile.rows; done += slice_) {
      interpreter.run_tile(0, subtile.rows_from(done, slice_), products);
      for (size_t i = 0; i < count; ++i) products[i] = products[i].from_row(slice_);
    }
  }

 private:
  static Expression annotated(Expression chain) {
    chain.annotate();
    return chain;
  }

  const i64 slice_;
  const Expression chain_;
  const Program program_;
};

}  // namespace

void run_matmul(const MatmulCall& call, xla::ffi::ThreadPool& threads) {
  const HugePages of_result(call.result, call.result_elements() * byte_width(call.output_type));
  const MatmulPlan plan =
      plan_matmul(call, best_product_loops(call.accumulator, has_small_weights(call)),
                  greatest<i64>(threads.num_threads(), 1));
  ScratchLayout layout;
  const std::optional<Requantiser> requantiser = Requantiser::of(call);
  std::optional<Steps> steps;
  if (!requantiser) steps.emplace(call, plan, layout);
  const i64 of_steps = layout.bytes();
  std::vector<Multiplier> multipliers;
  double depth = 0;
  for (const Factors& product : call.products) {
    multipliers.emplace_back(call, product, plan, layout);
    depth += product.depth;
  }

  const i64 pitch = plan.pitch * byte_width(call.accumulator);
  const auto run_task = [&](const Region& task, char* scratch) {
    std::optional<Interpreter> interpreter;
    if (steps) interpreter.emplace(steps->program(), scratch).start(task);
    for (const Multiplier& multiplier : multipliers) multiplier.start(task, scratch);
    for (i64 row = 0; row < task.rows; row += plan.subtile_rows) {
      const Region subtile = task.rows_from(row, plan.subtile_rows);
      Table products[kMostOperands / 2];
      std::transform(multipliers.begin(), multipliers.end(), products, [&](const Multiplier& each) {
        return Table{each.finish(task, subtile, !requantiser, scratch), pitch};
      });
      if (requantiser) {
        requantiser->run(subtile, products[0], multipliers[0].a_offset(0),
                         multipliers[0].b_sums(scratch));
      } else {
        steps->run(*interpreter, subtile, products, multipliers.size());
      }
    }
  };

  // Neighbouring tasks use the same block of b, which a thread then packs once.
  const i64 rows = call.rows_with_one_b(), columns = call.group_columns();
  const i64 down = ceil_div(rows, plan.height), across = ceil_div(columns, plan.width);
  const double height = least(plan.height, rows), width = least(plan.width, columns);
  const double work = call.is_depthwise() ? height * width * (1 + depth / kPackedPerUnit)
                                          : height * width * (1 + depth / kProductsPerUnit) +
                                                (height + width) * depth / kPackedPerUnit;
  parallel_for(
      threads, call.rows / rows * call.groups() * across * down, work, layout.bytes(),
      [&](Range<i64> tasks, void* scratch) {
        for (i64 task = tasks.begin; task < tasks.end; ++task) {
          const i64 row = task % down * plan.height, column = task / down % across * plan.width;
          const i64 matrix = task / down / across;
          run_task({0, matrix / call.groups() * rows + row, least(plan.height, rows - row),
                    matrix % call.groups() * columns + column, least(plan.width, columns - column)},
                   static_cast<char*>(scratch));
        }
      },
      call.is_packed ? JobHints{true, size_t(layout.bytes() - of_steps)} : JobHints{});
}

// It reads no value, so it cannot tell whether the weights are small, or a step could overflow.
Path matmul_path(const MatmulCall& call, i64 threads) {
  constexpr const char* kMethods[] = {"packed", "streamed", "dots", "prepacked", "depthwise"};
  const MatmulPlan plan = plan_matmul(call, best_product_loops(call.accumulator, false), threads);
  ScratchLayout layout;
  return {{"kernel", "matmul"},
          {"method", kMethods[int(plan.method)]},
          {"gathers_patches", call.convolution && !call.is_depthwise()},
          {"requantises", Requantiser::suits(call)},
          {"tiles_down", ceil_div(call.rows_with_one_b(), plan.height)},
          {"tiles_across", ceil_div(call.group_columns(), plan.width)},
          {"blocks", Multiplier(call, call.products[0], plan, layout).blocks()}};
}

}  // namespace baracuda::cpu
