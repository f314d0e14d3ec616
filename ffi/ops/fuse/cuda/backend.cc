// The order of a sum follows from the team, the unroll and the pieces. Those depend only on the
// axes from the first reduced one on, so a row has the same bits in any batch.
#include "ops/fuse/cuda/backend.h"

#include <algorithm>

#include "expression/cuda/printer.h"
#include "expression/reducers.h"
#include "ops/fuse/cuda/tuning.h"
#include "ops/map/cuda/plan.h"

namespace baracuda::cuda {
namespace {

using namespace fused_tuning;

constexpr const char* kLabel = "fused";
constexpr Kernel kStages{"ops/fuse/cuda/stages.cuh", "stages", "StagesConfig"};
constexpr Kernel kAcross{"ops/fuse/cuda/across.cuh", "across", "StagesConfig"};
constexpr Kernel kMergePieces{"ops/fuse/cuda/pieces.cuh", "merge_pieces", "TeamConfig"};

constexpr i64 kMostThreads = 1024, kMostCluster = 8, kStaticSharedBytes = 48 << 10;
constexpr i64 kSharedBytesWithClusters = 200 << 10;  // only Hopper and later give a block so much
constexpr i64 kStridedBlockThreads = 256;
constexpr i64 kRoundOperations = 2048;  // more would only cost compile time
constexpr i64 kLongestChain = 512;      // of rounds or rows; longer sums would lose digits
constexpr i64 kManyPieces = 2048;       // of one sample's rows
constexpr i64 kRowsForEachSum = 16;     // of a block, which keeps the scratch small
constexpr i64 kMultiprocessors = 132;
constexpr i64 kMergingThreads = 1 << 16;

class Plan {
 public:
  Plan(const FuseCall& call, i64 shared_limit)
      : call_(call),
        kept_(call.all_axes() & ~call.reduced),
        last_(AxisSet{1} << (call.extents.size() - 1)),
        is_columns_(kept_ & last_),
        count_(call.size(call.reduced)),
        outputs_(call.size(call.across ? ~call.across : kept_)) {
    count_nodes();
    if (is_columns_) {
      plan_columns();
    } else if (has_later_stage_ || call.across) {
      plan_resident_rows(shared_limit >= kSharedBytesWithClusters && !call.across);
    } else {
      plan_streamed_rows();
    }
    if (call.across) plan_across();
    if (has_later_stage_ && !call.across) pieces_ = 1;
  }

  i64 scratch_words() const { return pieces_ > 1 || call_.across ? pieces_ * merged_words() : 0; }

  std::vector<KernelLaunch> launches() {
    const i64 room = call_.scratch.elements / outputs_ / merged_words();
    require(room > 0 || !call_.across, "sums across rows need scratch");
    pieces_ = greatest<i64>(least(pieces_, room), 1);
    if (pieces_ == 1 && !call_.across) return {main_launch()};
    return {main_launch(), merging_launch()};
  }

 private:
  i64 merged_words() const { return call_.across ? across_words_ : total_words_; }
  i64 vectors() const { return is_columns_ ? count_ : count_ / lanes_; }

  // The last axes that are all kept, or all reduced.
  AxisSet last_run() const {
    AxisSet run = last_;
    while ((is_columns_ ? kept_ : call_.reduced) & ~run & run >> 1) run |= run >> 1;
    return run;
  }

  // The kept axes after the first reduced one. Those before it are a batch.
  i64 outputs_of_sample() const {
    const AxisSet summed = call_.across ? call_.across : call_.reduced;
    return call_.size(~summed & ~((summed & -summed) - 1));
  }

  void count_nodes() {
    for (const Node& node : call_.nodes) {
      const bool is_moving = node.axes & call_.reduced;
      const i64 words = greatest(byte_width(node.type) / 4, 1);
      operations_ += is_moving;
      written_ += (node.op == Op::kStore && is_moving &&
                   call_.nodes[node.arguments[0]].op != Op::kSumAcross) ||
                  node.op == Op::kSumAcross;
      has_later_stage_ |= node.stage > 1 || (node.stage > 0 && is_moving);
      if (is_reduction(node.op)) total_words_ += total_words(node.op, is_float(node.type)) * words;
      has_heavy_total_ |= is_reduction(node.op) && total_words(node.op, is_float(node.type)) > 2;
      if (node.op == Op::kSumAcross) across_words_ += words;
      if (node.op != Op::kLoad) continue;
      if (is_moving && node.axes & last_)
        loaded_bytes_ += byte_width(call_.buffers[call_.view_of(node).buffer].type);
      if (!is_moving) held_words_ += words;
    }
  }

