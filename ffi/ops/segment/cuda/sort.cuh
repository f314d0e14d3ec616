// One pass of a stable radix sort by id, which takes a *digit* of up to 9 bits. A block has a
// *tile* of rows, and a warp a run of those, 32 at a time. Each row carries a *payload*: its number
// or its value.
//
// `count_digits` counts each tile's digits, and `scan_digits` sums those over the earlier tiles.
// `move_rows` sorts a tile in shared memory, and writes each digit's rows as one run. It sums the
// counts of a few tiles itself, and needs none if there is only one.
#pragma once

#include "base/totals.h"
#include "cuda/device/config.cuh"
#include "cuda/device/fragment.cuh"
#include "cuda/device/team.cuh"
#include "ops/reduce/cuda/accumulate.cuh"
#include "ops/segment/cuda/arguments.h"

namespace baracuda::cuda {

template <typename Planned>
struct SortConfig : KernelConfig<Planned, GroupArguments> {
  using Count = typename Planned::Count;  // of a sample's rows
  using Payload = If<Planned::kPayloadBytes == 8, u64, BitsOf<Planned::kPayloadBytes>>;
  using Sum = PlainTotal<Count, Addition, 0>;
  static constexpr int kEach{Planned::kEach};  // rows of a thread
  static constexpr int kTile = kEach * Planned::kBlockThreads;
  static constexpr int kMostBins = 1 << kMostDigitBits;
};

// The scratch holds two arrays of keys, one of payloads, and the counts. Passes go back and forth,
// so that the last one leaves the keys first in the scratch, and the payloads in the result.
template <typename Config>
struct SortPass {
  using Index = typename Config::Index;
  using Count = typename Config::Count;
  using Payload = typename Config::Payload;

  BARACUDA_INLINE SortPass(const GroupArguments& arguments, Index sample)
      : arguments(arguments),
        all(arguments.batch * arguments.rows),
        first(sample * arguments.rows),
        tiles(tiles_of(arguments)),
        bins(1 << arguments.bits),
        counts(reinterpret_cast<Count*>(
                   arguments.scratch +
                   round_up<Index>(all * (2 + ceil_div<int>(sizeof(Payload), 4)), 4)) +
               sample * (tiles + 1) * bins) {}

  BARACUDA_INLINE static Index tiles_of(const GroupArguments& arguments) {
    return ceil_div<Index>(arguments.rows, Config::kTile);
  }

  BARACUDA_INLINE u32* keys(int passes_left) const {
    return arguments.scratch + passes_left % 2 * all + first;
  }
  BARACUDA_INLINE Payload* payloads(int passes_left) const {
    void* const array = passes_left % 2 ? arguments.scratch + 2 * all : arguments.sorted;
    return static_cast<Payload*>(array) + first;
  }
  BARACUDA_INLINE int digit_of(u32 key) const { return key >> arguments.shift & (bins - 1); }

  BARACUDA_INLINE int size_of(Index tile) const {
    return least<Index>(arguments.rows - tile * Config::kTile, Config::kTile);
  }

  // A thread's rows lie 32 apart in their tile.
  BARACUDA_INLINE static int first_place() {
    return threadIdx.x / 32 * Config::kEach * 32 + threadIdx.x % 32;
  }
  BARACUDA_INLINE bool has(Index tile, int i) const {
    return 32 * i < size_of(tile) - first_place();
  }

  BARACUDA_INLINE void load_ids(Index tile, u32 (&own)[Config::kEach]) const {
    load(arguments.shift == 0 ? arguments.ids + first : keys(arguments.passes_left + 1), tile, own);
  }

  // Ids out of range become one key.
  BARACUDA_INLINE u32 key_of(u32 id) const { return least<u32>(id, arguments.segments); }

  BARACUDA_INLINE void load_payloads(Index tile, Payload (&own)[Config::kEach]) const {
    if (arguments.shift == 0 && !arguments.values) {
      BARACUDA_UNROLL
      for (int i = 0; i < Config::kEach; ++i)
        own[i] = tile * Config::kTile + first_place() + 32 * i;
    } else {
      const auto* const values = static_cast<const Payload*>(arguments.values);
      load(arguments.shift == 0 ? values + first : payloads(arguments.passes_left + 1), tile, own);
    }
  }

  // It repeats the last row, because the compiler would wait for each conditional load in turn.
  template <typename T>
  BARACUDA_INLINE void load(const T* of_sample, Index tile, T (&own)[Config::kEach]) const {
    const T* const from = pinned(of_sample + tile * Config::kTile);
    BARACUDA_UNROLL
    for (int i = 0; i < Config::kEach; ++i) {
      own[i] = __ldca(from + least<u32>(first_place() + 32 * i, size_of(tile) - 1));
    }
  }

