// Runs a chain of steps on each element. A task is one tile, contiguous in the result: some whole
// rows, or a part of one. Lanes hold neighbouring elements.
#include "ops/map/cpu/run.h"

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "expression/cpu/chain.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTileWords = 2048;  // it stays in L1; smaller tiles are slower

struct ApplyPlan {
  i64 width, height;  // of a tile
  i64 across, down;   // tiles
  bool reads_ahead;
};

ApplyPlan plan_apply(const ApplyCall& call) {
  const i64 width = least(call.columns, kTileWords), height = least(call.rows, kTileWords / width);
  const Operand& x = call.operands[0];
  return {width, height, ceil_div(call.columns, width), ceil_div(call.rows, height),
          call.is_dense(x) && byte_width(x.type) == byte_width(call.accumulator)};
}

}  // namespace

void run_apply(const ApplyCall& call, xla::ffi::ThreadPool& threads) {
  const HugePages of_result(call.result, call.result_elements() * byte_width(call.output_type));
  const ApplyPlan plan = plan_apply(call);
  const i64 width = plan.width, height = plan.height, across = plan.across;
  ScratchLayout layout;
  const i64 acc = layout.add((height * width + kWidestVector) * byte_width(call.accumulator));
  const Chain chain(call, height * width, layout);
  const Operand& x = call.operands[0];
  parallel_for(
      threads, plan.down * across, height * width, layout.bytes(),
      [&](Range<i64> tasks, void* memory) {
        char* const scratch = static_cast<char*>(memory);
        for (i64 task = tasks.begin; task < tasks.end; ++task) {
          const i64 row = task / across * height, column = task % across * width;
          const Tile tile{row, least(height, call.rows - row), column,
                          least(width, call.columns - column), width};
          // Every step issues some of the prefetches. All at once, they would stall it.
          const ReadAhead ahead =
              plan.reads_ahead
                  ? ReadAhead(x.at(row * call.columns + column)).over_passes(call.steps.size())
                  : ReadAhead();
          chain.finish(tile, chain.words_of(x, tile, scratch + acc), scratch + acc, nullptr,
                       scratch, ahead);
        }
      });
}

Path apply_path(const ApplyCall& call, i64) {
  const ApplyPlan plan = plan_apply(call);
  return {{"kernel", "apply"},
          {"tile_rows", plan.height},
          {"tiles_across", plan.across},
          {"tiles_down", plan.down},
          {"reads_ahead", plan.reads_ahead}};
}

}  // namespace baracuda::cpu
