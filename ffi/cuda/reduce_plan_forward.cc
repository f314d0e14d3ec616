// Everything that orders a sum (vectors, bunches, teams and pieces) follows from one sample's
// shape. The batch sets only the number of blocks, and alignment only the width of loads and
// stores.
#include <algorithm>

#include "cuda/reduce_plan.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kMostBunchElements = 64;  // a bunch of more mantissas could overflow their product

i64 power_of_two_from(i64 n) {
  i64 power = 1;
  while (power < n) power *= 2;
  return power;
}

i64 power_of_two_to(i64 n) { return power_of_two_from(n + 1) / 2; }

i64 total_bytes(const ReduceCall& call) {
  return reducer_facts(call).total_words * byte_width(call.accumulator);
}

// Whether absorbing and merging take about one instruction for each element or word.
bool is_plain(const ReduceCall& call) {
  return reducer_facts(call).total_words == 1 || call.op == ReduceOp::kMean;
}

// Whether instructions, rather than memory, may set the pace.
bool is_heavy(const ReduceCall& call) {
  return byte_width(call.input_type) <= 2 && !is_plain(call) && call.op != ReduceOp::kNorm2;
}

i64 most_pieces(const ReduceCall& call) {
  return greatest<i64>(call.scratch_bytes / call.axes.outputs() / total_bytes(call), 1);
}

// How a thread loads rows of `length` elements.
struct Vectors {
  i64 length, elements, count;

  Vectors(i64 length, i64 widest, bool evens_out)
      : length(length),
        elements(evens_out ? even_part(length, widest) : widest),
        count(ceil_div(length, elements)) {}
};

// What both kernels know of where totals go.
KernelSource delivery_source(const ReduceCall& call, i64 pieces) {
  return reduce_source(call)
      .constant("bool kHasStats", call.has_stats)
      .constant("i64 kPieces", pieces)
      .constant("int kTotalAligned", std::gcd(total_bytes(call), aligned_bytes(call.scratch)));
}

KernelSource forward_source(const ReduceCall& call, const Vectors& vectors, i64 bunch, i64 pieces) {
  const i64 step = std::gcd(vectors.length, vectors.elements) * byte_width(call.input_type);
  return delivery_source(call, pieces)
      .constant("bool kTestsNonzero", call.tests_nonzero)
      .constant("int kVector", vectors.elements)
      .constant("int kAligned", std::gcd(step, aligned_bytes(call.x)))
      .constant("bool kOverhangs", vectors.length % vectors.elements > 0)
      .constant("int kBunch", bunch);
}

struct FirstLaunch {
  KernelLaunch launch;
  i64 pieces;
};

// How the `count` vectors of one output are shared.
struct RowDivision {
  i64 team, piece_vectors;
  bool takes_large_bunches;
};

i64 member_vectors(const ReduceCall& call) {
  namespace tuned = tuning::rows;
  if (is_heavy(call)) return tuned::kHeavyMemberVectors;
  return is_plain(call) ? tuned::kPlainMemberVectors : tuned::kMemberVectors;
}

RowDivision whole_row(const ReduceCall& call, i64 count) {
  namespace tuned = tuning::rows;
  const i64 fewest =
      least(power_of_two_from(ceil_div(count, tuned::kBunch)), tuned::kCoalescingMembers);
  const i64 team =
      std::clamp(power_of_two_from(count / member_vectors(call)), fewest, tuned::kMostMembers);
  return {team, count, is_heavy(call)};
}

RowDivision row_in_pieces(const ReduceCall& call, i64 count) {
  namespace tuned = tuning::rows;
  const i64 each = least(member_vectors(call), tuned::kPieceMemberVectors);
  // One warp spares a heavy op the instructions of merging between warps.
  const i64 fewest = is_heavy(call) ? kWarp : tuned::kBlockThreads;
  const i64 team =
      std::clamp(power_of_two_to(count / (each * tuned::kFewPieces)), fewest, tuned::kMostMembers);
  const i64 wanted =
      std::clamp(ceil_div(count, tuned::kManyPieces), team * each, tuned::kPieceVectors);
  const i64 piece_vectors = greatest(wanted, ceil_div(count, most_pieces(call)));
  return {team, piece_vectors, piece_vectors >= 2 * team * tuned::kLargeBunch};
}

FirstLaunch plan_rows(const ReduceCall& call) {
  namespace tuned = tuning::rows;
  const i64 width = byte_width(call.input_type);
  const Vectors vectors(call.axes.inner, kVectorBytes / width, true);
  const i64 count = call.axes.lines() * vectors.count;
  const i64 most_whole =
      call.axes.outputs() < tuned::kFewPieces ? tuned::kWholeVectors : tuned::kBusyWholeVectors;
  const auto [team, piece_vectors, takes_large_bunches] =
      count > most_whole && most_pieces(call) > 1 ? row_in_pieces(call, count)
                                                  : whole_row(call, count);

  const bool is_aligned = vectors.length * width % kVectorBytes == 0;
  const i64 most_bunch =
      least(takes_large_bunches && is_aligned ? tuned::kLargeBunch : tuned::kBunch,
            kMostBunchElements / vectors.elements);
  const i64 bunch = even_part(ceil_div(count, team), most_bunch);
  const i64 piece_rounds = ceil_div(piece_vectors, team * bunch);
  const i64 pieces = ceil_div(count, piece_rounds * team * bunch);
  const i64 tasks =
      count > team * bunch || team > kWarp
          ? 1
          : least(ceil_div(tuned::kThreadBytes, bunch * vectors.elements * width), tuned::kBunch);
  const i64 threads = greatest(team, tuned::kBlockThreads);
  const i64 blocks = ceil_div(call.output_elements() * pieces, threads / team * tasks);
  return {
      forward_source(call, vectors, bunch, pieces)
          .constant("int kTeam", team)
          .constant("int kTasks", tasks)
          .launch("reduce_rows", "reduce_rows", label_of(call), blocks, threads, ReduceArguments{}),
      pieces};
}

