// Shapes the direct kernels' teams and strips from one sample's geometry. Alignment changes only
// the width of vectors, and so no result.
#include <algorithm>
#include <numeric>

#include "ops/pool/cuda/source.h"

namespace baracuda::cuda {
namespace {

using namespace tuning::direct;

constexpr Kernel kForward{"ops/pool/cuda/direct/forward.cuh", "pool_forward_direct",
                          "DirectForwardConfig"};
constexpr Kernel kMergePieces{kForward.header, "pool_merge_pieces", kForward.config};
constexpr Kernel kBackward{"ops/pool/cuda/direct/backward.cuh", "pool_backward_direct",
                           "DirectBackwardConfig"};

// Neighbouring channels that one thread takes. Each channel has fractional windows of its own.
i64 widest_vector(const PoolCall& call, i64 limit) {
  if (call.windows.samples_per_plane() > 0) return 1;
  return std::gcd(call.channels, least(limit, kVectorBytes / byte_width(call.input_type)));
}

i64 aligned_vector(const PoolCall& call, i64 widest) {
  return least(input_alignment(call, widest), output_alignment(call, widest));
}

ElementType sum_type(const PoolCall& call, i64 terms) {
  const bool is_long = !call.selects() && is_float(call.input_type) && terms > kLongSum;
  return is_long ? ElementType::kF64 : call.accumulator;
}

// Axes that one window covers whole become one long row, with the same numbering of taps.
Windows<i64> with_whole_axes_joined(Windows<i64> windows) {
  const auto is_whole = [](const WindowAxis<i64>& axis) {
    return axis.is_strided() && axis.outputs == 1 && axis.window == axis.size &&
           axis.extent() == axis.size && axis.pad_low == 0;
  };
  for (int joins = 0; joins < 2 && is_whole(windows.h) && is_whole(windows.w); ++joins) {
    const i64 size = windows.h.size * windows.w.size;
    windows = {{}, windows.d, {size, 1, size, size}};
  }
  return windows;
}

// What a thread takes at a time, where buffers are aligned.
struct Turn {
  i64 run, channels;  // neighbouring pixels, and how much of each
};

// Narrow pixels fill a vector only in runs, which every window must be made of.
Turn widest_turn(const PoolCall& call, const WindowAxis<i64>& w) {
  const i64 bytes = pixel_bytes(call);
  if (!has_wide_pixels(call) && call.channels <= kForwardVector && w.is_strided() &&
      w.dilation == 1) {
    i64 run = least(kVectorBytes / std::gcd(kVectorBytes, bytes), bit_floor(kRunBytes / bytes));
    for (i64 columns : {w.size, w.window, w.stride, w.pad_low}) run = std::gcd(run, columns);
    if (run > 1) return {run, call.channels};
  }
  return {1, widest_vector(call, kForwardVector)};
}

struct Team {
  i64 members, pieces, lanes;
  i64 across;  // of all the pieces' members, those side by side along w
};

Team choose_team(const PoolCall& call, const Windows<i64>& windows, Turn turn, i64 new_elements) {
  const i64 vector_bytes = turn.channels * byte_width(call.input_type);
  const i64 lanes =
      least(bit_ceil(call.channels / turn.channels),
            std::clamp(kMemberBytes / vector_bytes, kMemberBytes / kVectorBytes, kWarp));
  const bool is_lone = vector_bytes <= 2 && new_elements < kLoneElements &&
                       windows.inputs() * call.channels * vector_bytes <= kStagedBytes;
  const i64 each = greatest(kMemberElements, kMemberRuns * turn.run);
  const i64 members = is_lone ? 1 : least(bit_floor(new_elements / each), kBlockThreads / lanes);
  const i64 all = members * call.pieces, rows = windows.d.window * windows.h.window;
  // A few columns each keep the last, partial turn a small part of the work.
  const i64 across =
      greatest(least(all, bit_floor(windows.w.window / (turn.run > 1 ? turn.run : 3))),
               all / least(all, bit_floor(rows)));
  return {members, call.pieces, members == 1 ? 1 : lanes, across};
}

// Samples of narrow pixels that a block copies to shared memory; 0 if it reads x in place.
i64 staged_samples(const PoolCall& call, const Team& team, i64 new_elements) {
  if (call.is_tangent || has_wide_pixels(call) || team.pieces > 1 ||
      new_elements < kMemberElements / 2)
    return 0;
  const i64 samples = kStagedBytes / pixel_bytes(call) / call.windows.inputs();
  const i64 threads = call.windows.outputs() * call.channels * team.members;
  if (threads > kStagedThreads) return 0;
  return least(samples, ceil_div(kBlockThreads, threads));
}

i64 loads_in_flight(const PoolCall& call, Turn turn) {
  const i64 bytes = turn.run * turn.channels * byte_width(call.input_type);
  if (bytes <= 8) return kLoadsInFlight;
  return turn.run > 1 ? kRunBytes / bytes : kVectorLoadsInFlight;
}

struct ForwardWork {
  Windows<i64> windows;
  Turn turn;
  Team team;
  i64 staged_samples;
};

ForwardWork divide_forward(const PoolCall& call) {
  const Windows<i64> windows = with_whole_axes_joined(call.windows);
  // Overlapping windows have outputs enough to fill the GPU, so only new elements count.
  const i64 new_elements = least(windows.taps(), windows.inputs() / windows.outputs());
  const Turn turn = widest_turn(call, windows.w);
  if (turn.run < kLongRun) {
    const Turn single{1, widest_vector(call, kForwardVector)};
    Team team = choose_team(call, windows, single, new_elements);
    team.lanes = 1;
    if (const i64 staged = staged_samples(call, team, new_elements)) {
      return {windows, single, team, staged};
    }
  }
  return {windows, turn, choose_team(call, windows, turn, new_elements), 0};
}

}  // namespace

bool direct_forward_stages(const PoolCall& call) { return divide_forward(call).staged_samples > 0; }

std::vector<KernelLaunch> plan_direct_forward(const PoolCall& call) {
  const auto [windows, turn, team, staged] = divide_forward(call);
  const bool in_runs = turn.run > 1;
  const i64 vector = staged ? 1 : in_runs ? turn.channels : aligned_vector(call, turn.channels);
  const i64 run_chunk = std::gcd(turn.run * vector, kVectorBytes / byte_width(call.input_type));

  const i64 down = team.members * team.pieces / team.across;
  const i64 rows = ceil_div(windows.d.window * windows.h.window, down);
  const i64 columns = ceil_div(windows.w.window, team.across * turn.run);
  const i64 loads = ceil_div<i64>(loads_in_flight(call, turn), call.is_tangent ? 2 : 1);
  const i64 unroll_columns = even_part(columns, loads);
  const i64 unroll_rows = unroll_columns < columns ? 1 : even_part(rows, loads / unroll_columns);

  const i64 sample_teams =
      windows.outputs() * team.pieces * ceil_div(call.channels, team.lanes * vector);
  const i64 team_threads = team.members * team.lanes;
  const i64 block_teams = staged ? staged * sample_teams : kBlockThreads / team_threads;

  KernelSource source = pool_source(call, windows, 0);
  source.type("Sum", device_name(sum_type(call, rows * ceil_div(columns, unroll_columns))))
      .constant("kChannels", call.channels)
      .constant("kVector", vector)
      .constant("kRun", turn.run)
      .constant("kInputChunk", in_runs ? input_alignment(call, run_chunk) : vector)
      .constant("kOutputChunk", in_runs ? 1 : vector)
      .constant("kLanes", team.lanes)
      .constant("kTeam", team.members)
      .constant("kPieces", team.pieces)
      .constant("kMembersAcross", team.across)
      .constant("kUnrollRows", unroll_rows)
      .constant("kUnrollColumns", unroll_columns)
      .constant("kBlockTeams", block_teams)
      .constant("kStagedSamples", staged);
  const auto launch = [&](const Kernel& kernel, i64 blocks, i64 threads) {
    return source.launch(kernel, label_of(call), blocks, threads, pool_arguments(call));
  };
  std::vector<KernelLaunch> launches{launch(kForward,
                                            ceil_div(call.batch * sample_teams, block_teams),
                                            whole_warps(block_teams * team_threads))};
  if (team.pieces > 1) {
    const i64 blocks = ceil_div(call.output_elements(), kBlockThreads / kWarp);
    launches.push_back(launch(kMergePieces, blocks, kBlockThreads));
  }
  return launches;
}

KernelLaunch plan_direct_backward(const PoolCall& call) {
  // Strips run along h, so a single row is stood on end. Taps keep their numbers.
  Windows<i64> windows = call.windows;
  if (windows.h.is_unit()) std::swap(windows.h, windows.w);
  const auto& [d, h, w] = windows;

  const auto reaching = [](const WindowAxis<i64>& axis) {
    const i64 most = axis.is_strided() ? ceil_div(axis.extent(), axis.stride)
                                       : axis.window * ceil_div(axis.outputs, axis.size) + 1;
    return 1.0 * least(most, axis.outputs);
  };
  const bool sums_rows_first = !call.scales();
  const double terms = sums_rows_first ? greatest(reaching(d) * reaching(h), reaching(w))
                                       : reaching(d) * reaching(h) * reaching(w);
  const ElementType sum = sum_type(call, least<double>(terms, kMaxTaps));

  // A short plane with few windows is one strip, whose loops have constant bounds. A sum then stays
  // in registers, which halves need more than they need vectors.
  const i64 fitting = d.is_unit() && h.placement != Placement::kFractional && sums_rows_first &&
                              h.outputs <= kUnrolledWindows && h.outputs * h.window <= 2 * h.size
                          ? kWholeColumnBytes / byte_width(sum) / h.size
                          : 0;
  i64 vector = aligned_vector(call, widest_vector(call, kBackwardVector));
  if (fitting > 0 && !call.selects() && byte_width(call.input_type) == 2) {
    vector = least(vector, bit_floor(fitting));
  }
  const i64 row_length = w.size * call.channels, row_threads = row_length / vector;
  const bool whole_rows = row_threads <= kBlockThreads;
  const i64 strip_threads =
      whole_rows ? row_threads : whole_warps(even_part(row_threads, kPartThreads));
  const i64 column_bytes = vector * byte_width(sum);
  const bool unrolls_rows =
      vector <= fitting && h.size * column_bytes * strip_threads <= kStripBytes;
  i64 rows = unrolls_rows ? h.size : even_part(h.size, kColumnBytes / column_bytes);
  // Where a warp spans strips, an odd height spreads them over the banks of shared memory.
  if (strip_threads < kWarp && rows < h.size) rows |= 1;
  const i64 threads = least(kBlockThreads, kStripBytes / (rows * column_bytes));
  const i64 strips = whole_rows ? greatest<i64>(threads / strip_threads, 1) : 1;
  const bool has_few_columns = w.placement == Placement::kAdaptive
                                   ? w.outputs <= w.size
                                   : w.is_strided() && reaching(w) <= 2;
  const i64 widest_chunk = kVectorBytes / byte_width(call.input_type);
  const i64 chunk =
      whole_rows ? widest_chunk : std::gcd(input_alignment(call, widest_chunk), row_length);

  const i64 all_strips = call.batch * d.size * ceil_div(h.size, rows);
  return pool_source(call, windows, 0)
      .type("Sum", device_name(sum))
      .constant("kChannels", call.channels)
      .constant("kVector", vector)
      .constant("kRows", rows)
      .constant("kUnrollsRows", unrolls_rows)
      .constant("kColumnWindows", has_few_columns ? least<i64>(reaching(w), 2) : 0)
      .constant("kStripThreads", strip_threads)
      .constant("kBlockStrips", strips)
      .constant("kChunk", chunk)
      .launch(kBackward, label_of(call),
              ceil_div(all_strips, strips) * ceil_div(row_threads, strip_threads),
              whole_warps(strips * strip_threads), pool_arguments(call));
}

}  // namespace baracuda::cuda
