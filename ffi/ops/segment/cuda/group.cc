#include "cuda/kernel_source.h"
#include "ops/segment/cuda/backend.h"
#include "xla/request.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kSearchThreads = 64, kSortThreads = 256;
constexpr i64 kResidentBlocks = 4;
// Half as many for 8-byte payloads, to fit in shared memory, and for few rows, to fill the GPU.
constexpr i64 kRowsOfThread = 16, kFewRows = 1 << 19;

constexpr Kernel kStarts{"ops/segment/cuda/starts.cuh", "find_starts", "StartsConfig"};
constexpr Kernel kCount{"ops/segment/cuda/sort.cuh", "count_digits", "SortConfig"};
constexpr Kernel kScan{kCount.header, "scan_digits", kCount.config};
constexpr Kernel kMove{kCount.header, "move_rows", kCount.config};

bool sorts(const GroupCall& call) { return call.row_bytes > 0 && call.rows > 0; }

// Two keys, a payload, and less than a word of counts.
i64 words_of_row(const GroupCall& call) { return 3 + ceil_div<i64>(call.row_bytes, 4); }

std::vector<KernelLaunch> plan_sort(const GroupCall& call, GroupArguments arguments) {
  require(is_one_of(call.row_bytes, 2, 4, 8) && aligned_bytes(call.sorted) >= call.row_bytes &&
              aligned_bytes(call.values) >= call.row_bytes,
          "a GPU sorts only aligned rows of 2, 4 or 8 bytes");
  require(call.scratch_bytes >= call.rows * words_of_row(call) * 4 &&
              aligned_bytes(call.scratch) >= (call.rows > INT32_MAX ? 16 : 8),
          "scratch is too small for the sort, or not aligned");
  const i64 each = call.row_bytes > 4 || call.rows <= kFewRows ? kRowsOfThread / 2 : kRowsOfThread;
  const i64 tiles = ceil_div(call.rows, each * kSortThreads);
  KernelSource source;
  source.type("Index", call.batch * call.rows * words_of_row(call) < 1 << 30 ? "i32" : "i64")
      .type("Count", call.rows > INT32_MAX ? "i64" : "i32")
      .constant("kPayloadBytes", call.row_bytes)
      .constant("kEach", each)
      .resident_blocks(kResidentBlocks);

  std::vector<KernelLaunch> launches;
  const auto add = [&](const Kernel& kernel, i64 blocks) {
    launches.push_back(
        source.launch(kernel, "group", call.batch * blocks, kSortThreads, arguments));
  };
  const int bits = 64 - __builtin_clzll(call.segments | (kScannedBins - 1));
  const int passes = ceil_div(bits, kMostDigitBits);
  arguments.bits = ceil_div(bits, passes);
  for (int pass = 0; pass < passes; ++pass) {
    arguments.shift = pass * arguments.bits;
    arguments.passes_left = passes - 1 - pass;
    if (tiles > 1) add(kCount, tiles);
    if (tiles > kFewTiles) add(kScan, (1 << arguments.bits) / kScannedBins);
    add(kMove, tiles);
  }
  return launches;
}

}  // namespace

std::vector<KernelLaunch> GroupBackend::plan(const GroupCall& call, i64) {
  GroupArguments arguments{};
  arguments.is_sorted = !sorts(call);
  std::vector<KernelLaunch> launches;
  if (sorts(call)) launches = plan_sort(call, arguments);
  launches.push_back(
      KernelSource()
          .type("Position", call.starts.is_wide ? "i64" : "i32")
          .type("Index", greatest(call.rows, call.result_elements()) < 1 << 30 ? "i32" : "i64")
          .launch(kStarts, "group", ceil_div(call.result_elements(), kSearchThreads),
                  kSearchThreads, arguments));
  for (size_t i = 1; i < launches.size(); ++i) launches[i].grid.starts_early = true;
  return launches;
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey GroupBackend::key_of(const GroupCall& call) {
  const auto& [batch, rows, segments, ids, starts, sorted, values, row_bytes, scratch_bytes,
               scratch] = call;
  PlanKey key;
  key.add(batch, rows, segments, starts.is_wide, sorted, values, row_bytes, scratch_bytes, scratch);
  return key;
}

void GroupBackend::set_buffers(const GroupCall& call, GroupArguments& arguments) {
  arguments.ids = reinterpret_cast<const u32*>(call.ids);
  arguments.values = call.values;
  arguments.starts = call.starts.data;
  arguments.sorted = call.sorted;
  arguments.scratch = static_cast<u32*>(call.scratch);
  arguments.batch = call.batch;
  arguments.rows = call.rows;
  arguments.segments = call.segments;
}

std::vector<int64_t> GroupBackend::scratch(const GroupCall& call) {
  if (!sorts(call)) return {};
  return {words_of_row(call)};
}

}  // namespace baracuda::cuda
