#include "ops/scan/cuda/backend.h"

#include <algorithm>

#include "cuda/kernel_source.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 256;
constexpr i64 kLines = 8, kFewestLines = 4;
constexpr i64 kWidestVector = 4;
constexpr i64 kBusyThreads = 32768;  // of one sample, that fill a large GPU
constexpr i64 kBusyTeams = 64;
constexpr i64 kWholeTiles = 64;  // two more launches would cost more than walking these
constexpr i64 kMostTiles = 256;  // longer chains of sums lose digits
constexpr i64 kFewestTiles = 4;
constexpr i64 kMostSpans = 4096;

constexpr Kernel kScan{"ops/scan/cuda/scan.cuh", "scan", "ScanConfig"};
constexpr Kernel kTotals{kScan.header, "scan_totals", kScan.config};
constexpr Kernel kCarries{kScan.header, "scan_carries", kScan.config};

// Of a thread. Along a row it moves 16 bytes, or a warp's stores would each fill half their
// sectors.
i64 lines_of(const ScanCall& call) {
  if (is_one_of(call.op, ScanOp::kLogSumExp, ScanOp::kLogSumExpGradient, ScanOp::kProduct)) {
    return kLines;  // fewer would not repay the team's costly merges
  }
  const i64 bytes = byte_width(call.input_types[0]);
  if (call.columns == 1) return std::clamp(kVectorBytes / bytes, kFewestLines, kLines);
  return bytes < 4 ? 2 * kLines : kLines;
}

// All that decides the order of a sum. It depends only on the shape and the types of a sample.
struct Teams {
  explicit Teams(const ScanCall& call) {
    const i64 total_bytes = scanner_facts(call).total_words * byte_width(call.accumulator);
    vector = std::gcd(call.columns, least(kWidestVector, bit_floor(32 / total_bytes)));
    const i64 vectors = call.columns / vector;
    lines = least(lines_of(call), bit_ceil(call.length));
    down = bit_ceil(least(ceil_div(call.length, lines), ceil_div(kBusyThreads, vectors)));
    across = least<i64>(bit_ceil(vectors), down == 1 ? kWarp : down <= 16 ? 8 : 4);
    down = least(down, kBlockThreads / across);
    span_tiles = tiles = ceil_div(call.length, down * lines);
    if (tiles > (ceil_div(vectors, across) < kBusyTeams ? kWholeTiles : kMostTiles)) {
      span_tiles = greatest(ceil_div(tiles, kMostSpans), kFewestTiles);
    }
    words = ceil_div(tiles, span_tiles) * total_bytes / 4;
  }

  i64 vector, lines, across, down, tiles, span_tiles;
  i64 words;  // of the totals of one column's spans
};

i64 chunk_of(const ScanCall& call, i64 wanted) {
  for (int i = 0; i < scanner_facts(call).inputs; ++i) {
    wanted = aligned_elements(call.inputs[i], byte_width(call.input_types[i]), wanted);
  }
  for (int i = 0; i < scanner_facts(call).results; ++i) {
    wanted = aligned_elements(call.results[i], byte_width(call.result_types[i]), wanted);
  }
  return wanted;
}

}  // namespace

std::vector<KernelLaunch> ScanBackend::plan(const ScanCall& call, i64) {
  Teams teams(call);
  if (call.scratch_bytes < call.columns * teams.words * 4) teams.span_tiles = teams.tiles;
  const bool has_rows = call.columns == 1;
  const i64 chunk = chunk_of(call, has_rows ? std::gcd(call.length, teams.lines) : teams.vector);
  const i64 vector = has_rows ? 1 : chunk, spans = ceil_div(teams.tiles, teams.span_tiles);
  const i64 strips = ceil_div(call.columns, teams.across * vector);
  const i64 reach = (teams.span_tiles + 1) * teams.down * teams.lines + call.batch * call.length;

  KernelSource source;
  source.type("Scanner", scanner_facts(call).name)
      .type("Accumulator", device_name(call.accumulator))
      .type("Result", device_name(call.result_types[0]))
      .type("Index", 1.0 * reach * call.columns < (1LL << 31) - (1 << 24) ? "i32" : "i64");
  for (int i = 0; i < kMostScanInputs; ++i) {
    const char* const names[] = {"First", "Second", "Third", "Fourth"};
    source.type(names[i], device_name(call.input_types[least(i, scanner_facts(call).inputs - 1)]));
  }
  source.constant("kReversed", call.is_reversed)
      .constant("kLength", call.length)
      .constant("kColumns", call.columns)
      .constant("kVector", vector)
      .constant("kLines", teams.lines)
      .constant("kChunk", chunk)
      .constant("kAcross", teams.across)
      .constant("kDown", teams.down)
      .constant("kSpanTiles", teams.span_tiles)
      .constant("kSpans", spans);

  const i64 blocks =
      ceil_div(call.batch * spans * strips, kBlockThreads / (teams.across * teams.down));
  const auto launch = [&](const Kernel& kernel, i64 count) {
    return source.launch(kernel, "cumulative", count, kBlockThreads, ScanArguments{});
  };
  if (spans == 1) return {launch(kScan, blocks)};
  std::vector launches{launch(kTotals, blocks), launch(kCarries, call.batch * call.columns),
                       launch(kScan, blocks)};
  launches[1].grid.starts_early = launches[2].grid.starts_early = true;
  return launches;
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey ScanBackend::key_of(const ScanCall& call) {
  const auto& [op, is_reversed, has_stats, batch, length, columns, input_types, result_types,
               accumulator, inputs, results, scratch_bytes, scratch] = call;
  PlanKey key;
  key.add(op, is_reversed, has_stats, batch, length, columns, accumulator, scratch_bytes, scratch);
  for (int i = 0; i < kMostScanInputs; ++i) key.add(input_types[i], inputs[i]);
  for (int i = 0; i < kMostScanResults; ++i) key.add(result_types[i], results[i]);
  return key;
}

void ScanBackend::set_buffers(const ScanCall& call, ScanArguments& arguments) {
  arguments = {{call.inputs[0], call.inputs[1], call.inputs[2], call.inputs[3]},
               {call.results[0], call.results[1], call.results[2]},
               call.scratch,
               call.batch};
}

std::vector<int64_t> ScanBackend::scratch(const ScanCall& call) {
  const Teams teams(call);
  if (teams.span_tiles == teams.tiles) return {};
  return {teams.words};
}

}  // namespace baracuda::cuda
