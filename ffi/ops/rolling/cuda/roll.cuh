// A team takes one tile of a strip of columns, which passes through shared memory. A thread owns
// one column of a run. It keeps the prefixes of the run's tail in registers, gets the middle from
// the other runs' totals, and then walks back through the head. A window shorter than two runs has
// no middle, and a thread then takes several runs in turn. Runs are odd, which avoids bank
// conflicts.
#pragma once

#include "ops/rolling/cuda/tables.cuh"

namespace baracuda::cuda {

// A thread's column in its team's tables.
template <typename A>
struct OwnColumn {
  const A *heads, *tails;
  A *results, *totals;
  int run, column;
  bool exists;
};

// The total of kCount totals, which lie kApart apart.
template <int kCount, int kApart, typename Total>
BARACUDA_INLINE Total total_of_totals(const Total* first) {
  Total total = *first;
#pragma unroll 8
  for (int i = 1; i < kCount; ++i) total = centred_merge(total, first[i * kApart]);
  return total;
}

// The total of the middle runs from this thread's on. Many runs are rolled over in groups, by the
// same method as lines are in runs. A few threads do that, and each takes a group.
template <typename Config, typename Total, typename A>
BARACUDA_INLINE Total middle_of(const OwnColumn<A>& own, Total* runs) {
  constexpr int kAcross = Config::kLayout.across, kDown = Config::kLayout.down;
  constexpr int kRuns = Config::kLayout.tiles.middle_runs(), kGroup = Config::kLayout.group();
  Total middle;
  __syncthreads();
  if constexpr (kGroup == 1) {
    middle = total_of_totals<kRuns, kAcross>(runs + own.run * kAcross);
  } else {
    constexpr int kGroups = kRuns / kGroup - 1, kHead = kRuns - 1 - kGroups * kGroup;
    Total* const middles = runs + Config::kLayout.run_totals();
    Total* const groups = middles + kDown * kAcross;
    const int first = own.run * kGroup;
    if (own.exists && first < kDown + (kGroups - 1) * kGroup) {
      groups[own.run * kAcross] =
          total_of_totals<kGroup, kAcross>(runs + (first + kHead) * kAcross);
    }
    __syncthreads();
    if (own.exists && first < kDown) {
      Total suffix = total_of_totals<kGroups, kAcross>(groups + own.run * kAcross);
      Total prefix = Total::empty();
#pragma unroll
      for (int i = kHead; i >= 0; --i) {
        if (i < kHead) suffix = centred_merge(suffix, runs[(first + i) * kAcross]);
        if (i < kGroup && first + i < kDown) middles[(first + i) * kAcross] = suffix;
      }
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (first + i >= kDown) break;
        prefix = centred_merge(prefix, runs[(first + kRuns - 1 + i) * kAcross]);
        middles[(first + i) * kAcross] = centred_merge(middles[(first + i) * kAcross], prefix);
      }
    }
    __syncthreads();
    middle = middles[own.run * kAcross];
  }
  __syncthreads();  // results overwrite the totals
  return middle;
}

template <typename Config, typename Used, typename A>
BARACUDA_INLINE void roll_runs(OwnColumn<A> own, typename Config::SafeTotal gap,
                               RollingSettings settings) {
  using Total = typename Used::template Total<A>;
  constexpr RollingLayout kLayout = Config::kLayout;
  constexpr int kRun = kLayout.tiles.run, kHead = kLayout.tiles.head_lines();
  constexpr int kAcross = kLayout.across, kDown = kLayout.down;
  constexpr int kRuns = kLayout.tiles.middle_runs(), kInputWords = kLayout.input_words();
  constexpr int kResultWords = kLayout.words_of(kLayout.tiles.tile), kResults = kLayout.results;
  const auto from = [](const A* first) {
    return [first](int line) {
      Fields<A, Used::kInputs> inputs;
#pragma unroll
      for (int k = 0; k < Used::kInputs; ++k)
        inputs.at[k] = first[k * kInputWords + line * kAcross];
      return inputs;
    };
  };
  Total* const totals = static_cast<Total*>(
      __builtin_assume_aligned(reinterpret_cast<Total*>(own.totals) + own.column,
                               least<int>(16, sizeof(Total) & -sizeof(Total))));
  if (kRuns > 0 && own.exists && own.run < kRuns) {
    totals[own.run * kAcross] =
        total_of_run<Used, A>(kRun, from(own.heads + (kHead + own.run * kRun) * kAcross));
  }
#pragma unroll
  for (int round = 0; round < kLayout.tiles.tile / (kRun * kDown); ++round) {
    const int first = (round * kDown + own.run) * kRun * kAcross;
    Total prefixes[kRun], middle = Total::empty();
    const Total tail = scan_run<Used, A>(kRun, from(own.tails + first),
                                         [&](int i, Total total) { prefixes[i] = total; });
    if constexpr (kRuns > 0) {
      if (own.exists) totals[(kRuns + own.run) * kAcross] = tail;
      middle = middle_of<Config>(own, totals);
    }
    if constexpr (kLayout.tiles.gap() > 0) middle = centred_merge(as_used<Used, A>(gap), middle);
    if (!own.exists) continue;
    finish_run<Used>(kRun, kHead, from(own.heads + first), middle, prefixes, settings,
                     [&](int i, auto values) {
#pragma unroll
                       for (int r = 0; r < kResults; ++r) {
                         own.results[r * kResultWords + first + i * kAcross] = values.at[r];
                       }
                     });
  }
}