// A team of threads over a tile of columns.
struct ColumnTeam {
  i64 across, down, bunch, tile_outputs;
  i64 tiles;  // in a sample
  i64 rounds;

  ColumnTeam(const ReduceCall& call, const Vectors& vectors, i64 most_across) {
    namespace tuned = tuning::columns;
    const i64 run = call.axes.inner, kept = call.axes.pair[0].kept, lines = call.axes.lines();
    const i64 deepest = power_of_two_to(greatest<i64>(lines / tuned::kThreadLines, 1));
    const i64 unit = run / std::gcd(run, vectors.elements);  // vectors that hold whole runs
    const i64 most_units = greatest(most_across, tuned::kBlockThreads / deepest) / unit;
    across = unit * even_part(ceil_div(vectors.count, unit), greatest<i64>(most_units, 1));
    across = least(across, vectors.count);
    down = least(deepest, tuned::kBlockThreads / across);
    bunch = even_part(ceil_div(lines, down), tuned::kBunch);
    tile_outputs = least(across * vectors.elements / run, kept);
    tiles = call.axes.outputs() / kept * ceil_div(kept, tile_outputs);
    rounds = ceil_div(lines, down * bunch);
  }

  i64 piece_rounds(const ReduceCall& call) const {
    namespace tuned = tuning::columns;
    if (rounds * bunch <= tuned::kWholeLines) return rounds;
    const i64 wanted =
        std::clamp(ceil_div(rounds * tiles, tuned::kBusyTasks),
                   ceil_div(tuned::kFewestPieceLines, bunch), tuned::kMostPieceLines / bunch);
    return even_part(rounds, greatest(wanted, ceil_div(rounds, most_pieces(call))));
  }
};

FirstLaunch plan_columns(const ReduceCall& call) {
  namespace tuned = tuning::columns;
  const i64 run = call.axes.inner;
  i64 widest = least(kVectorBytes / byte_width(call.input_type),
                     power_of_two_to(tuned::kTotalsBytes / total_bytes(call)));
  if (is_heavy(call) && call.axes.lines() >= tuned::kBunch)
    widest = least(widest, tuned::kHeavyVector);
  const Vectors vectors(call.axes.pair[0].kept * run, widest, run == 1);

  // Narrower tiles make more tasks.
  ColumnTeam team(call, vectors, tuned::kWideAcross);
  const auto pieces = [&] { return ceil_div(team.rounds, team.piece_rounds(call)); };
  for (i64 across = tuned::kWideAcross / 2;
       across * vectors.elements * byte_width(call.input_type) >= tuned::kNarrowBytes &&
       2 * team.tiles * pieces() <= tuned::kBusyTasks;
       across /= 2) {
    team = ColumnTeam(call, vectors, across);
  }

  const i64 teams = tuned::kBlockThreads / (team.across * team.down);
  const i64 threads = whole_warps(teams * team.across * team.down);
  const i64 parts = team.down * run;
  i64 mergers = power_of_two_to(
      std::clamp<i64>(threads / (teams * team.tile_outputs), 1, least(parts, kWarp)));
  // A thread that has whole totals can write them as one vector.
  const i64 aligned = least(aligned_bytes(call.y[0]), aligned_bytes(call.y[1]));
  if (parts * pieces() == 1 && !call.has_stats && aligned == kVectorBytes &&
      is_power_of_two(vectors.elements) && vectors.length % vectors.elements == 0) {
    mergers = 0;
  }
  const i64 blocks = ceil_div(call.batch * team.tiles * pieces(), teams);
  return {forward_source(call, vectors, team.bunch, pieces())
              .constant("int kAcross", team.across)
              .constant("int kDown", team.down)
              .constant("int kTeams", teams)
              .constant("int kMergers", mergers)
              .constant("i64 kPieceRounds", team.piece_rounds(call))
              .launch("reduce_columns", "reduce_columns", label_of(call), blocks, threads,
                      ReduceArguments{}),
          pieces()};
}

KernelLaunch plan_merging(const ReduceCall& call, i64 pieces) {
  namespace tuned = tuning::pieces;
  const i64 team = least(power_of_two_from(ceil_div(pieces, tuned::kBunch)), tuned::kMostMembers);
  const i64 threads = greatest(team, tuned::kBlockThreads);
  return delivery_source(call, pieces)
      .constant("int kTeam", team)
      .constant("int kBunch", even_part(ceil_div(pieces, team), tuned::kBunch))
      .launch("reduction", "reduce_pieces", label_of(call),
              ceil_div(call.output_elements(), threads / team), threads, ReduceArguments{});
}

}  // namespace

std::vector<KernelLaunch> plan_reduce_forward(const ReduceCall& call) {
  const auto [first, pieces] = takes_columns(call) ? plan_columns(call) : plan_rows(call);
  if (pieces == 1) return {first};
  KernelLaunch merging = plan_merging(call, pieces);
  merging.grid.starts_early = true;
  return {first, merging};
}

}  // namespace baracuda::cuda
