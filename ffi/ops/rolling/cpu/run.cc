#include "ops/rolling/cpu/run.h"

#include <memory>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "ops/rolling/cpu/loops.h"

namespace baracuda::cpu {

void run_rolling(const RollingCall& call, xla::ffi::ThreadPool& threads) {
  const auto pages = [&call](int i) {
    const i64 bytes = call.result_elements() * byte_width(call.result_type);
    return HugePages(call.results[i], i < call.result_count ? bytes : 0);
  };
  const HugePages of_results[kMostRollingArrays] = {pages(0), pages(1), pages(2), pages(3)};
  const RollingPlan plan(call);
  const RollingLoops loops = BARACUDA_FOR_THIS_CPU(rolling_loops)(call);
  const i64 words = roller_facts(call.op).safe_words, pairs = call.batch * plan.tiles.pairs();
  const std::unique_ptr<double[]> pieces(
      new double[pairs * call.columns * words * call.word_bytes() / 4]);

  const auto for_each = [&](i64 units, RollingTask run) {
    const double work = 1.0 * plan.tiles.lines() * plan.lanes * words;
    parallel_for(threads, plan.tasks(units), work, plan.scratch_bytes,
                 [&](Range<i64> tasks, void* scratch) {
                   for (i64 task = tasks.begin; task < tasks.end; ++task) {
                     run(call, plan, task, static_cast<char*>(scratch), pieces.get());
                   }
                 });
  };
  if (pairs > 0) for_each(pairs, loops.total_pieces);
  for_each(call.batch * plan.tiles.count(), loops.roll_tiles);
}

Path rolling_path(const RollingCall& call, i64) {
  const RollingPlan plan(call);
  return {{"kernel", "rolling"},
          {"is_transposed", plan.is_transposed},
          {"strips", plan.strips},
          {"tiles", plan.tiles.count()},
          {"middle_runs", plan.tiles.middle_runs()},
          {"has_gap", plan.tiles.gap() > 0}};
}

}  // namespace baracuda::cpu
