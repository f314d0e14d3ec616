#include "ops/scan/cuda/backend.h"

#include <algorithm>

#include "cuda/kernel_source.h"

namespace baracuda::cuda {
namespace {

// These were measured on an H200.
constexpr i64 kBlockThreads = 256;
constexpr i64 kLines = 8, kFewestLines = 4, kMostLines = 64;
constexpr i64 kWidestVector = 4;
constexpr i64 kBusyThreads = 32768;  // of one sample, that fill a large GPU
constexpr i64 kBusyTeams = 64;
constexpr i64 kWholeTiles = 64;  // one more launch would cost more than walking these
constexpr i64 kMostTiles = 256;  // longer chains of sums lose digits
constexpr i64 kHeldBytes = 128;  // of any one array, by a thread of a span

constexpr Kernel kScan{"ops/scan/cuda/scan.cuh", "scan", "ScanConfig"};
constexpr Kernel kSpans{"ops/scan/cuda/spans.cuh", "scan_spans", "SpansConfig"};
constexpr Kernel kClear{kSpans.header, "clear_board", kSpans.config};

i64 widest_bytes(const ScanCall& call) {
  i64 bytes = byte_width(call.op == ScanOp::kLogSumExp ? call.accumulator : call.result_types[0]);
  for (int i = 0; i < scanner_facts(call).inputs; ++i) {
    bytes = greatest<i64>(bytes, byte_width(call.input_types[i]));
  }
  return bytes;
}

bool has_costly_merges(const ScanCall& call) {
  return is_one_of(call.op, ScanOp::kLogSumExp, ScanOp::kLogSumExpGradient, ScanOp::kProduct);
}

// Of a thread. Along a row it moves 16 bytes, unless more are needed to repay the team's merges.
i64 lines_of(const ScanCall& call) {
  if (call.op == ScanOp::kLogSumExp && call.length > kLines * kLines) return 2 * kLines;
  if (has_costly_merges(call)) return kLines;
  const i64 bytes = byte_width(call.input_types[0]);
  if (call.columns == 1) return std::clamp(kVectorBytes / bytes, kFewestLines, kLines);
  return bytes < 4 ? 2 * kLines : kLines;
}

// While a span of a row waits, only what other blocks hold keeps the memory busy.
i64 lines_of_span(const ScanCall& call) {
  const i64 lines = least(kMostLines, kHeldBytes / widest_bytes(call));
  return scanner_facts(call).inputs > 2 ? lines / 2 : lines;
}

// All that decides the order of a sum. It depends only on the shape and the types of a sample.
struct Teams {
  Teams(const ScanCall& call, bool may_split) {
    const i64 total_bytes = scanner_facts(call).total_words * byte_width(call.accumulator);
    vector = std::gcd(call.columns, least(kWidestVector, bit_floor(32 / total_bytes)));
    if (call.op == ScanOp::kLogSumExp) {  // or its lines would not fit in registers
      vector = std::gcd<i64>(vector, 8 / byte_width(call.input_types[0]));
    }
    const i64 vectors = call.columns / vector;
    lines = least(lines_of(call), bit_ceil(call.length));
    down = bit_ceil(least(ceil_div(call.length, lines), ceil_div(kBusyThreads, vectors)));
    across = least<i64>(bit_ceil(vectors), down == 1 ? kWarp : down <= 16 ? 8 : 4);
    down = least(down, kBlockThreads / across);
    span_tiles = tiles = ceil_div(call.length, down * lines);
    if (!may_split || tiles <= (ceil_div(vectors, across) < kBusyTeams ? kWholeTiles : kMostTiles))
      return;

    across = least<i64>(across, 4);
    down = kBlockThreads / across;
    if (call.columns == 1) lines = lines_of_span(call);
    span_tiles = 1;
    i64 of_level = tiles = ceil_div(call.length, down * lines);
    do {
      ++levels;
      units += of_level;
      of_level = ceil_div(of_level, down);
    } while (of_level > 1);
    entries = units * total_bytes / 4;
  }

  // For each column. That leaves room for the count at the start of the board.
  i64 scratch_words() const { return 2 * (entries + 1); }

  i64 vector, lines, across, down, tiles, span_tiles;
  i64 levels = 0, units = 0, entries = 0;  // of one column, on the board
};

// Left alone, the compiler takes so many registers that too few loads are in flight.
i64 resident_blocks(const ScanCall& call, const Teams& teams) {
  const bool has_rows = call.columns == 1;
  if (teams.levels == 0) {
    return has_rows && call.op == ScanOp::kLogSumExp && !call.has_stats && teams.tiles > 1 ? 3 : 0;
  }
  const int inputs = scanner_facts(call).inputs;
  if (inputs > 2 || call.has_stats || call.op == ScanOp::kProduct) return 2;
  return has_rows && inputs == 1 && !has_costly_merges(call) ? 5 : 3;
}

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
  const bool has_board = aligned_bytes(call.scratch) >= 8 &&
                         call.scratch_bytes >= call.columns * Teams(call, true).scratch_words() * 4;
  const Teams teams(call, has_board);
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
  source.resident_blocks(resident_blocks(call, teams))
      .constant("kReversed", call.is_reversed)
      .constant("kLength", call.length)
      .constant("kColumns", call.columns)
      .constant("kVector", vector)
      .constant("kLines", teams.lines)
      .constant("kChunk", chunk)
      .constant("kExchanges", has_rows && teams.down >= (chunk == 1 || call.has_stats ? 4 : 16))
      .constant("kWidestBytes", widest_bytes(call))
      .constant("kAcross", teams.across)
      .constant("kDown", teams.down)
      .constant("kSpanTiles", teams.span_tiles)
      .constant("kSpans", spans);

  const i64 blocks =
      ceil_div(call.batch * spans * strips, kBlockThreads / (teams.across * teams.down));
  const auto launch = [&](const Kernel& kernel, i64 count) {
    return source.launch(kernel, "cumulative", count, kBlockThreads, ScanArguments{});
  };
  if (teams.levels == 0) return {launch(kScan, blocks)};
  source.constant("kLevels", teams.levels).constant("kUnits", teams.units);
  const i64 entries = call.batch * call.columns * teams.entries + 1;
  std::vector launches{launch(kClear, ceil_div(entries, kBlockThreads)), launch(kSpans, blocks)};
  launches[1].grid.starts_early = true;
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
  const Teams teams(call, true);
  if (teams.levels == 0) return {};
  return {teams.scratch_words()};
}

}  // namespace baracuda::cuda
