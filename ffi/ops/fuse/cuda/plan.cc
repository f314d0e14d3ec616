// The order of a sum follows from the team, the unroll and the pieces. Those depend only on the
// axes from the first reduced one on, so a row has the same bits in any batch.
#include "ops/fuse/cuda/plan.h"

#include <algorithm>

#include "cuda/plan.h"
#include "expression/cuda/lanes.h"
#include "expression/reducers.h"
#include "ops/fuse/cuda/tuning.h"

namespace baracuda::cuda {
namespace {

using namespace fused_tuning;

constexpr i64 kMostThreads = 1024, kMostCluster = 8, kStaticSharedBytes = 48 << 10;

// What an expression asks of a thread. Nothing here may tell an input from a broadcast operand,
// because in a batch of one they look alike.
struct Demands {
  i64 operations = 0, written = 0;  // moving nodes, and those stored or summed across rows
  i64 loaded_bytes = 0, written_bytes = 0, held_words = 0;  // for each lane
  i64 loads = 0, widest_load = 0;  // the moving loads, and the bytes of their widest element
  i64 total_words = 0, across_words = 0;
  int stages = 0;
  bool has_later_stage = false, has_moments = false, has_heavy_total = false, sums_doubles = false;

  Demands(const Expression& expression, AxisSet last) {
    for (const Node& node : expression.nodes) {
      const bool is_moving = node.axes & expression.reduced;
      const i64 words = greatest(byte_width(node.type) / 4, 1);
      operations += is_moving;
      stages = greatest(stages, node.stage);
      has_later_stage |= node.stage > 1 || (node.stage > 0 && is_moving);
      if (node.op == Op::kStore) {
        written += is_moving;  // a sum across rows counts by its store
        written_bytes +=
            is_moving * byte_width(expression.buffers[expression.view_of(node).buffer].type);
      } else if (node.op == Op::kSumAcross) {
        across_words += words;
        sums_doubles |= words > 1;
      } else if (is_reduction(node.op)) {
        total_words += words * baracuda::total_words(node.op, is_float(node.type));
        has_heavy_total |= baracuda::total_words(node.op, is_float(node.type)) > 2;
        has_moments |= baracuda::has_moments(node.op);
      } else if (node.op == Op::kLoad && !is_moving) {
        held_words += words;
      } else if (node.op == Op::kLoad && node.axes & last) {
        const i64 bytes = byte_width(expression.buffers[expression.view_of(node).buffer].type);
        loaded_bytes += bytes;
        widest_load = greatest(widest_load, bytes);
        ++loads;
      }
    }
  }
};

class Planner : TeamPlan {
 public:
  Planner(const Expression& expression, bool has_clusters)
      : expression_(expression),
        last_(AxisSet{1} << (expression.extents.size() - 1)),
        demands_(expression, last_),
        count_(expression.size(expression.reduced)) {
    is_columns = !(expression.reduced & last_);
    has_later_stage = demands_.has_later_stage;
    summed = expression.across ? expression.across : expression.reduced;
    words = expression.across ? demands_.across_words : demands_.total_words;
    if (is_columns) {
      plan_columns();
    } else if (has_later_stage || expression.across) {
      plan_resident_rows(has_clusters && !expression.across);
    } else {
      plan_streamed_rows();
    }
    if (has_later_stage) pieces = 1;
    if (expression.across) plan_across();
    plan_merging();
  }

  TeamPlan plan() const { return *this; }

 private:
  // The elements of the last axes that are all kept, or all reduced.
  i64 last_run() const {
    const AxisSet alike = is_columns ? ~expression_.reduced : expression_.reduced;
    AxisSet run = last_;
    while (alike & ~run & run >> 1) run |= run >> 1;
    return expression_.size(run);
  }

  // The kept axes before the first summed one are a batch.
  i64 outputs_of_sample() const { return expression_.size(~summed & ~((summed & -summed) - 1)); }

  i64 most_unroll(i64 elements) const {
    const i64 affordable = bit_floor(kRoundOperations / (demands_.operations + 1));
    return greatest<i64>(least(elements, affordable) / lanes, 1);
  }

