#include "ops/rolling/cuda/backend.h"

#include <algorithm>
#include <stdexcept>

#include "cuda/kernel_source.h"
#include "ops/rolling/cuda/layout.h"

namespace baracuda::cuda {
namespace {

// These were measured on an H200.
constexpr i64 kBlockThreads = 256;
constexpr i64 kSharedBytes = 64 << 10;  // of a block. Every supported GPU has as many.
constexpr i64 kPieceBytes = 4;          // that a thread loads at once from a piece
constexpr i64 kHugeWindow = 1 << 15;    // past this, a narrow strip's long tiles save more

constexpr Kernel kRoll{"ops/rolling/cuda/roll.cuh", "roll_tiles", "RollingConfig"};
constexpr Kernel kPieces{"ops/rolling/cuda/gaps.cuh", "total_pieces", kRoll.config};
constexpr Kernel kGaps{kPieces.header, "total_gaps", kRoll.config};

// A run's prefixes must fit in registers, and the tables in shared memory.
i64 longest_run(const RollingCall& call) {
  const RollerFacts facts = roller_facts(call.op);
  const i64 bytes = facts.plain_words * call.word_bytes();
  return facts.inputs > 1 || bytes > 16 ? 5 : 15;
}

RollingLayout layout_for(const RollingCall& call, i64 threads) {
  const i64 longest = longest_run(call), most = least(call.window, longest);
  const i64 run = most == 2 ? 2 : (most - 1) | 1;
  const bool has_middle = call.window >= 2 * run;
  const i64 widest = threads / (call.window > kHugeWindow ? 64 : 8);
  const i64 across = least(call.columns, widest);
  const i64 runs = ceil_div(greatest(call.outputs, call.window), run);
  const i64 rounds = has_middle ? 1 : least(longest / run, runs);
  const i64 down = least(threads / across, ceil_div(runs, rounds));
  const RollerFacts facts = roller_facts(call.op);
  return {call.tiles(rounds * down * run, run),
          call.columns,
          int(across),
          int(down),
          facts.inputs,
          call.result_count,
          facts.safe_words};
}

// It decides the order of a sum, so it depends only on the shape and the types of a sample.
RollingLayout layout_of(const RollingCall& call) {
  for (i64 threads = kBlockThreads;; threads /= 2) {
    const RollingLayout layout = layout_for(call, threads);
    if (layout.words() * call.word_bytes() <= kSharedBytes) return layout;
  }
}

// It limits the registers, which the compiler would otherwise spend on the path that scales.
i64 resident_threads(const RollingCall& call, const RollingTiles& tiles) {
  const i64 prefix_bytes = tiles.run * roller_facts(call.op).plain_words * call.word_bytes();
  return kBlockThreads * (call.word_bytes() == 8 ? 2
                          : prefix_bytes > 128   ? 3
                          : tiles.gap() > 0      ? 4
                                                 : 5);
}

i64 scratch_words(const RollingCall& call, const RollingLayout& layout) {
  if (layout.tiles.gap() == 0) return 0;
  return (2 * layout.tiles.pairs() + layout.tiles.count()) * layout.total_words *
         call.word_bytes() / 4;
}

template <typename Buffer>
i64 vector_of(const RollingLayout& layout, const Buffer* buffers, int count, ElementType type) {
  i64 wanted = least<i64>(RollingLayout::kVector, kVectorBytes / byte_width(type));
  if (!layout.is_flat()) wanted = std::gcd(wanted, std::gcd<i64>(layout.columns, layout.across));
  for (int i = 0; i < count; ++i) wanted = aligned_elements(buffers[i], byte_width(type), wanted);
  return wanted;
}

std::string constants_of(const RollingLayout& layout) {
  const auto& [tiles, columns, across, down, inputs, results, total_words] = layout;
  const auto& [length, outputs, before, window, tile, run] = tiles;
  return "{" + listed({length, outputs, before, window, tile, run}) + "}, " +
         listed({columns, across, down, inputs, results, total_words});
}

}  // namespace

std::vector<KernelLaunch> RollingBackend::plan(const RollingCall& call, i64) {
  const RollingLayout layout = layout_of(call);
  const RollingTiles& tiles = layout.tiles;
  if (tiles.gap() > 0 && (call.scratch_bytes < 4 * call.columns * scratch_words(call, layout) ||
                          aligned_bytes(call.scratch) < call.word_bytes())) {
    throw std::invalid_argument("the scratch is too small for this window, or is not aligned");
  }
  const i64 team_bytes = layout.words() * call.word_bytes();
  const i64 teams =
      greatest<i64>(1, least(kBlockThreads / layout.members(), kSharedBytes / team_bytes));
  const i64 input_vector = vector_of(layout, call.inputs, layout.inputs, call.input_type);
  const i64 piece_across = least(kWarp, bit_ceil(call.columns));
  const i64 piece_vector =
      std::gcd(std::gcd(input_vector, call.columns),
               bit_floor(least(call.columns / kWarp, kPieceBytes / byte_width(call.input_type))));
  const double reach = (call.batch + 1.0) * (call.length + call.outputs) +
                       4.0 * (tiles.tile + call.window) + std::abs(call.before);

  KernelSource source;
  source.type("Roller", roller_facts(call.op).name)
      .type("Input", device_name(call.input_type))
      .type("Result", device_name(call.result_type))
      .type("Index", reach * call.columns < (1LL << 31) - (1 << 24) ? "i32" : "i64")
      .aggregate("cuda::RollingLayout", "kLayout", constants_of(layout))
      .constant("kTeams", teams)
      .constant("kInputVector", input_vector)
      .constant("kResultVector", vector_of(layout, call.results, layout.results, call.result_type))
      .constant("kTakesRoot", call.settings.takes_root)
      .constant("kHasDdof", call.settings.ddof != 0)
      .constant("kPieceAcross", piece_across)
      .constant("kPieceVector", piece_vector);

  std::vector<KernelLaunch> launches;
  const auto add = [&](const Kernel& kernel, i64 blocks, i64 threads) {
    launches.push_back(source.launch(kernel, "rolling", blocks, threads, RollingArguments{}));
  };
  if (tiles.gap() > 0) {
    const i64 warps =
        call.batch * tiles.pairs() * ceil_div(call.columns, piece_across * piece_vector);
    add(kPieces, ceil_div(warps * kWarp, kBlockThreads), kBlockThreads);
    add(kGaps, ceil_div(call.batch * tiles.count() * call.columns, kBlockThreads), kBlockThreads);
  }
  const i64 threads = whole_warps(teams * layout.members());
  source.shared_bytes(teams * team_bytes)
      .resident_blocks(resident_threads(call, tiles) / greatest<i64>(threads, 128));
  add(kRoll, ceil_div(call.batch * layout.tasks(), teams), threads);
  return launches;
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey RollingBackend::key_of(const RollingCall& call) {
  const auto& [op, settings, batch, length, outputs, columns, before, window, input_type,
               result_type, result_count, inputs, results, scratch_bytes, scratch] = call;
  PlanKey key;
  key.add(op, settings.takes_root, settings.ddof != 0, batch, length, outputs, columns, before,
          window, input_type, result_type, result_count, scratch_bytes, scratch);
  for (int i = 0; i < kMostRollingArrays; ++i) key.add(inputs[i], results[i]);
  return key;
}

void RollingBackend::set_buffers(const RollingCall& call, RollingArguments& arguments) {
  arguments = {{}, {}, call.scratch, call.batch, call.settings.min_count, call.settings.ddof};
  std::copy_n(call.inputs, kMostRollingArrays, arguments.inputs);
  std::copy_n(call.results, kMostRollingArrays, arguments.results);
}

std::vector<int64_t> RollingBackend::scratch(const RollingCall& call) {
  const i64 words = scratch_words(call, layout_of(call));
  if (words == 0) return {};
  return {words};
}

}  // namespace baracuda::cuda