  i64 most_unroll(i64 elements) const {
    return greatest<i64>(least(elements, bit_floor(kRoundOperations / (operations_ + 1))) / lanes_,
                         1);
  }

  void choose_row_lanes() {
    lanes_ = std::gcd(call_.size(last_run()), widest_vector(call_, last_));
  }

  void plan_resident_rows(bool has_clusters) {
    choose_row_lanes();
    const bool is_short = count_ <= kHeavyElements / 2 * kHeavyMembers;
    i64 most = most_unroll(written_ <= 1 ? kLightElements : kHeavyElements / (1 + is_short));
    i64 members = greatest(bit_ceil(ceil_div(vectors(), most)),
                           least<i64>(kFewestMembers, bit_floor(vectors())));
    if (has_clusters && members > kMostMembersBeforeCluster) {
      cluster_ = least(kMostCluster, members / kClusterMembers);
      // A cluster's barriers are slow, and more bytes in flight make up for them.
      if (loaded_bytes_ <= 2 && members <= kMostCluster * 512) members /= 2;
    }
    team_ = least(members / cluster_, kMostThreads);
    unroll_ = ceil_div(vectors(), team_ * cluster_);
    if (unroll_ > 2 * most && !call_.across)
      unroll_ = most_unroll(kHeavyElements);  // it is read again
    threads_ = team_ > kWarp ? team_ : call_.across ? kAcrossBlockThreads : kRowBlockThreads;
  }

  void plan_streamed_rows() {
    choose_row_lanes();
    const i64 most = least<i64>(most_unroll(kStreamedElements), 16);
    team_ = std::clamp<i64>(bit_floor(vectors() / (most * kStreamedRounds)),
                            least<i64>(kFewestMembers, bit_floor(vectors())), kStreamedMembers);
    unroll_ = least(most, ceil_div(vectors(), team_));
    threads_ = greatest<i64>(team_, kRowBlockThreads);
    if (vectors() <= kWholeVectors) return;
    pieces_ =
        least(ceil_div<i64>(vectors(), kPieceVectors), ceil_div(kManyPieces, outputs_of_sample()));
    pieces_ = greatest(pieces_, ceil_div(vectors(), team_ * unroll_ * kLongestChain));
  }

  void plan_columns() {
    const i64 width = call_.size(last_run());
    const i64 widest = widest_vector(call_, last_ | (call_.reduced & -call_.reduced));
    const i64 tasks = least(kWarp, bit_ceil(width / std::gcd<i64>(width, 8)));
    threads_ = kStridedBlockThreads;
    team_ = count_ <= 8 ? 1 : threads_ / tasks;
    lanes_ = std::gcd(width, has_heavy_total_ ? least<i64>(widest, kHeavyLanes) : widest);
    const auto is_too_large = [&] {
      return lanes_ * total_words_ * 4 * (threads_ + tasks) > kStaticSharedBytes;
    };
    while (lanes_ > 1 && (is_too_large() ||
                          (lanes_ > 2 && lanes_ * (total_words_ + held_words_) > kColumnWords))) {
      lanes_ /= 2;
    }
    if (is_too_large()) team_ = 1;
    unroll_ = least<i64>(
        most_unroll(64),
        std::clamp<i64>(bit_floor(kColumnBytes * 3 / 2 / greatest<i64>(lanes_ * loaded_bytes_, 1)),
                        2, knob("COL_UNROLL", 8)));
    if (team_ == 1) unroll_ = least(unroll_, bit_ceil(count_));
    const i64 tiles = ceil_div(outputs_of_sample() / lanes_, threads_ / team_);
    pieces_ =
        least(ceil_div<i64>(count_, team_ * kPieceLines), greatest<i64>(kColumnBlocks / tiles, 1));
    pieces_ = greatest(pieces_, ceil_div(count_, team_ * unroll_ * kLongestChain));
  }

  // Blocks that sum across rows run for long, so all must fit on the GPU at once.
  i64 resident_blocks() const {
    const i64 words =
        unroll_ * lanes_ * (across_words_ + ceil_div<i64>(loaded_bytes_, 2) + operations_ / 16);
    const i64 threads = words <= knob("FEW_WORDS", 56) ? 1024
                        : words <= 80                  ? 768
                        : words <= 144                 ? 512
                                                       : 256;
    return greatest<i64>(threads / threads_, 1);
  }

