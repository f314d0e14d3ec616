// Divides segments among warps. A warp takes a strip of columns, and is kDown *teams* of kAcross
// threads along a row. A team takes a short segment alone. The whole warp takes a longer one, or
// one piece of it. So a segment's bits depend only on its own rows.
//
// Segment s has the *key* starts[s] + kSegmentKeys * s, and its rows follow it. A warp takes what
// begins within its kPiece keys, so it gets about the same work whatever the ids are.
#pragma once

#include "ops/segment/cuda/columns.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct SegmentsConfig : GroupedConfig<Planned> {
  static constexpr bool kIsSorted{Planned::kIsSorted};
  static constexpr int kSegmentKeys{Planned::kSegmentKeys};
};

// Tells a worker how many teams share a piece.
template <int kCount>
struct Teams {};

// Finds the rows at `count` sorted places that lie kApart. It does not trust the order.
template <int kApart, typename Config, typename Index, int kMost>
BARACUDA_INLINE void find_rows(const OwnColumns<Config>& own, Index first, int count,
                               Index (&rows)[kMost]) {
  using Position = typename Config::Position;
  const auto* const order = static_cast<const Position*>(own.arguments.order);
  const Position* const places =
      Config::kIsSorted ? nullptr : pinned(order + (own.sample * own.rows + first));
  BARACUDA_UNROLL
  for (int i = 0; i < kMost; ++i) {
    rows[i] = first + i * kApart;
    if (!Config::kIsSorted && i < count) {
      rows[i] =
          least<UnsignedOf<decltype(*places + first)>>(__ldg(places + i * kApart), own.rows - 1);
    }
  }
}

// The number of first segments for which `holds`. Each round tries one for every lane.
template <typename Index, typename Holds>
BARACUDA_INLINE Index count_while(Index segments, Holds holds) {
  Range<Index> open{0, segments};
  while (!open.empty()) {
    const Index step = ceil_div<Index>(open.size(), 32);
    const Index own = open.begin + Index(threadIdx.x % 32) * step;
    const int held = __popc(__ballot_sync(~0u, own < open.end && holds(own)));
    if (held == 0) break;
    open = {open.begin + (held - 1) * step + 1, least(open.begin + held * step, open.end)};
  }
  return open.begin;
}

// Makes a Worker from the thread's columns, and calls take(Teams, segment, its rows, the rows of
// the piece). With several teams, every lane makes that call.
template <typename Config, typename Worker>
BARACUDA_INLINE void walk_segments(const typename Config::Arguments& arguments) {
  using Index = typename Config::Index;
  constexpr Index kPiece = Config::kPiece, kKeys = Config::kSegmentKeys, kShortRows = 32;
  constexpr int kAcross = Config::kAcross, kDown = Config::kDown;
  let_next_kernel_start();
  const Index segments = arguments.segments;
  const Index tasks = ceil_div<Index>(arguments.rows + kKeys * segments, kPiece);
  Index warp = blockIdx.x * Index(Config::kBlockThreads / 32) + threadIdx.x / 32;
  const Index strip = split_off<Config::kStrips>(warp), begin = warp % tasks * kPiece;
  if (warp / tasks >= arguments.batch) return;
  const OwnColumns<Config> own(arguments, warp / tasks, strip);
  const Worker worker(arguments, own);
  const auto rows_before_own = [&](Index segment, Range<Index> rows) {
    return round_up(greatest<Index>(begin - rows.begin - kKeys * segment, 0), kPiece);
  };
  const auto take_piece = [&](Index segment, Range<Index> rows) {
    const Index first = rows.begin + rows_before_own(segment, rows);
    worker.take(Teams<kDown>{}, segment, rows, {first, least(first + kPiece, rows.end)});
  };

  // It starts one segment early, whose last rows may reach into its keys.
  const Index earlier =
      count_while(segments, [&](Index each) { return own.start(each) + kKeys * each < begin; });
  for (Index first = greatest<Index>(earlier - 1, 0);; first += kDown) {
    const Index segment = first + threadIdx.x % 32 / kAcross;
    const Range<Index> rows = own.rows_of(segment);
    const bool is_past = segment >= segments || rows.begin + kKeys * segment >= begin + kPiece;
    const Index done = rows_before_own(segment, rows);
    const bool is_own = !is_past && (done == 0 || done < rows.size());
    if constexpr (kDown == 1) {
      if (is_past) return;
      if (is_own) take_piece(segment, rows);
    } else {
      if (is_own && rows.size() <= kShortRows && own.exists()) {
        worker.take(Teams<1>{}, segment, rows, rows);
      }
      u32 leaders =
          __ballot_sync(~0u, is_own && rows.size() > kShortRows && threadIdx.x % kAcross == 0);
      for (; leaders != 0; leaders &= leaders - 1) {
        const Index each = first + (__ffs(leaders) - 1) / kAcross;
        take_piece(each, own.rows_of(each));
      }
      if (__any_sync(~0u, is_past)) return;
    }
  }
}

}  // namespace baracuda::cuda
