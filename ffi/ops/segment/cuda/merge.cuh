// Finishes the segments that have several pieces. A block looks at segments that lie far apart,
// because long ones are often neighbours, and takes every kGroups-th strip of those that are long.
// A thread has one column. One warp merges a few pieces, and the whole block merges many.
#pragma once

#include "ops/segment/cuda/columns.cuh"
#include "ops/segment/softmax.h"

namespace baracuda::cuda {

template <typename Planned>
struct MergingConfig : GroupedConfig<Planned> {
  static constexpr int kGroups{Planned::kGroups};
  static constexpr bool kKeeps{
      Planned::kKeeps};  // whether the total goes to the first slot instead
};

// kMembers take the pieces in turn. Every thread of their warps must call it.
template <typename Config, int kMembers, typename Index>
BARACUDA_INLINE void merge_segment(const OwnColumns<Config>& own, Index segment) {
  using Total = typename Config::Total;
  constexpr i64 kApart = Config::kPiece * kMembers;
  const Range<Index> rows = own.rows_of(segment);
  const int member = threadIdx.x / Config::kAcross % kMembers;
  Total totals[1] = {Total::empty()};
  BARACUDA_COLD_LOOP
  for (i64 first = rows.begin + member * Config::kPiece; own.exists() && first < rows.end;
       first += kApart * Config::kUnroll) {
    Total loaded[Config::kUnroll];
    BARACUDA_UNROLL
    for (int i = 0; i < Config::kUnroll; ++i) {
      const i64 row = first + kApart * i;
      loaded[i] =
          row < rows.end ? bit_cast<Total>(*own.slot(row, row == rows.begin)) : Total::empty();
    }
    BARACUDA_UNROLL
    for (int i = 1; i < Config::kUnroll; ++i) loaded[0].merge(loaded[i]);
    totals[0].merge(loaded[0]);
  }
  merge_in_strided_team<Config, kMembers, Config::kAcross>(totals, MergeTotals{});
  if (member > 0 || !own.exists()) return;
  if constexpr (Config::kKeeps) {
    own.keep(rows.begin, true, totals);
  } else {
    own.write(segment, rows.size(), totals);
  }
}

template <typename Config>
BARACUDA_INLINE void merge_segments(const SegmentArguments& arguments) {
  using Index = typename Config::Index;
  using Own = OwnColumns<Config>;
  constexpr int kThreads = Config::kBlockThreads, kGroups = Config::kGroups;
  constexpr Index kStrips = ceil_div<i64>(Config::kStrips, kGroups);  // of a block
  constexpr i64 kWarpRows = 2 * Config::kDown * Config::kUnroll * Config::kPiece;
  const Index blocks = gridDim.x / kGroups / arguments.batch;
  Index block = blockIdx.x;
  const Index group = split_off<kGroups>(block), sample = block / blocks;
  const auto columns = [&](Index i) { return Own(arguments, sample, i * kGroups + group); };

  // Those for a warp fill it from the start, and those for the block from the end.
  __shared__ i32 found[kThreads];
  __shared__ u32 counts[2];
  for (Index first = block % blocks; first < arguments.segments; first += blocks * kThreads) {
    if (threadIdx.x < 2) counts[threadIdx.x] = 0;
    __syncthreads();
    const Index segment = first + blocks * threadIdx.x, rows = columns(0).rows_of(segment).size();
    if (rows > kWarpRows) {
      found[kThreads - 1 - atomicAdd(&counts[1], 1u)] = segment;
    } else if (rows > Config::kPiece) {
      found[atomicAdd(&counts[0], 1u)] = segment;
    }
    __syncthreads();
    wait_for_previous_kernel();
    if (Config::kKeeps) let_next_kernel_start();
    for (Index i = 0; i < counts[1] * kStrips; ++i) {
      merge_segment<Config, kThreads / Config::kAcross, Index>(columns(i % kStrips),
                                                               found[kThreads - 1 - i / kStrips]);
      __syncthreads();
    }
    for (Index i = threadIdx.x / 32; i < counts[0] * kStrips; i += kThreads / 32) {
      merge_segment<Config, Config::kDown, Index>(columns(i % kStrips), found[i / kStrips]);
    }
    __syncthreads();
  }
}

}  // namespace baracuda::cuda
