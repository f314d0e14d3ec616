// The two kernels that come first if a window is longer than a tile. In one, a warp totals a pair
// of pieces: its lanes go across a few columns, and then take the lines in turn. In the other, a
// thread merges the pieces of one tile's gap in one column.
#pragma once

#include "cuda/device/team.cuh"
#include "ops/rolling/cuda/config.cuh"

namespace baracuda::cuda {

// The total of every kApart-th line, from `first` and within `lines`.
template <typename Config, int kCount, int kApart, typename Index>
BARACUDA_INLINE auto total_of_chunk(const RollingArguments& arguments, Index origin, Index first,
                                    Range<Index> lines) {
  using A = typename Config::A;
  using Plain = typename Config::Plain;
  using Input = typename Config::Input;
  constexpr Index kColumns = Config::kLayout.columns;
  Input elements[kCount][Plain::kInputs];
#pragma unroll
  for (int k = 0; k < Plain::kInputs; ++k) {
    const Input* const from =
        pinned(static_cast<const Input*>(arguments.inputs[k]) + (origin + first * kColumns));
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      elements[i][k] = Config::missing();
      if (is_below<Index>(first - lines.begin + i * kApart, lines.size())) {
        elements[i][k] = load_element(from + i * kApart * i64(kColumns));
      }
    }
  }
  UnusualInputs<Plain, A> unusual;
  const auto line = [&](int i) {
    Fields<A, Plain::kInputs> inputs;
#pragma unroll
    for (int k = 0; k < Plain::kInputs; ++k) {
      inputs.at[k] = widened<A>(elements[i][k]);
      if (Plain::kScaledInputs >> k & 1) unusual.note(inputs.at[k]);
    }
    return inputs;
  };
  const auto plain = as_safe<Plain, A>(total_of_run<Plain, A>(kCount, line));
  return unusual.found() ? total_of_run<SafeOf<Plain>, A>(kCount, line) : plain;
}

template <typename Config>
BARACUDA_INLINE void total_pieces(const RollingArguments& arguments) {
  using Index = typename Config::Index;
  using Total = typename Config::SafeTotal;
  constexpr RollingTiles kTiles = Config::kLayout.tiles;
  constexpr Index kColumns = Config::kLayout.columns;
  constexpr int kAcross = Config::kPieceColumns, kDown = 32 / kAcross;
  constexpr int kCount = Config::Plain::kInputs == 1 ? 16 : 4;
  Index sample = Index(blockIdx.x) * (Config::kBlockThreads / 32) + threadIdx.x / 32;
  const Index column =
      split_off<ceil_div<i64>(kColumns, kAcross)>(sample) * kAcross + threadIdx.x % kAcross;
  const Index pair = split_off<kTiles.pairs()>(sample), start = kTiles.first_piece(pair);
  const bool exists = sample < arguments.batch && column < kColumns;
  const Index origin = exists ? sample * Index(kTiles.length * kColumns) + column : 0;
  const int member = threadIdx.x % 32 / kAcross;
#pragma unroll 1
  for (int which = 0; which < 2; ++which) {
    const Range<i64> own = kTiles.lines_of_piece(which);
    const Range<Index> lines{greatest<Index>(start + own.begin, 0),
                             least<Index>(start + own.end, exists ? kTiles.length : 0)};
    Total total = Total::empty();
#pragma unroll 1
    for (Index first = lines.begin + member; first < lines.end; first += kCount * kDown) {
      total = centred_merge(total,
                            total_of_chunk<Config, kCount, kDown>(arguments, origin, first, lines));
    }
    total =
        merged_in_warp<kDown, kAcross>(total, [](Total a, Total b) { return centred_merge(a, b); });
    if (exists && member == 0) {
      Config::pieces(arguments, sample)[(2 * pair + which) * kColumns + column] = total;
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