  const GroupArguments& arguments;
  const Index all, first, tiles;
  const int bins;
  Count* const counts;  // of each tile and digit. The scan adds a last row for all tiles.
};

template <typename Config>
BARACUDA_INLINE void count_digits(const GroupArguments& arguments) {
  using Index = typename Config::Index;
  using Pass = SortPass<Config>;
  const Index tile = blockIdx.x % Pass::tiles_of(arguments);
  const Pass pass(arguments, blockIdx.x / Pass::tiles_of(arguments));
  __shared__ u32 counts[Config::kMostBins + 1];  // the last is for places past the end
  for_each_item<Config, Config::kMostBins>([&](int bin, int) { counts[bin] = 0; });
  __syncthreads();
  wait_for_previous_kernel();
  let_next_kernel_start();
  u32 keys[Config::kEach];
  pass.load_ids(tile, keys);
  BARACUDA_UNROLL
  for (int i = 0; i < Config::kEach; ++i) {
    atomicAdd(&counts[pass.has(tile, i) ? pass.digit_of(pass.key_of(keys[i])) : Config::kMostBins],
              1u);
  }
  __syncthreads();
  for_each_item<Config, Config::kMostBins>([&](int bin, int) {
    if (bin < pass.bins) pass.counts[tile * pass.bins + bin] = counts[bin];
  });
}

// A block takes kScannedBins digits, and a thread 16 tiles of one of them in each round.
template <typename Config>
BARACUDA_INLINE void scan_digits(const GroupArguments& arguments) {
  using Index = typename Config::Index;
  using Count = typename Config::Count;
  constexpr int kEach = 16, kMembers = Config::kBlockThreads / kScannedBins;
  const int blocks = (1 << arguments.bits) / kScannedBins, member = threadIdx.x / kScannedBins;
  const SortPass<Config> pass(arguments, blockIdx.x / blocks);
  Count* const counts =
      pass.counts + blockIdx.x % blocks * kScannedBins + threadIdx.x % kScannedBins;
  wait_for_previous_kernel();
  let_next_kernel_start();
  Count carry = 0;
  BARACUDA_COLD_LOOP
  for (Index round = 0; round * kMembers * kEach <= pass.tiles; ++round) {
    const Index first = (round * kMembers + member) * kEach;
    Count own[kEach];
    Scanned<typename Config::Sum> scanned[1] = {};
    BARACUDA_UNROLL
    for (int i = 0; i < kEach; ++i) {
      own[i] = first + i < pass.tiles ? counts[(first + i) * pass.bins] : 0;
      scanned[0].all.value += own[i];
    }
    scan_in_team<Config, kMembers, kScannedBins>(scanned, round % 2, MergeTotals{});
    Count earlier = carry + scanned[0].before.value;
    carry += scanned[0].all.value;
    BARACUDA_UNROLL
    for (int i = 0; i < kEach; ++i) {
      if (first + i <= pass.tiles) counts[(first + i) * pass.bins] = earlier;
      earlier += own[i];
    }
  }
}

// The number of the warp's earlier rows with this digit. Every lane must call it. `lanes` has a
// zero for each digit, where those with that digit meet. A ballot for each bit would be slower.
BARACUDA_INLINE int rank_in_warp(int digit, u16* counts, u32* lanes) {
  atomicOr(lanes + digit, 1u << threadIdx.x % 32);
  __syncwarp();
  const u32 equals = lanes[digit];
  const int lane = threadIdx.x % 32, rank = counts[digit] + __popc(equals & ((1u << lane) - 1));
  __syncwarp();
  if (equals >> lane == 1) {
    counts[digit] = rank + 1;
    lanes[digit] = 0;
  }
  __syncwarp();
  return rank;
}

template <typename Config>
BARACUDA_INLINE void move_rows(const GroupArguments& arguments) {
  using Index = typename Config::Index;
  using Count = typename Config::Count;
  using Payload = typename Config::Payload;
  using Pass = SortPass<Config>;
  constexpr int kEach = Config::kEach, kThreads = Config::kBlockThreads, kWarps = kThreads / 32;
  constexpr int kBins = Config::kMostBins, kOwnBins = kBins / kThreads;
  const Index tile = blockIdx.x % Pass::tiles_of(arguments);
  const Pass pass(arguments, blockIdx.x / Pass::tiles_of(arguments));
  const int size = pass.size_of(tile), warp = threadIdx.x / 32;
  const bool has_rows = warp * kEach * 32 < size;

  // First counts, and then places in the sorted tile. A word holds both of a thread's bins.
  __shared__ u32 pairs[kWarps][kThreads];
  u16* const of_warp = reinterpret_cast<u16*>(pairs[warp]);
  __shared__ Count shifts[kBins];              // from such a place to that in the sample
  __shared__ u32 sorted_keys[kWarps * kBins];  // before that, the lanes of each digit
  __shared__ Payload sorted_payloads[Config::kTile];
  static_assert(kOwnBins == 2 && Config::kTile <= kWarps * kBins);
  BARACUDA_UNROLL
  for (auto& each : pairs) each[threadIdx.x] = 0;
  for_each_item<Config, kWarps * kBins>([&](int i, int) { sorted_keys[i] = 0; });
  __syncthreads();
  wait_for_previous_kernel();
  let_next_kernel_start();

  u32 keys[kEach];
  Payload payloads[kEach];
  int ranks[kEach];
  pass.load_ids(tile, keys);
  pass.load_payloads(tile, payloads);
  Count earlier[kOwnBins] = {}, in_sample[kOwnBins] = {};
  if (threadIdx.x * kOwnBins < pass.bins && pass.tiles > 1) {
    const auto counts_of = [&](Index number) {
      Fragment<Count, kOwnBins> counts;
      counts.template load_chunk<false>(pass.counts +
                                        (number * pass.bins + threadIdx.x * kOwnBins));
      return counts;
    };
    if (pass.tiles > kFewTiles) {
      const auto before = counts_of(tile), all = counts_of(pass.tiles);
      BARACUDA_UNROLL
      for (int i = 0; i < kOwnBins; ++i) earlier[i] = before.get(i), in_sample[i] = all.get(i);
    } else {
#pragma unroll 8
      for (int other = 0; other < pass.tiles; ++other) {
        const auto counts = counts_of(other);
        BARACUDA_UNROLL
        for (int i = 0; i < kOwnBins; ++i) {
          in_sample[i] += counts.get(i);
          if (other < tile) earlier[i] += counts.get(i);
        }
      }
    }
  }
  if (has_rows) {
    BARACUDA_UNROLL
    for (int i = 0; i < kEach; ++i) {
      keys[i] = pass.has(tile, i) ? pass.key_of(keys[i]) : ~0u;  // which stays last
      ranks[i] = rank_in_warp(pass.digit_of(keys[i]), of_warp, sorted_keys + warp * kBins);
    }
  }
  __syncthreads();

  u32 pair = 0;
  BARACUDA_UNROLL
  for (const auto& each : pairs) pair += each[threadIdx.x];
  Scanned<typename Config::Sum> lower[2] =
      {};  // the rows with lower digits, in the tile and in all
  lower[0].all.value = u16(pair) + (pair >> 16);
  lower[1].all.value = in_sample[0] + in_sample[1];
  scan_in_team<Config, kThreads, 1>(lower, 0, MergeTotals{});
  const int in_tile[] = {int(lower[0].before.value), int(lower[0].before.value) + u16(pair)};
  BARACUDA_UNROLL
  for (int i = 0; i < kOwnBins; ++i) {
    const Count start = lower[1].before.value + i * in_sample[0] + earlier[i];
    shifts[threadIdx.x * kOwnBins + i] = pass.tiles == 1 ? 0 : start - in_tile[i];
  }
  pair = in_tile[0] | in_tile[1] << 16;
  BARACUDA_UNROLL
  for (auto& each : pairs) {
    const u32 counts = each[threadIdx.x];
    each[threadIdx.x] = pair;
    pair += counts;
  }
  __syncthreads();

  if (has_rows) {
    BARACUDA_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int place = of_warp[pass.digit_of(keys[i])] + ranks[i];
      sorted_keys[place] = keys[i];
      sorted_payloads[place] = payloads[i];
    }
  }
  __syncthreads();
  Count places[kEach];
  u32* const to_keys = pinned(pass.keys(arguments.passes_left));
  Payload* const to_payloads = pinned(pass.payloads(arguments.passes_left));
  for_each_item<Config, Config::kTile>([&](int place, int i) {
    keys[i] = sorted_keys[place];
    payloads[i] = sorted_payloads[least(place, size - 1)];
    places[i] = shifts[pass.digit_of(keys[i])] + place;
  });
  for_each_item<Config, Config::kTile>([&](int place, int i) {
    if (place < size) __stwb(to_keys + places[i], keys[i]);
    if (place < size) __stwb(to_payloads + places[i], payloads[i]);
  });
}

}  // namespace baracuda::cuda