// Apart, so that its registers are no burden to the usual path.
template <typename Config, typename A>
__noinline__ void roll_runs_with_scaling(OwnColumn<A> own, typename Config::SafeTotal gap,
                                         RollingSettings settings) {
  roll_runs<Config, SafeOf<typename Config::Plain>>(own, gap, settings);
}

template <typename Config>
BARACUDA_INLINE void roll_tiles(const RollingArguments& arguments) {
  using A = typename Config::A;
  using Plain = typename Config::Plain;
  constexpr RollingLayout kLayout = Config::kLayout;
  constexpr RollingTiles kTiles = kLayout.tiles;
  constexpr bool kHasGap = kTiles.gap() > 0;
  constexpr int kInputWords = kLayout.input_words(), kAcross = kLayout.across;
  using Heads = TileLines<Config, kTiles.length, kLayout.head_lines(), Config::kInputVector>;
  using Tails = TileLines<Config, kTiles.length, kTiles.tile, Config::kInputVector>;
  using Results = TileLines<Config, kTiles.outputs, kTiles.tile, Config::kResultVector>;

  const OwnTile<Config> tile(arguments);
  const Heads heads(tile, kTiles.first_head(tile.number));
  const Tails tails(tile, kTiles.first_tail(tile.number));
  const Results results(tile, tile.number * kTiles.tile);
  A* const table = reinterpret_cast<A*>(shared_memory) + tile.team * kLayout.words();
  A* const tail_table = table + kLayout.head_words();
  A* const result_table = table + Plain::kInputs * kInputWords;
  const int column = u32(tile.member) % kAcross;

  UnusualInputs<Plain, A> unusual;
  auto gap = Config::SafeTotal::empty();
  if (kHasGap && tile.exists && tile.column + column < kLayout.columns) {
    gap =
        Config::gaps(arguments, tile.sample)[tile.number * kLayout.columns + tile.column + column];
  }
#pragma unroll
  for (int k = 0; k < Plain::kInputs && tile.exists; ++k) {
    const auto note = [&](A x) {
      if (!kSame<typename Config::Input, Float16> && Plain::kScaledInputs >> k & 1) unusual.note(x);
    };
    const void* const array = arguments.inputs[k];
    const auto of_heads = heads.load(array, Config::missing());
    if constexpr (kHasGap) {
      tails.put(tails.load(array, Config::missing()), array, tail_table + k * kInputWords, note);
    }
    heads.put(of_heads, array, table + k * kInputWords, note);
  }
  if constexpr (kHasGap) note_total(unusual, gap);

  const A* const own_heads = table + heads.shift() + column;
  const OwnColumn<A> own{
      own_heads,
      kHasGap ? tail_table + tails.shift() + column : own_heads + kTiles.halo() * kAcross,
      result_table + results.shift() + column,
      result_table,
      int(u32(tile.member) / kAcross),
      column,
      tile.exists};
  const RollingSettings settings{arguments.min_count, Config::kHasDdof ? arguments.ddof : 0,
                                 Config::kTakesRoot, kIsHalf<typename Config::Result>};
  if (__syncthreads_or(unusual.found())) {
    roll_runs_with_scaling<Config>(own, gap, settings);
  } else {
    roll_runs<Config, Plain>(own, gap, settings);
  }
  __syncthreads();
#pragma unroll
  for (int r = 0; r < kLayout.results; ++r) {
    results.template store<typename Config::Result>(
        result_table + r * kLayout.words_of(kTiles.tile), arguments.results[r]);
  }
}

}  // namespace baracuda::cuda
