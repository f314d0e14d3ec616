// Everything that orders a sum (vectors, unrolling, teams and pieces) follows from one sample's
// shape. The batch sets only the number of blocks, and alignment only the width of loads and
// stores.
#include <algorithm>

#include "ops/reduce/cuda/source.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kMostInputs = 64;  // the product of more mantissas could overflow

constexpr Kernel kRows{"ops/reduce/cuda/rows.cuh", "reduce_rows", "RowsConfig"};
constexpr Kernel kColumns{"ops/reduce/cuda/columns.cuh", "reduce_columns", "ColumnsConfig"};
constexpr Kernel kPieces{"ops/reduce/cuda/pieces.cuh", "reduce_pieces", "PiecesConfig"};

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

// Telling which elements count takes many registers, above all on the rare paths.
bool skips_in_spread(const ReduceCall& call) {
  return call.is_spread() && (call.skips_nan || call.has_mask);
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
      .constant("kHasStats", call.has_stats)
      .constant("kPieces", pieces)
      .constant("kTotalAligned", std::gcd(total_bytes(call), aligned_bytes(call.scratch)));
}

KernelSource forward_source(const ReduceCall& call, const Vectors& vectors, i64 unroll,
                            i64 pieces) {
  const i64 stride = std::gcd(vectors.length, vectors.elements);
  const i64 aligned = least(aligned_bytes(call.x), aligned_bytes(call.t));
  return delivery_source(call, pieces)
      .type("Primal", call.is_tangent() ? reducer_facts(call.primal()).name : "void")
      .real("kPrimalDivisor", call.primal().counts().divisor)
      .constant("kTestsNonzero", call.tests_nonzero)
      .constant("kVector", vectors.elements)
      .constant("kAligned", std::gcd(stride * byte_width(call.input_type), aligned))
      .constant("kHasMask", call.has_mask)
      .constant("kMaskAligned", std::gcd(stride, aligned_bytes(call.mask)))
      .constant("kOverhangs", vectors.length % vectors.elements > 0)
      .constant("kUnroll", unroll);
}

struct FirstLaunch {
  KernelLaunch launch;
  i64 pieces;
};

// How the `count` vectors of one output are shared.
struct RowDivision {
  i64 team, piece_vectors;
  bool unrolls_further;
};

i64 member_vectors(const ReduceCall& call) {
  namespace tuned = tuning::rows;
  if (is_heavy(call)) return tuned::kHeavyMemberVectors;
  return is_plain(call) ? tuned::kPlainMemberVectors : tuned::kMemberVectors;
}

RowDivision whole_row(const ReduceCall& call, i64 count) {
  namespace tuned = tuning::rows;
  const i64 fewest = least(bit_ceil(ceil_div(count, tuned::kUnroll)), tuned::kCoalescingMembers);
  const i64 team = std::clamp(bit_ceil(count / member_vectors(call)), fewest, tuned::kMostMembers);
  return {team, count, is_heavy(call)};
}

RowDivision row_in_pieces(const ReduceCall& call, i64 count) {
  namespace tuned = tuning::rows;
  const i64 each = least(member_vectors(call), tuned::kPieceMemberVectors);
  // One warp spares a heavy op the instructions of merging between warps.
  const i64 fewest = is_heavy(call) ? kWarp : tuned::kBlockThreads;
  const i64 team =
      std::clamp(bit_floor(count / (each * tuned::kFewPieces)), fewest, tuned::kMostMembers);
  const i64 wanted =
      std::clamp(ceil_div(count, tuned::kManyPieces), team * each, tuned::kPieceVectors);
  const i64 piece_vectors = greatest(wanted, ceil_div(count, most_pieces(call)));
  return {team, piece_vectors, piece_vectors >= 2 * team * tuned::kLargeUnroll};
}

