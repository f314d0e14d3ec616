// Forward pooling with any window. A team of threads takes one window; its members take turns over
// the window's columns and rows, and merge their parts in a fixed tree. Each member is kLanes
// threads side by side, with kVector channels each. Where the shape allows, narrow pixels are taken
// whole, in runs of kRun along the row, or first staged flat in shared memory, by whole samples.
// A huge window has kPieces teams, whose parts a second kernel merges. The order of a sum depends
// on one sample's shape alone.
#pragma once

#include "cuda/device/flat_copy.cuh"
#include "cuda/device/team.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct DirectForwardConfig : PoolConfig<Planned> {
  using Sum = typename Planned::Sum;  // wider than the accumulator for a long sum
  static constexpr i64 kChannels{Planned::kChannels};
  static constexpr int kVector{Planned::kVector};
  static constexpr int kRun{Planned::kRun};
  static constexpr int kLanes{Planned::kLanes};
  static constexpr int kTeam{Planned::kTeam};  // members
  static constexpr int kPieces{Planned::kPieces};
  static constexpr int kBlockTeams{Planned::kBlockTeams};
  static constexpr int kMembersAcross{
      Planned::kMembersAcross};  // of all the pieces' members, those side by side along w
  static constexpr int kUnrollRows{
      Planned::kUnrollRows};  // this by the next is the loads that a thread has in flight
  static constexpr int kUnrollColumns{Planned::kUnrollColumns};
  static constexpr int kInputChunk{Planned::kInputChunk};    // elements of x that move at once
  static constexpr int kOutputChunk{Planned::kOutputChunk};  // the same for y and what is saved
  static constexpr int kStagedSamples{
      Planned::kStagedSamples};  // in shared memory; 0 to read x in place
};

// One output of one sample, and where its window lies.
template <typename Config>
struct OutputPlace {
  using Index = typename Config::Index;
  static constexpr Index kChannels = Config::kChannels;

  Windows<Index> windows;
  Index pixel, channel;  // pixels are numbered over the whole batch
  Index sample, od, oh, ow;

  BARACUDA_INLINE OutputPlace(const PoolArguments& arguments, Index pixel, Index channel)
      : pixel(pixel), channel(channel) {
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    using Unsigned = UnsignedOf<Index>;
    const Unsigned row = Unsigned(pixel) / kWindows.w.outputs, plane = row / kWindows.h.outputs;
    ow = Unsigned(pixel) % kWindows.w.outputs;
    oh = row % kWindows.h.outputs;
    od = plane % kWindows.d.outputs;
    sample = plane / kWindows.d.outputs;
    windows = Windows<Index>(kWindows).of_plane(arguments.samples, sample * kChannels + channel);
  }

  BARACUDA_INLINE Index element() const { return pixel * kChannels + channel; }
};

template <typename Config>
using DirectPart = Partial<typename Config::Sum, u32>;

// Finishes the totals of kCount neighbouring channels, and stores the results.
template <typename Config, int kCount>
BARACUDA_INLINE void write_results(const PoolArguments& arguments, const OutputPlace<Config>& place,
                                   const DirectPart<Config> (&totals)[kCount]) {
  using Reduce = WindowReduction<Config>;
  typename Reduce::Part results[kCount];
  constexpr int kChunk = least(kCount, Config::kOutputChunk);
  Fragment<typename Config::SavedElement, kCount, kChunk> saved;
  auto* const own_saved =
      static_cast<typename Config::SavedElement*>(arguments.saved) + place.element();
  if constexpr (Config::kIsTangent && Config::kSaves != Saved::kNothing) saved.load_all(own_saved);
  u32 unsafe = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    bool needs_retry;
    if constexpr (Config::kIsTangent) {
      results[i].value = Reduce::tangent(totals[i].value, saved, i, arguments.p, needs_retry);
    } else {
      needs_retry = Reduce::needs_retry(totals[i].value, arguments.p);
      results[i] =
          Reduce::finished(totals[i], place.windows, place.od, place.oh, place.ow, arguments.p);
      saved.set(i, Reduce::saved(results[i]));
    }
    unsafe |= u32(needs_retry) << i;
  }
  Fragment<typename Config::Output, kCount, kChunk> y;
  y.set_rounded([&](int i) { return results[i].value; });
  y.store_all(static_cast<typename Config::Output*>(arguments.result) + place.element());
  if constexpr (Config::kWritesSaved) saved.store_all(own_saved);
  for (; unsafe != 0; unsafe &= unsafe - 1) {
    Reduce::retry_with_scaling(arguments, place.windows, Config::kChannels, place.sample, place.od,
                               place.oh, place.ow, place.channel + __ffs(unsafe) - 1);
  }
}

