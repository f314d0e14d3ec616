#include "ops/segment/cuda/backend.h"

#include <algorithm>

#include "expression/cuda/launch.h"
#include "expression/cuda/printer.h"
#include "ops/reduce/cuda/backend.h"
#include "ops/reduce/cuda/source.h"
#include "xla/request.h"

namespace baracuda::cuda {
namespace {

// These were measured on an H200.
constexpr i64 kBlockThreads = 64;
constexpr i64 kUnroll = 8;        // rows that a thread loads at once
constexpr i64 kFewLoads = 2;      // of a producer. With more, a thread takes half as many rows.
constexpr i64 kTotalsBytes = 32;  // for each thread
constexpr i64 kSegmentKeys = 16;  // a segment takes a warp about as long as so many rows
constexpr i64 kTeamRows = 128, kWarpRows = 1024;  // the most in a piece, unless scratch is short
constexpr i64 kWordsOfRow = 4;  // the most that each of a slot's two totals may take
constexpr i64 kMergingThreads = 512, kResidentMerging = 2, kMergingBlocks = 132 * kResidentMerging;
constexpr i64 kMostGroups = 8;
constexpr i64 kSoftmaxBytes = 16, kSoftmaxLoads = 16;  // of a thread: for each field, and in flight
constexpr i64 kShortestStretch = 32, kStretchesOfWarp = 16, kFinishingWarps = 4096;
constexpr i64 kSpreadThreads = 128;
constexpr i64 kLoadedBytes = 64;  // in flight for each thread that merges or spreads

constexpr Kernel kReduce{"ops/segment/cuda/forward.cuh", "reduce_segments", "SegmentsConfig"};
constexpr Kernel kReduceFused{"ops/segment/cuda/fused.cuh", "reduce_fused_segments",
                              "FusedSegmentsConfig"};
constexpr Kernel kMerge{"ops/segment/cuda/merge.cuh", "merge_segments", "MergingConfig"};
constexpr Kernel kSoftmax{"ops/segment/cuda/softmax.cuh", "softmax_segments", "SegmentsConfig"};
constexpr Kernel kFinish{kSoftmax.header, "finish_softmax", "FinishingConfig"};
constexpr Kernel kSpread{"ops/segment/cuda/backward.cuh", "spread_segments", "SpreadConfig"};

// All that decides the order of a sum. It depends only on the width and the types.
struct Warps {
  explicit Warps(const SegmentCall& call)
      : Warps(call, reducer_facts(call.reduction).name, reducer_facts(call.reduction).total_words,
              kTotalsBytes, kUnroll, false) {}

  explicit Warps(const SoftmaxCall& call)
      : Warps(call, call.inputs == 1 ? "Softmax<1>" : "Softmax<2>", 1 + call.inputs,
              kSoftmaxBytes * (1 + call.inputs), kSoftmaxLoads / call.inputs, true) {}

  Warps(const SegmentCall& call, const char* name, i64 total_words, i64 thread_bytes,
        i64 loaded_rows, bool of_softmax)
      : reducer(name),
        is_softmax(of_softmax),
        unroll(loaded_rows),
        total_bytes(total_words * byte_width(call.reduction.accumulator)) {
    const i64 bytes = byte_width(call.reduction.input_type);
    vector =
        std::gcd(call.width, least(kVectorBytes / bytes, bit_floor(thread_bytes / total_bytes)));
    across = least(bit_ceil(call.width / vector), kWarp);
    words = call.width * total_bytes / 4;
    piece = greatest(least(kWarp / across * kTeamRows, kWarpRows), bit_ceil(words / kWordsOfRow));
  }

  // The number of slots, and the words of each.
  std::vector<int64_t> scratch(i64 rows) const {
    if (rows <= piece) return {};
    return {rows / piece + 1, 2 * words};
  }

