#include "ops/segment/cuda/backend.h"

#include <stdexcept>

#include "ops/reduce/cuda/backend.h"
#include "ops/reduce/cuda/source.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 256, kWarps = kBlockThreads / kWarp;
constexpr i64 kUnroll = 8;        // rows that a thread loads at once
constexpr i64 kTotalsBytes = 64;  // for each thread
constexpr i64 kShortestPiece = 128, kPieceRounds = 4;
constexpr i64 kWordsOfRow = 4;    // the most that each of a slot's two totals may take
constexpr i64 kSpreadBytes = 64;  // in flight for each thread

constexpr Kernel kReduce{"ops/segment/cuda/forward.cuh", "reduce_segments", "GroupedConfig"};
constexpr Kernel kMerge{kReduce.header, "merge_segments", kReduce.config};
constexpr Kernel kSpread{"ops/segment/cuda/backward.cuh", "spread_segments", "SpreadConfig"};

// All that decides the order of a sum. It depends only on the width and the types.
struct Warps {
  explicit Warps(const SegmentCall& call) {
    const ReduceCall& reduction = call.reduction;
    const i64 total_bytes =
        reducer_facts(reduction).total_words * byte_width(reduction.accumulator);
    vector = std::gcd(call.width, least(kVectorBytes / byte_width(reduction.input_type),
                                        bit_floor(kTotalsBytes / total_bytes)));
    across = least(bit_ceil(call.width / vector), kWarp);
    words = call.width * total_bytes / 4;
    piece = greatest(greatest(kShortestPiece, kWarp / across * kUnroll * kPieceRounds),
                     bit_ceil(words / kWordsOfRow));
  }

  i64 vector, across, piece;
  i64 words;  // of the totals of one piece
};

KernelSource segment_source(const SegmentCall& call, i64 vector) {
  const ReduceCall& reduction = call.reduction;
  i64 chunk = aligned_elements(reduction.y[0], byte_width(reduction.output_type), vector);
  for (const void* array : {reduction.x, static_cast<const void*>(reduction.dx)}) {
    chunk = aligned_elements(array, byte_width(reduction.input_type), chunk);
  }
  for (const void* stat : call.stats) {
    chunk = aligned_elements(stat, byte_width(reduction.accumulator), chunk);
  }
  const double elements = 1.0 * call.batch * (call.rows + call.segments + 1) * call.width;
  return KernelSource()
      .type("Reducer", reducer_facts(reduction).name)
      .type("Input", device_name(reduction.input_type))
      .type("Output", device_name(reduction.output_type))
      .type("Accumulator", device_name(reduction.accumulator))
      .type("Index", elements < 1 << 30 ? "i32" : "i64")
      .constant("kWidth", call.width)
      .constant("kVector", vector)
      .constant("kChunk", chunk)
      .constant("kStats", call.stat_count);
}

std::vector<KernelLaunch> plan_forward(const SegmentCall& call) {
  const Warps warps(call);
  const i64 slots = call.rows / warps.piece + 1;
  const bool has_pieces = call.rows > warps.piece;
  if (has_pieces && call.reduction.scratch_bytes < 2 * slots * warps.words * 4) {
    throw std::invalid_argument("scratch is too small for the totals of long segments");
  }
  KernelSource source = segment_source(call, warps.vector);
  source.type("Position", call.starts.is_wide ? "i64" : "i32")
      .constant("kIsSorted", call.is_sorted)
      .constant("kIsSum", call.reduction.op == ReduceOp::kSum)
      .constant("kAcross", warps.across)
      .constant("kUnroll", kUnroll)
      .constant("kPiece", warps.piece);
  const i64 planes = call.batch * ceil_div(call.width, warps.across * warps.vector);
  const auto launch = [&](const Kernel& kernel, i64 blocks) {
    return source.launch(kernel, label_of(call.reduction), blocks, kBlockThreads,
                         SegmentArguments{});
  };
  const i64 tasks = ceil_div(call.rows + call.segments, warps.piece);
  std::vector<KernelLaunch> launches{launch(kReduce, ceil_div(planes * tasks, kWarps))};
  if (has_pieces) launches.push_back(launch(kMerge, planes * ceil_div(slots, kWarps)));
  return launches;
}

KernelLaunch plan_backward(const SegmentCall& call) {
  const i64 bytes = byte_width(call.reduction.input_type);
  const i64 vector = std::gcd(call.width, kVectorBytes / bytes);
  const i64 arrays = 1 + call.stat_count;
  const i64 unroll = least(bit_floor(kSpreadBytes / (vector * bytes * arrays)), kUnroll);
  const i64 blocks = ceil_div(call.result_elements() / vector, unroll * kBlockThreads);
  return segment_source(call, vector)
      .constant("kUnroll", unroll)
      .launch(kSpread, label_of(call.reduction), blocks, kBlockThreads, SegmentArguments{});
}

}  // namespace

std::vector<KernelLaunch> SegmentBackend::plan(const SegmentCall& call, i64) {
  return call.reduction.is_forward() ? plan_forward(call) : std::vector{plan_backward(call)};
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey SegmentBackend::key_of(const SegmentCall& call) {
  const auto& [reduction, batch, rows, segments, width, stat_count, stats, is_sorted, starts, order,
               ids] = call;
  PlanKey key = ReduceBackend::key_of(reduction);
  key.add(batch, rows, segments, width, stat_count, stats[0], stats[1], stats[2], is_sorted,
          starts.is_wide, order.is_wide, ids);
  return key;
}

void SegmentBackend::set_buffers(const SegmentCall& call, SegmentArguments& arguments) {
  const ReduceCall& reduction = call.reduction;
  arguments = {reduction.x,  call.starts.data,  call.order.data,
               call.ids,     reduction.y[0],    {call.stats[0], call.stats[1], call.stats[2]},
               reduction.dx, reduction.scratch, call.batch,
               call.rows,    call.segments};
}

// The number of slots, and the words of each.
std::vector<int64_t> SegmentBackend::scratch(const SegmentCall& call) {
  const Warps warps(call);
  if (!call.reduction.is_forward() || call.rows <= warps.piece) return {};
  return {call.rows / warps.piece + 1, 2 * warps.words};
}

}  // namespace baracuda::cuda