// Reduces one member's taps. `source` points at its first channel, in the first pixel of its
// sample. So does `x`, for a tangent.
template <typename Config>
BARACUDA_INLINE void reduce_taps(const typename Config::Input* source,
                                 const typename Config::Input* x, const OutputPlace<Config>& place,
                                 int member, double p,
                                 DirectPart<Config> (&totals)[Config::kVector]) {
  using Reduce = WindowReduction<Config>;
  using Reducer = typename Config::Reducer;
  using Index = typename Config::Index;
  constexpr int kVector = Config::kVector, kRun = Config::kRun, kAcross = Config::kMembersAcross;
  constexpr int kDown = Config::kTeam * Config::kPieces / kAcross;
  constexpr int kRows = Config::kUnrollRows, kColumns = Config::kUnrollColumns;
  constexpr int kTurn = kAcross * kRun;  // columns from one run of a member to its next
  constexpr i64 kColumnStride = kTurn * Config::kWindows.w.dilation * Config::kChannels;
  constexpr bool kOnePlane = Config::kWindows.d.window == 1;
  constexpr bool kOneRoundWide = kTurn * kColumns >= Config::kWindows.w.window;
  static_assert(kRows == 1 || kOneRoundWide, "taps must be met in rising order");

  const WindowAxis<Index>&d = place.windows.d, &h = place.windows.h, &w = place.windows.w;
  const Range<Index> planes = d.real_taps(place.od), rows = h.real_taps(place.oh);
  const Range<Index> columns = w.real_taps(place.ow);
  const Index id = d.start(place.od), ih = h.start(place.oh), iw = w.start(place.ow);
  const Index row_count = planes.size() * rows.size();
  const Index first_row = member / kAcross, first_column = columns.begin + member % kAcross * kRun;
  if (first_row >= row_count || first_column >= columns.end) return;

  // Rows are numbered through all of the window's planes.
  const auto kd_of = [&](Index row) { return planes.begin + (kOnePlane ? 0 : row / rows.size()); };
  const auto kh_of = [&](Index row) { return rows.begin + (kOnePlane ? row : row % rows.size()); };
#pragma unroll
  for (int v = 0; v < kVector; ++v) {
    totals[v].tap = place.windows.tap(kd_of(first_row), kh_of(first_row), first_column);
  }

  const auto reduce_round = [&](Index row, Index kw, auto is_whole) {
    // All loads come first, so that they are in flight together.
    Fragment<typename Config::Input, kRun * kVector, Config::kInputChunk> loaded[kRows][kColumns],
        of_x[kRows][kColumns];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const bool exists = r == 0 || row + r * kDown < row_count;
      const Index own = exists ? row + r * kDown : row;
      const Index at = place.windows.index(id + kd_of(own) * d.dilation,
                                           ih + kh_of(own) * h.dilation, iw + kw * w.dilation) *
                       Index(Config::kChannels);
      const auto* const from = source + at;
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        loaded[r][c].fill(Reduce::outside());
        if constexpr (Config::kIsTangent) of_x[r][c].fill({});
        if (!exists || (!is_whole() && kw + c * kTurn >= columns.end)) continue;
        if constexpr (Config::kStagedSamples > 0) {
          loaded[r][c].set(0, from[c * kColumnStride]);
        } else {
          loaded[r][c].load_all(from + c * kColumnStride);
          if constexpr (Config::kIsTangent) of_x[r][c].load_all(x + at + c * kColumnStride);
        }
      }
    }
    const auto lifted = [&](int r, int c, int i) {
      if constexpr (Config::kIsTangent) {
        return Reduce::lifted(loaded[r][c].get(i), of_x[r][c].get(i), p);
      } else {
        return Reduce::lifted(loaded[r][c].get(i), p);
      }
    };
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const u32 first_tap =
          place.windows.template as<u32>().tap(kd_of(row + r * kDown), kh_of(row + r * kDown), kw);
#pragma unroll
      for (int v = 0; v < kVector; ++v) {
        typename Reduce::Part part{lifted(r, 0, v), 0};
#pragma unroll
        for (int i = 1; i < kColumns * kRun; ++i) {
          const int c = i / kRun, in_run = i % kRun;
          part = merge_in_order<Reducer>(
              part, {lifted(r, c, in_run * kVector + v), u32(c * kTurn + in_run)});
        }
        totals[v] = merge_in_order<Reducer>(totals[v], {part.value, first_tap + part.tap});
        // Parts pass through memory, where the compiler cannot see that no one reads their taps.
        if (Config::kSaves != Saved::kOffsets) totals[v].tap = 0;
      }
    }
  };

