// Reads a long axis once. A block is one team, which holds a span of one tile, as tiles.cuh
// says. It posts the span's total, and waits for those of the earlier spans.
//
// Totals merge in a fixed tree, so their bits do not depend on timing. A *unit* of level 0 is a
// span, and one of the next level is kDown units. At each level, every member waits for one earlier
// unit of the same parent. The last span of a unit posts its total.
//
// Blocks take their spans in the order in which they start, so none waits for one that cannot run.
#pragma once

#include "ops/scan/cuda/tiles.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct SpansConfig : ScanConfig<Planned> {
  static constexpr int kLevels{Planned::kLevels};
  static constexpr i64 kUnits{Planned::kUnits};  // of all levels
  static constexpr int kWords = sizeof(typename ScanConfig<Planned>::Total) / 4;
};

// The *board* is a count of the blocks that have started, and then the totals of all units. Each
// word of a total lies beside a flag, and one store writes both.
template <typename Config>
BARACUDA_INLINE void clear_board(const ScanArguments& arguments) {
  let_next_kernel_start();
  const i64 at = i64(blockIdx.x) * Config::kBlockThreads + threadIdx.x;
  if (at <= arguments.batch * Config::kUnits * Config::kColumns * Config::kWords) {
    static_cast<u64*>(arguments.board)[at] = 0;
  }
}

// Replaces the totals of a span with those of all earlier spans. Every thread must call it.
template <typename Config>
BARACUDA_INLINE void look_back(const ScanArguments& arguments, const OwnSpan<Config>& where,
                               typename Config::Total (&totals)[Config::kVector]) {
  using Total = typename Config::Total;
  constexpr int kVector = Config::kVector, kWords = Config::kWords, kDown = Config::kDown;
  const auto posted = [&](i64 unit) {
    const i64 column = (where.sample * Config::kUnits + unit) * Config::kColumns + where.column;
    return static_cast<volatile u64*>(arguments.board) + 1 + column * kWords;
  };
  Total through[kVector];  // from the start of this span's unit
  BARACUDA_UNROLL
  for (int v = 0; v < kVector; ++v) {
    through[v] = totals[v];
    totals[v] = Total::empty();
  }
  u32 unit = where.span;
  i64 lower_units = 0, units = Config::kSpans;
  bool posts = where.exists && where.member == 0;
  BARACUDA_UNROLL
  for (int level = 0; level < Config::kLevels; ++level) {
    const int earlier = unit % kDown;
    BARACUDA_UNROLL
    for (int i = 0; i < kVector * kWords; ++i) {
      const u32 word = bit_cast<WordsOf<Total>>(through[i / kWords]).at[i % kWords];
      if (posts) posted(lower_units + unit)[i] = u64(1) << 32 | word;
    }
    WordsOf<Total> read[kVector];
    BARACUDA_UNROLL
    for (auto& each : read) each = bit_cast<WordsOf<Total>>(Total::empty());
    for (bool waits = where.exists && where.member < earlier; waits;) {
      u32 flags = 1;
      BARACUDA_UNROLL
      for (int i = 0; i < kVector * kWords; ++i) {
        const u64 entry = posted(lower_units + unit - earlier + where.member)[i];
        read[i / kWords].at[i % kWords] = entry;
        flags &= entry >> 32;
      }
      waits = flags == 0;
    }
    Scanned<Total> scanned[kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) scanned[v].all = bit_cast<Total>(read[v]);
    scan_in_team<Config, kDown, Config::kAcross>(scanned, (level + 1) % 2, JoinTotals{});
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) {
      totals[v] = joined(scanned[v].all, totals[v]);
      through[v] = joined(scanned[v].all, through[v]);
    }
    posts &= earlier == kDown - 1;
    unit /= kDown;
    lower_units += units;
    units = ceil_div<i64>(units, kDown);
  }
}

template <typename Config>
BARACUDA_INLINE void scan_spans(const ScanArguments& arguments) {
  using Total = typename Config::Total;
  constexpr int kVector = Config::kVector;
  __shared__ u32 block;
  wait_for_previous_kernel();
  if (threadIdx.x == 0) block = atomicAdd(static_cast<u32*>(arguments.board), 1u);
  __syncthreads();
  const OwnSpan<Config> where(arguments, block);

  LoadedElements<Config> loaded;
  loaded.load(arguments, where.place_of(0));
  OwnElements<Config> own(loaded);
  Scanned<Total> scanned[kVector];
  BARACUDA_UNROLL
  for (int v = 0; v < kVector; ++v) scanned[v].all = total_of_run<Config>(own.run(v));
  scan_in_team<Config, Config::kDown, Config::kAcross>(scanned, 0, JoinTotals{});
  Total totals[kVector];
  BARACUDA_UNROLL
  for (int v = 0; v < kVector; ++v) totals[v] = scanned[v].all;
  look_back(arguments, where, totals);
  BARACUDA_UNROLL
  for (int v = 0; v < kVector; ++v) totals[v].merge(scanned[v].before);
  own.read_again();
  write_results(arguments, where.place_of(0), own, totals);
}

}  // namespace baracuda::cuda