  void plan_across() {
    const i64 rows = call_.size(call_.across), teams = threads_ / team_;
    pieces_ = least<i64>(ceil_div(rows, greatest(teams, kRowsForEachSum * across_words_)),
                         kMultiprocessors * resident_blocks());
    pieces_ = greatest(pieces_, ceil_div(rows, teams * kLongestChain));
  }

  ExpressionArguments arguments(i64 outer) const {
    return arguments_of(call_, outer, count_, pieces_);
  }

  static KernelSource& with_team(KernelSource& source, i64 lanes, bool is_columns, i64 team,
                                 i64 cluster, bool has_later_stage) {
    return source.constant("kLanes", lanes)
        .constant("kIsColumns", is_columns)
        .constant("kTeam", team)
        .cluster(cluster)
        .constant("kHasLaterStage", has_later_stage);
  }

  KernelLaunch main_launch() const {
    const bool has_pieces = pieces_ > 1 && !call_.across;
    // The first extent is the batch size, unless there is only one row, which is resident.
    const bool is_static = !(call_.reduced & 1) || (has_later_stage_ && !kept_);
    const i64 round = team_ * cluster_ * unroll_ * lanes_;
    KernelSource source =
        program_source(call_, {kept_, call_.reduced, lanes_},
                       has_pieces ? Phase::kBeforeMerging : Phase::kAll, round * pieces_);
    with_team(source, lanes_, is_columns_, team_, cluster_, has_later_stage_)
        .constant("kUnroll", unroll_)
        .constant("kVectors", is_static ? vectors() : 0)
        .constant("kHasPieces", has_pieces);
    const i64 rows = call_.size(kept_);
    if (call_.across) {
      source.resident_blocks(resident_blocks());
      return source.launch(kAcross, kLabel, outputs_ / count_ * pieces_, threads_, arguments(rows));
    }
    const i64 blocks = ceil_div(is_columns_ ? rows / lanes_ : rows, threads_ / team_);
    return source.launch(kStages, kLabel, blocks * pieces_ * cluster_, threads_, arguments(rows));
  }

  // A team of more members than pieces gives the same bits as a smaller one.
  KernelLaunch merging_launch() const {
    const AxisSet summed = call_.across ? call_.across : call_.reduced;
    i64 threads = kStridedBlockThreads;
    while (threads * merged_words() * 4 > kStaticSharedBytes) threads /= 2;
    i64 team = bit_floor(kMergingThreads / outputs_of_sample());
    if (!(summed & 1) && !call_.across) team = least(team, bit_ceil(pieces_));
    team = std::clamp(team, threads / kWarp, threads);
    KernelSource source =
        program_source(call_, {call_.all_axes() & ~summed, summed, 1},
                       call_.across ? Phase::kAfterSumsAcross : Phase::kAfterMerging, 0);
    KernelLaunch launch = with_team(source, 1, true, team, 1, false)
                              .launch(kMergePieces, kLabel, ceil_div(outputs_, threads / team),
                                      threads, arguments(outputs_));
    launch.grid.starts_early = true;
    return launch;
  }

  const FuseCall& call_;
  const AxisSet kept_, last_;
  const bool is_columns_;
  const i64 count_, outputs_;  // the elements of a row, and the totals that are merged

  // Of the expression.
  i64 operations_ = 0, written_ = 0;  // moving nodes, and those that are stored or summed across
  i64 loaded_bytes_ = 0, held_words_ = 0;  // for each lane
  i64 total_words_ = 0, across_words_ = 0;
  bool has_later_stage_ = false, has_heavy_total_ = false;

  i64 lanes_ = 1, team_ = 1, cluster_ = 1, unroll_ = 1, threads_ = 0, pieces_ = 1;
};

}  // namespace

std::vector<KernelLaunch> FuseBackend::plan(const FuseCall& call, i64 shared_limit) {
  if (call.reduced == 0) return {plan_map(call, kLabel)};
  return Plan(call, shared_limit).launches();
}

PlanKey FuseBackend::key_of(const FuseCall& call) {
  PlanKey key = cuda::key_of(call);
  key.add(call.scratch.elements, knob("ID", 0));
  return key;
}

void FuseBackend::set_buffers(const FuseCall& call, ExpressionArguments& arguments) {
  cuda::set_buffers(call, arguments);
  arguments.partials = static_cast<u32*>(call.scratch.data);
}

std::vector<int64_t> FuseBackend::scratch(const FuseCall& call) {
  const i64 words = call.reduced ? Plan(call, 0).scratch_words() * knob("SCRATCH", 1) : 0;
  return words > 0 ? Shape{words} : Shape{};
}

}  // namespace baracuda::cuda