#pragma unroll 1
  for (Index row = first_row; row < row_count; row += kRows * kDown) {
    Index kw = first_column;
    if constexpr (!kOneRoundWide) {  // a long row checks bounds in its last round alone
#pragma unroll 1
      for (; kw + (kColumns - 1) * kTurn < columns.end; kw += kColumns * kTurn) {
        reduce_round(row, kw, [] { return true; });
      }
    }
    if (kw < columns.end) reduce_round(row, kw, [] { return false; });
  }
}

template <typename Config>
struct MergeParts {
  BARACUDA_INLINE DirectPart<Config> operator()(DirectPart<Config> a, DirectPart<Config> b) const {
    return merge<typename Config::Reducer>(a, b);
  }
};

template <typename Config>
BARACUDA_INLINE void pool_forward_direct(const PoolArguments& arguments) {
  using Index = typename Config::Index;
  using Unsigned = UnsignedOf<Index>;
  constexpr int kVector = Config::kVector, kLanes = Config::kLanes, kTeam = Config::kTeam;
  constexpr Index kChannels = Config::kChannels, kSample = Config::kWindows.inputs() * kChannels;
  constexpr Index kGroups = ceil_div<i64>(kChannels, kLanes * kVector);
  constexpr Index kOutputs = Config::kWindows.outputs();

  const int member = threadIdx.x / kLanes % kTeam, team_in_block = threadIdx.x / (kLanes * kTeam);
  const Unsigned team = Unsigned(blockIdx.x) * Config::kBlockTeams + team_in_block;
  const int piece = team / kGroups % Config::kPieces;
  const Index pixel = team / kGroups / Config::kPieces;
  const Index channel = (team % kGroups * kLanes + threadIdx.x % kLanes) * kVector;
  const bool works = team_in_block < Config::kBlockTeams && channel < kChannels &&
                     pixel < Index(arguments.batch) * kOutputs;
  const OutputPlace<Config> place(arguments, works ? pixel : 0, works ? channel : 0);

  using Input = typename Config::Input;
  const auto* source = static_cast<const Input*>(arguments.source);
  Index sample = place.sample;
  if constexpr (Config::kStagedSamples > 0) {
    constexpr int kStaged = Config::kStagedSamples * kSample;
    source = stage_flat<Config, kStaged>(source, Index(arguments.batch) * kSample,
                                         Index(blockIdx.x) * kStaged, kStaged);
    sample -= Index(blockIdx.x) * Config::kStagedSamples;
  }

  DirectPart<Config> totals[kVector];
#pragma unroll
  for (int v = 0; v < kVector; ++v) totals[v] = {WindowReduction<Config>::nothing(), kNoTap};
  if (works) {
    const Index first = sample * kSample + channel;
    reduce_taps<Config>(source + first, static_cast<const Input*>(arguments.x) + first, place,
                        piece * kTeam + member, arguments.p, totals);
  }
  merge_in_strided_team<Config, kTeam, kLanes>(totals, MergeParts<Config>{});

  if (!works || member != 0) return;
  if constexpr (Config::kPieces == 1) {
    write_results<Config>(arguments, place, totals);
  } else {
    auto* partials = static_cast<DirectPart<Config>*>(arguments.partials);
#pragma unroll
    for (int v = 0; v < kVector; ++v) {
      partials[(place.element() + v) * Config::kPieces + piece] = totals[v];
    }
  }
}

// A warp merges the pieces of one element of y.
template <typename Config>
BARACUDA_INLINE void pool_merge_pieces(const PoolArguments& arguments) {
  using Index = typename Config::Index;
  constexpr Index kChannels = Config::kChannels, kSample = Config::kWindows.outputs() * kChannels;
  const Index element = Index(blockIdx.x) * (Config::kBlockThreads / 32) + threadIdx.x / 32;
  if (element >= Index(arguments.batch) * kSample) return;

  const auto* partials = static_cast<const DirectPart<Config>*>(arguments.partials);
  DirectPart<Config> total[1] = {{WindowReduction<Config>::nothing(), kNoTap}};
#pragma unroll
  for (int first = 0; first < Config::kPieces; first += 32) {
    const int piece = first + threadIdx.x % 32;
    if (Config::kPieces < 32 && piece >= Config::kPieces) break;
    total[0] =
        merge<typename Config::Reducer>(total[0], partials[element * Config::kPieces + piece]);
  }
  total[0] = merged_in_warp<32, 1, Tree::kFarFirst>(total[0], MergeParts<Config>{});
  if (threadIdx.x % 32 != 0) return;
  write_results<Config>(arguments, {arguments, element / kChannels, element % kChannels}, total);
}

}  // namespace baracuda::cuda