  // Returns the fewest members that load whole sectors of memory.
  i64 choose_row_lanes() {
    const i64 widest = widest_vector(expression_, last_);
    // Shared memory holds a vector of sums across rows for each thread.
    lanes = std::gcd(last_run(), demands_.sums_doubles ? least<i64>(widest, 2) : widest);
    vectors = count_ / lanes;
    has_narrow_vectors = 4 * lanes <= widest;
    // A member with one small vector would spend its time on merging.
    const i64 most = bit_floor(lanes < widest ? vectors / 2 : vectors);
    return least(rows::kCoalescedBytes / kVectorBytes * widest / lanes, most);
  }

  // Blocks with less to do would end sooner than the GPU can start others.
  i64 row_threads() const {
    if (team > kWarp) return rows::kBlockThreads;
    return std::clamp(bit_ceil(ceil_div(rows::kBlockElements * team, count_)), rows::kBlockThreads,
                      rows::kMostBlockThreads);
  }

  void plan_resident_rows(bool has_clusters) {
    const i64 fewest = choose_row_lanes();
    const i64 heavy = rows::kHeavyElements / (count_ <= rows::kShortRow ? 2 : 1);
    i64 most = most_unroll(demands_.written > 1 ? heavy : rows::kElements);
    if (expression_.across && count_ <= rows::kShortRow) {
      const i64 each = has_narrow_vectors ? across::kNarrowVectors : across::kVectors;
      most = most_unroll(least(across::kElements, each * lanes));
    }
    // A large team waits long at its barriers, and more bytes in flight make up for that.
    if (demands_.loaded_bytes <= 2 && vectors > most * rows::kClusterMembers && lanes > 1)
      most *= 2;
    const i64 members = greatest(bit_ceil(ceil_div(vectors, most)), fewest);
    // A cluster pays sooner where a thread needs many registers, and the team meets only once.
    const bool pays_sooner = demands_.stages == 1 && !demands_.has_moments && demands_.written <= 1;
    if (has_clusters && vectors > most * (pays_sooner ? rows::kEarlyCluster : rows::kLargestTeam)) {
      cluster = least(kMostCluster, members / rows::kClusterMembers);
    }
    team = least(members / cluster, kMostThreads);
    unroll = ceil_div(vectors, team * cluster);
    if (unroll > 2 * rows::kElements / lanes && !expression_.across) {
      unroll = most_unroll(rows::kHeavyElements);  // the row is read again in each stage
    } else if (team > kWarp) {
      drop_idle_warps(most);
    }
    const i64 wanted = expression_.across ? across::kBlockThreads : row_threads();
    threads = team > kWarp && demands_.has_moments ? team : greatest<i64>(wanted / team, 1) * team;
  }

  // A slightly longer unroll may fit the row better.
  void drop_idle_warps(i64 most) {
    const i64 first = unroll, last = greatest(unroll, most + most / 4);
    for (i64 each = first; each <= last; ++each) {
      const i64 members = whole_warps(ceil_div(vectors, each * cluster));
      if (members * each < team * unroll) team = members, unroll = each;
    }
  }

  void plan_streamed_rows() {
    const i64 fewest = choose_row_lanes();
    const i64 most = least(most_unroll(rows::kElements), rows::kStreamedUnroll);
    team = std::clamp(bit_floor(vectors / (most * rows::kStreamedRounds)), fewest,
                      rows::kStreamedMembers);
    unroll = least(most, ceil_div(vectors, team));
    threads = greatest(team, row_threads());
    if (vectors <= rows::kWholeVectors) return;
    pieces = least(ceil_div(vectors, rows::kPieceVectors),
                   ceil_div(rows::kManyPieces, outputs_of_sample()));
    pieces = greatest(pieces, ceil_div(vectors, team * unroll * kLongestChain));
  }