  const char* reducer;
  bool is_softmax;
  i64 unroll, total_bytes, vector, across, piece;
  i64 words;  // of the totals of one piece
};

bool fits_32_bits(const SegmentCall& call) {
  const double keys = call.rows + 1.0 * kSegmentKeys * call.segments;
  return call.batch * greatest(keys, (call.rows + call.segments + 1.0) * call.width) < 1 << 30;
}

KernelSource with_index(const SegmentCall& call) {
  return KernelSource().type("Index", fits_32_bits(call) ? "i32" : "i64");
}

const char* name_of(const SegmentArguments&) { return "cuda::SegmentArguments"; }
const char* name_of(const FusedSegmentArguments&) { return "cuda::FusedSegmentArguments"; }

// Adds the fields of SegmentConfig.
template <typename Arguments>
KernelSource& describe(KernelSource& source, const SegmentCall& call, const Arguments& arguments,
                       const char* reducer, i64 vector, i64 unroll) {
  const ReduceCall& reduction = call.reduction;
  i64 chunk = aligned_elements(reduction.y[0], byte_width(reduction.output_type), vector);
  for (const void* array : {reduction.x, arguments.dy, static_cast<const void*>(reduction.dx)}) {
    chunk = aligned_elements(array, byte_width(reduction.input_type), chunk);
  }
  for (const void* stat : call.stats) {
    chunk = aligned_elements(stat, byte_width(reduction.accumulator), chunk);
  }
  return source.type("Arguments", name_of(arguments))
      .type("Reducer", reducer)
      .type("Input", device_name(reduction.input_type))
      .type("Output", device_name(reduction.output_type))
      .type("Accumulator", device_name(reduction.accumulator))
      .constant("kWidth", call.width)
      .constant("kVector", vector)
      .constant("kChunk", chunk)
      .constant("kUnroll", unroll)
      .constant("kStats", call.stat_count);
}

// Adds those of GroupedConfig.
KernelSource& with_pieces(KernelSource& source, const SegmentCall& call, i64 across, i64 piece) {
  return source.type("Position", call.starts.is_wide ? "i64" : "i32")
      .constant("kIsSum", call.reduction.op == ReduceOp::kSum)
      .constant("kAcross", across)
      .constant("kPiece", piece);
}

template <typename Arguments>
KernelLaunch merging_launch(const SegmentCall& call, const Warps& warps,
                            const Arguments& arguments) {
  require(call.reduction.scratch_bytes >= 2 * (call.rows / warps.piece + 1) * warps.words * 4,
          "scratch is too small for the totals of long segments");
  const i64 across = least(bit_ceil(call.width), kWarp);
  const i64 groups = least(ceil_div(call.width, across), kMostGroups), planes = call.batch * groups;
  const i64 blocks =
      least(ceil_div(kMergingBlocks, planes), least(call.segments, call.rows / warps.piece));
  KernelSource source = with_index(call);
  describe(source, call, arguments, warps.reducer, 1, bit_floor(kLoadedBytes / warps.total_bytes));
  KernelLaunch launch =
      with_pieces(source, call, across, warps.piece)
          .constant("kGroups", groups)
          .constant("kKeeps", warps.is_softmax)
          .resident_blocks(kResidentMerging)
          .launch(kMerge, label_of(call.reduction), planes * blocks, kMergingThreads, arguments);
  launch.grid.starts_early = true;
  return launch;
}

// Adds all of SegmentsConfig but the Index.
template <typename Arguments>
KernelSource with_warps(KernelSource source, const SegmentCall& call, const Warps& warps,
                        const Arguments& arguments) {
  describe(source, call, arguments, warps.reducer, warps.vector, warps.unroll);
  return with_pieces(source, call, warps.across, warps.piece)
      .constant("kIsSorted", call.is_sorted)
      .constant("kSegmentKeys", kSegmentKeys);
}

// `source` has its Index.
template <typename Arguments>
std::vector<KernelLaunch> plan_forward(const SegmentCall& call, const Warps& warps,
                                       const Kernel& kernel, KernelSource source,
                                       const Arguments& arguments) {
  source = with_warps(source, call, warps, arguments);
  const i64 planes = call.batch * ceil_div(call.width, warps.across * warps.vector);
  const i64 tasks = planes * ceil_div(call.rows + kSegmentKeys * call.segments, warps.piece);
  std::vector<KernelLaunch> launches{source.launch(kernel, label_of(call.reduction),
                                                   ceil_div(tasks * kWarp, kBlockThreads),
                                                   kBlockThreads, arguments)};
  if (call.rows > warps.piece) launches.push_back(merging_launch(call, warps, arguments));
  return launches;
}

KernelLaunch plan_backward(const SegmentCall& call) {
  const i64 bytes = byte_width(call.reduction.input_type);
  const i64 vector = std::gcd(call.width, kVectorBytes / bytes), arrays = 1 + call.stat_count;
  const i64 unroll = least(bit_floor(kLoadedBytes / (vector * bytes * arrays)), kUnroll);
  const i64 blocks = ceil_div(call.result_elements() / vector, unroll * kSpreadThreads);
  KernelSource source = with_index(call);
  return describe(source, call, SegmentArguments{}, reducer_facts(call.reduction).name, vector,
                  unroll)
      .launch(kSpread, label_of(call.reduction), blocks, kSpreadThreads, SegmentArguments{});
}

KernelLaunch finishing_launch(const SoftmaxCall& call, const Warps& warps,
                              const SegmentArguments& arguments) {
  const i64 planes = call.batch * ceil_div(call.width, warps.across * warps.vector);
  const i64 stretch =
      std::clamp(kWarp / warps.across * warps.unroll, kShortestStretch, warps.piece);
  const i64 stretches = ceil_div(call.rows, stretch);
  const i64 of_plane =
      greatest(ceil_div(stretches, kStretchesOfWarp), least(stretches, kFinishingWarps / planes));
  return with_warps(with_index(call), call, warps, arguments)
      .constant("kStretch", stretch)
      .launch(kFinish, label_of(call.reduction), planes * ceil_div(of_plane * kWarp, kBlockThreads),
              kBlockThreads, arguments);
}

}  // namespace

std::vector<KernelLaunch> SegmentBackend::plan(const SegmentCall& call, i64) {
  if (!call.reduction.is_forward()) return {plan_backward(call)};
  return plan_forward(call, Warps(call), kReduce, with_index(call), SegmentArguments{});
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
  arguments = {reduction.x,
               nullptr,
               call.starts.data,
               call.order.data,
               call.ids,
               reduction.y[0],
               {call.stats[0], call.stats[1], call.stats[2]},
               reduction.dx,
               reduction.scratch,
               call.batch,
               call.rows,
               call.segments};
}

std::vector<int64_t> SegmentBackend::scratch(const SegmentCall& call) {
  return Warps(call).scratch(call.reduction.is_forward() ? call.rows : 0);
}

std::vector<KernelLaunch> SoftmaxBackend::plan(const SoftmaxCall& call, i64) {
  const Warps warps(call);
  SegmentArguments arguments;
  set_buffers(call, arguments);  // for their alignment
  std::vector<KernelLaunch> launches;
  if (call.segments > 0)
    launches = plan_forward(call, warps, kSoftmax, with_index(call), arguments);
  launches.push_back(finishing_launch(call, warps, arguments));
  launches.back().grid.starts_early = launches.size() > 1;
  return launches;
}

PlanKey SoftmaxBackend::key_of(const SoftmaxCall& call) {
  PlanKey key = SegmentBackend::key_of(call);
  key.add(call.dy, call.inputs);
  return key;
}

void SoftmaxBackend::set_buffers(const SoftmaxCall& call, SegmentArguments& arguments) {
  SegmentBackend::set_buffers(call, arguments);
  arguments.dy = call.dy;
}

std::vector<int64_t> SoftmaxBackend::scratch(const SoftmaxCall& call) {
  return Warps(call).scratch(call.rows);
}

std::vector<KernelLaunch> FusedSegmentBackend::plan(const FusedSegmentCall& call, i64) {
  const Expression& producer = call.producer;
  Warps warps(call);
  const i64 loads = std::count_if(
      producer.nodes.begin(), producer.nodes.end(),
      [&](const Node& node) { return node.op == Op::kLoad && node.axes & producer.reduced; });
  if (loads > kFewLoads) warps.unroll /= 2;
  const Walk walk{producer.all_axes() & ~call.column_axes(), producer.reduced, warps.vector};
  const FusedSegmentArguments arguments{
      {}, arguments_of(producer, call.batch * call.rows, call.width, 1)};
  // An overshoot that large asks for a 64-bit Index.
  return plan_forward(
      call, warps, kReduceFused,
      program_source(producer, walk, Phase::kAll, fits_32_bits(call) ? 0 : INT32_MAX), arguments);
}

PlanKey FusedSegmentBackend::key_of(const FusedSegmentCall& call) {
  PlanKey key = SegmentBackend::key_of(call);
  key.append(cuda::key_of(call.producer));
  return key;
}

void FusedSegmentBackend::set_buffers(const FusedSegmentCall& call,
                                      FusedSegmentArguments& arguments) {
  SegmentBackend::set_buffers(call, arguments);
  cuda::set_buffers(call.producer, arguments.producer);
}

}  // namespace baracuda::cuda