FirstLaunch plan_rows(const ReduceCall& call) {
  namespace tuned = tuning::rows;
  const i64 width = byte_width(call.input_type);
  const Vectors vectors(call.axes.inner, kVectorBytes / width, true);
  const i64 count = call.axes.lines() * vectors.count;
  const i64 most_whole =
      call.axes.outputs() < tuned::kFewPieces ? tuned::kWholeVectors : tuned::kBusyWholeVectors;
  const auto [team, piece_vectors, unrolls_further] = count > most_whole && most_pieces(call) > 1
                                                          ? row_in_pieces(call, count)
                                                          : whole_row(call, count);

  const bool is_aligned = vectors.length * width % kVectorBytes == 0;
  const i64 most_unroll =
      least(unrolls_further && is_aligned && !skips_in_spread(call) ? tuned::kLargeUnroll
                                                                    : tuned::kUnroll,
            kMostInputs / vectors.elements);
  const i64 unroll = even_part(ceil_div(count, team), most_unroll);
  const i64 piece_rounds = ceil_div(piece_vectors, team * unroll);
  const i64 pieces = ceil_div(count, piece_rounds * team * unroll);
  const i64 tasks =
      count > team * unroll || team > kWarp
          ? 1
          : least(ceil_div(tuned::kThreadBytes, unroll * vectors.elements * width), tuned::kUnroll);
  const i64 threads = greatest(team, tuned::kBlockThreads);
  const i64 blocks = ceil_div(call.output_elements() * pieces, threads / team * tasks);
  return {forward_source(call, vectors, unroll, pieces)
              .resident_blocks(
                  skips_in_spread(call) && width < 8 ? tuned::kSkippingThreads / threads : 0)
              .constant("kTeam", team)
              .constant("kTasks", tasks)
              .launch(kRows, label_of(call), blocks, threads, ReduceArguments{}),
          pieces};
}

// A team of threads over a tile of columns.
struct ColumnTeam {
  i64 across, down, unroll, tile_outputs;
  i64 tiles;  // in a sample
  i64 rounds;

  ColumnTeam(const ReduceCall& call, const Vectors& vectors, i64 most_across) {
    namespace tuned = tuning::columns;
    const i64 run = call.axes.inner, kept = call.axes.pair[0].kept, lines = call.axes.lines();
    const i64 deepest = bit_floor(greatest<i64>(lines / tuned::kThreadLines, 1));
    const i64 unit = run / std::gcd(run, vectors.elements);  // vectors that hold whole runs
    const i64 most_units = greatest(most_across, tuned::kBlockThreads / deepest) / unit;
    across = unit * even_part(ceil_div(vectors.count, unit), greatest<i64>(most_units, 1));
    across = least(across, vectors.count);
    down = least(deepest, tuned::kBlockThreads / across);
    unroll = even_part(ceil_div(lines, down),
                       call.is_tangent() ? tuned::kTangentUnroll : tuned::kUnroll);
    tile_outputs = least(across * vectors.elements / run, kept);
    tiles = call.axes.outputs() / kept * ceil_div(kept, tile_outputs);
    rounds = ceil_div(lines, down * unroll);
  }

  i64 piece_rounds(const ReduceCall& call) const {
    namespace tuned = tuning::columns;
    if (rounds * unroll <= tuned::kWholeLines) return rounds;
    const i64 wanted =
        std::clamp(ceil_div(rounds * tiles, tuned::kBusyTasks),
                   ceil_div(tuned::kFewestPieceLines, unroll), tuned::kMostPieceLines / unroll);
    return even_part(rounds, greatest(wanted, ceil_div(rounds, most_pieces(call))));
  }
};

FirstLaunch plan_columns(const ReduceCall& call) {
  namespace tuned = tuning::columns;
  const i64 run = call.axes.inner;
  i64 widest = least(kVectorBytes / byte_width(call.input_type),
                     bit_floor(tuned::kTotalsBytes / total_bytes(call)));
  if (is_heavy(call) && call.axes.lines() >= tuned::kUnroll)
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
  i64 mergers =
      bit_floor(std::clamp<i64>(threads / (teams * team.tile_outputs), 1, least(parts, kWarp)));
  // A thread that has whole totals can write them as one vector.
  const i64 aligned = least(aligned_bytes(call.y[0]), aligned_bytes(call.y[1]));
  if (parts * pieces() == 1 && !call.has_stats && aligned == kVectorBytes &&
      is_power_of_two(vectors.elements) && vectors.length % vectors.elements == 0) {
    mergers = 0;
  }
  const i64 blocks = ceil_div(call.batch * team.tiles * pieces(), teams);
  return {forward_source(call, vectors, team.unroll, pieces())
              .constant("kAcross", team.across)
              .constant("kDown", team.down)
              .constant("kTeams", teams)
              .constant("kMergers", mergers)
              .constant("kPieceRounds", team.piece_rounds(call))
              .launch(kColumns, label_of(call), blocks, threads, ReduceArguments{}),
          pieces()};
}

KernelLaunch plan_merging(const ReduceCall& call, i64 pieces) {
  namespace tuned = tuning::pieces;
  const i64 team = least(bit_ceil(ceil_div(pieces, tuned::kUnroll)), tuned::kMostMembers);
  const i64 threads = greatest(team, tuned::kBlockThreads);
  return delivery_source(call, pieces)
      .constant("kTeam", team)
      .constant("kUnroll", even_part(ceil_div(pieces, team), tuned::kUnroll))
      .launch(kPieces, label_of(call), ceil_div(call.output_elements(), threads / team), threads,
              ReduceArguments{});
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