  void plan_columns() {
    const i64 width = last_run(), tasks = least(kWarp, bit_ceil(width / std::gcd<i64>(width, 8)));
    const i64 widest = widest_vector(expression_, last_ | (summed & -summed));
    vectors = count_;
    threads = columns::kBlockThreads;
    lanes =
        std::gcd(width, demands_.has_heavy_total ? least(widest, columns::kHeavyLanes) : widest);
    const auto holds_too_much = [&] {
      const bool needs_whole_vectors =
          demands_.loads >= columns::kManyLoads && lanes * demands_.widest_load <= kVectorBytes;
      return lanes * (words + demands_.held_words) >
             columns::kHeldWords * (1 + needs_whole_vectors);
    };
    while (lanes > 2 && holds_too_much()) lanes /= 2;
    const auto can_merge = [&] {
      return lanes * words * 4 * (threads + tasks) <= kStaticSharedBytes;
    };
    while (lanes > 1 && !can_merge()) lanes /= 2;
    team = count_ > columns::kLinesOfOneThread && can_merge() ? threads / tasks : 1;
    unroll =
        bit_floor(least(columns::kLoadedBytes / greatest<i64>(lanes * demands_.loaded_bytes, 1),
                        columns::kWrittenBytes / greatest<i64>(lanes * demands_.written_bytes, 1)));
    unroll =
        least(std::clamp<i64>(unroll, 2, columns::kUnroll), most_unroll(columns::kUnroll * lanes));
    if (team == 1) unroll = least(unroll, bit_ceil(count_));
    plan_column_pieces();
  }

  void plan_column_pieces() {
    const bool is_plain = !demands_.has_heavy_total && demands_.held_words == 0;
    const bool is_large = count_ * outputs_of_sample() >= columns::kLargeSample;
    const i64 lines = is_large ? columns::kLargeSampleLines : columns::kPieceLines * (is_plain + 1);
    const i64 tiles = ceil_div(outputs_of_sample() / lanes, threads / team);
    const i64 wanted =
        greatest(columns::kFewestBlocks, count_ * outputs_of_sample() / columns::kBlockElements);
    const i64 fewest = least(ceil_div(wanted, tiles), count_ / (team * columns::kFewestLines));
    const i64 blocks = demands_.has_heavy_total           ? columns::kBlocksOfMoments
                       : words + demands_.held_words <= 2 ? columns::kLightBlocks
                                                          : columns::kHeavyBlocks;
    pieces = greatest(ceil_div(count_, team * lines), fewest);
    pieces = least(pieces, greatest<i64>(blocks / tiles, 1));
    pieces = greatest(pieces, ceil_div(count_, team * unroll * kLongestChain));
  }

  // These blocks run for the whole launch, so there are as many as the GPU holds at once.
  void plan_across() {
    const i64 others = ceil_div<i64>(demands_.loaded_bytes, 4) + demands_.operations / 16;
    const i64 each = words + greatest(others, across::kEachElement);
    const auto* occupancy = across::kOccupancy;
    while (occupancy->registers < across::kRegisters + unroll * lanes * each) ++occupancy;
    const i64 even = std::gcd(occupancy->threads, across::kBlockThreads);
    threads = least(threads, greatest<i64>(even / team, 1) * team);
    resident_blocks = greatest<i64>((occupancy->threads + threads / 3) / threads, 1);
    const i64 rows = expression_.size(summed), teams = threads / team;
    pieces = least(ceil_div(rows, greatest(teams, across::kRowsForEachSum * words)),
                   across::kMultiprocessors * resident_blocks);
    pieces =
        greatest(pieces, least(rows * count_ / across::kPieceElements, across::kMultiprocessors));
    pieces = greatest(pieces, ceil_div(rows, teams * kLongestChain));
  }

  // A team of more members than pieces gives the same bits as a smaller one. So it may shrink,
  // unless the pieces follow from the batch size.
  void plan_merging() {
    merging_threads = merging::kBlockThreads;
    while (merging_threads * words * 4 > kStaticSharedBytes) merging_threads /= 2;
    merging_team = bit_floor(merging::kThreads / outputs_of_sample());
    if (!(summed & 1)) merging_team = least(merging_team, bit_ceil(pieces));
    merging_team = std::clamp(merging_team, merging_threads / kWarp, merging_threads);
  }

  const Expression& expression_;
  const AxisSet last_;
  const Demands demands_;
  const i64 count_;  // the elements of a row
};

}  // namespace

TeamPlan plan_teams(const Expression& expression, bool has_clusters) {
  return Planner(expression, has_clusters).plan();
}

}  // namespace baracuda::cuda
