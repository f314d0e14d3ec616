// A team walks the whole axis, a tile at a time, while the next tile is loading. tiles.cuh says how
// its threads share a tile.
#pragma once

#include "ops/scan/cuda/tiles.cuh"

namespace baracuda::cuda {

template <typename Config>
BARACUDA_INLINE void scan(const ScanArguments& arguments) {
  using Total = typename Config::Total;
  constexpr int kVector = Config::kVector;
  const OwnSpan<Config> where(arguments, blockIdx.x);
  LoadedElements<Config> next;
  next.load(arguments, where.place_of(0));
  Total carries[kVector];
  BARACUDA_UNROLL
  for (Total& each : carries) each = Total::empty();
  BARACUDA_COLD_LOOP
  for (typename Config::Index tile = 0; tile < Config::kSpanTiles; ++tile) {
    const OwnElements<Config> own(next);
    if (Config::kSpanTiles > 1) next.load(arguments, where.place_of(tile + 1));
    Scanned<Total> scanned[kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) scanned[v].all = total_of_run<Config>(own.run(v));
    scan_in_team<Config, Config::kDown, Config::kAcross>(scanned, tile % 2, JoinTotals{});
    Total earlier[kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) {
      earlier[v] = joined(carries[v], scanned[v].before);
      carries[v].merge(scanned[v].all);
    }
    write_results(arguments, where.place_of(tile), own, earlier);
  }
}

}  // namespace baracuda::cuda
