#include "ops/fuse/cuda/backend.h"

#include "expression/cuda/launch.h"
#include "expression/cuda/printer.h"
#include "ops/fuse/cuda/plan.h"
#include "ops/map/cuda/plan.h"

namespace baracuda::cuda {
namespace {

constexpr const char* kLabel = "fused";
constexpr Kernel kStages{"ops/fuse/cuda/stages.cuh", "stages", "StagesConfig"};
constexpr Kernel kAcross{"ops/fuse/cuda/across.cuh", "across", "AcrossConfig"};
constexpr Kernel kMergePieces{"ops/fuse/cuda/pieces.cuh", "merge_pieces", "TeamConfig"};

constexpr i64 kSharedBytesWithClusters = 200 << 10;  // only Hopper and later give a block so much

// The fields of TeamConfig.
KernelSource& with_team(KernelSource& source, const TeamPlan& plan) {
  return source.constant("kLanes", plan.lanes)
      .constant("kIsColumns", plan.is_columns)
      .constant("kTeam", plan.team)
      .cluster(plan.cluster)
      .constant("kHasLaterStage", plan.has_later_stage);
}

KernelLaunch first_launch(const FuseCall& call, const TeamPlan& plan) {
  const AxisSet kept = call.all_axes() & ~call.reduced;
  const i64 rows = call.size(kept), count = call.size(call.reduced);
  const bool has_pieces = plan.pieces > 1 && !call.across;
  // The first extent is the batch size, unless there is only one row, which is resident.
  const bool is_static = !(call.reduced & 1) || (plan.has_later_stage && !kept);
  const i64 round = plan.team * plan.cluster * plan.unroll * plan.lanes;
  KernelSource source =
      program_source(call, {kept, call.reduced, plan.lanes},
                     has_pieces ? Phase::kBeforeMerging : Phase::kAll, round * plan.pieces);
  with_team(source, plan)
      .constant("kUnroll", plan.unroll)
      .constant("kVectors", is_static ? plan.vectors : 0)
      .constant("kHasPieces", has_pieces)
      .resident_blocks(plan.resident_blocks);
  if (call.across) source.constant("kPrefetches", !plan.has_narrow_vectors);
  const i64 tasks = plan.is_columns ? rows / plan.lanes : rows;
  const i64 blocks =
      call.across ? rows / call.size(call.across) : ceil_div(tasks, plan.threads / plan.team);
  return source.launch(call.across ? kAcross : kStages, kLabel, blocks * plan.pieces * plan.cluster,
                       plan.threads, arguments_of(call, rows, count, plan.pieces));
}

KernelLaunch merging_launch(const FuseCall& call, const TeamPlan& plan) {
  const AxisSet kept = call.all_axes() & ~plan.summed;
  const i64 outputs = call.size(kept), tasks = plan.merging_threads / plan.merging_team;
  KernelSource source =
      program_source(call, {kept, plan.summed, 1},
                     call.across ? Phase::kAfterSumsAcross : Phase::kAfterMerging, 0);
  TeamPlan own;
  own.is_columns = true;
  own.team = plan.merging_team;
  KernelLaunch launch =
      with_team(source, own)
          .launch(kMergePieces, kLabel, ceil_div(outputs, tasks), plan.merging_threads,
                  arguments_of(call, outputs, 1, plan.pieces));
  launch.grid.starts_early = true;
  return launch;
}

}  // namespace

std::vector<KernelLaunch> FuseBackend::plan(const FuseCall& call, i64 shared_limit) {
  if (call.reduced == 0) return {plan_map(call, kLabel)};
  TeamPlan plan = plan_teams(call, shared_limit >= kSharedBytesWithClusters);
  const i64 room = call.scratch.elements / call.size(~plan.summed) / plan.words;
  require(room > 0 || !call.across, "sums across rows need scratch");
  plan.pieces = greatest<i64>(least(plan.pieces, room), 1);
  if (plan.pieces == 1 && !call.across) return {first_launch(call, plan)};
  return {first_launch(call, plan), merging_launch(call, plan)};
}

PlanKey FuseBackend::key_of(const FuseCall& call) {
  PlanKey key = cuda::key_of(call);
  key.add(call.scratch.elements);
  return key;
}

void FuseBackend::set_buffers(const FuseCall& call, ExpressionArguments& arguments) {
  cuda::set_buffers(call, arguments);
  arguments.partials = static_cast<u32*>(call.scratch.data);
}

std::vector<int64_t> FuseBackend::scratch(const FuseCall& call) {
  if (call.reduced == 0) return {};
  const TeamPlan plan = plan_teams(call, false);
  return plan.pieces > 1 || call.across ? Shape{plan.pieces * plan.words} : Shape{};
}

}  // namespace baracuda::cuda
