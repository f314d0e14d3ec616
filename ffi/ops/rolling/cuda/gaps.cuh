// The two kernels that come first if a window is longer than a tile. In one, a warp totals a pair
// of pieces: its lanes go across a few columns, and then take the lines in turn. In the other, a
// thread merges the pieces of one tile's gap in one column.
#pragma once

#include "cuda/device/team.cuh"
#include "ops/rolling/cuda/config.cuh"

namespace baracuda::cuda {

// Adds every kApart-th line from `first` on, but none past `end`, to the totals of some columns.
template <typename Config, int kCount, int kApart, typename Index, typename Total, int kVector>
BARACUDA_INLINE void add_chunk(const RollingArguments& arguments, Index origin, Index first,
                               Index end, Total (&totals)[kVector]) {
  using A = typename Config::A;
  using Plain = typename Config::Plain;
  using Input = typename Config::Input;
  constexpr i64 kColumns = Config::kLayout.columns;
  Fragment<Input, kVector> lines[kCount][Plain::kInputs];
#pragma unroll
  for (int k = 0; k < Plain::kInputs; ++k) {
    const Input* const from =
        pinned(static_cast<const Input*>(arguments.inputs[k]) + (origin + first * Index(kColumns)));
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      lines[i][k].fill(Config::missing());
      if (i * kApart < end - first) lines[i][k].load_all(from + i * kApart * kColumns);
    }
  }
#pragma unroll
  for (int column = 0; column < kVector; ++column) {
    UnusualInputs<Plain, A> unusual;
    const auto line = [&](int i) {
      Fields<A, Plain::kInputs> inputs;
#pragma unroll
      for (int k = 0; k < Plain::kInputs; ++k) {
        inputs.at[k] = lines[i][k].template get_widened<A>(column);
        if (Plain::kScaledInputs >> k & 1) unusual.note(inputs.at[k]);
      }
      return inputs;
    };
    Total chunk = as_safe<Plain, A>(total_of_run<Plain, A>(kCount, line));
    if (__builtin_expect(unusual.found(), 0)) chunk = total_of_run<SafeOf<Plain>, A>(kCount, line);
    totals[column] = centred_merge(totals[column], chunk);
  }
}

template <typename Config>
BARACUDA_INLINE void total_pieces(const RollingArguments& arguments) {
  using Index = typename Config::Index;
  using Total = typename Config::SafeTotal;
  constexpr RollingTiles kTiles = Config::kLayout.tiles;
  constexpr Index kColumns = Config::kLayout.columns;
  constexpr int kAcross = Config::kPieceAcross, kDown = 32 / kAcross;
  constexpr int kVector = Config::kPieceVector, kCount = Config::Plain::kInputs == 1 ? 16 : 4;
  Index sample = Index(blockIdx.x) * (Config::kBlockThreads / 32) + threadIdx.x / 32;
  const Index strip = split_off<ceil_div<i64>(kColumns, kAcross * kVector)>(sample);
  const Index column = (strip * kAcross + threadIdx.x % kAcross) * kVector;
  const Index pair = split_off<kTiles.pairs()>(sample), start = kTiles.first_piece(pair);
  const bool exists = sample < arguments.batch && column < kColumns;
  const Index origin = exists ? sample * Index(kTiles.length * kColumns) + column : 0;
  const int member = threadIdx.x % 32 / kAcross;
  Total totals[kVector];
#pragma unroll
  for (Total& each : totals) each = Total::empty();
#pragma unroll 1
  for (int which = 0; which < 2; ++which) {
    const Range<i64> lines = kTiles.lines_of_piece(which);
    const Index end = least<Index>(start + lines.end, exists ? kTiles.length : 0);
#pragma unroll 1
    for (Index first = greatest<Index>(start + lines.begin, 0) + member; first < end;
         first += kCount * kDown) {
      add_chunk<Config, kCount, kDown>(arguments, origin, first, end, totals);
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const Total total = merged_in_warp<kDown, kAcross>(
          totals[i], [](Total a, Total b) { return centred_merge(a, b); });
      if (exists && member == 0) {
        Config::pieces(arguments, sample)[(2 * pair + which) * kColumns + column + i] = total;
      }
    }
  }
}

template <typename Config>
BARACUDA_INLINE void total_gaps(const RollingArguments& arguments) {
  using Index = typename Config::Index;
  constexpr RollingTiles kTiles = Config::kLayout.tiles;
  constexpr Index kColumns = Config::kLayout.columns;
  Index sample = Index(blockIdx.x) * Config::kBlockThreads + threadIdx.x;
  const Index column = split_off<kColumns>(sample), tile = split_off<kTiles.count()>(sample);
  if (sample >= arguments.batch) return;
  const auto* const pieces = Config::pieces(arguments, sample) + column;
  Config::gaps(arguments, sample)[tile * kColumns + column] =
      total_of_gap(kTiles, tile, [pieces](i64 piece) { return pieces[piece * kColumns]; });
}

}  // namespace baracuda::cuda
