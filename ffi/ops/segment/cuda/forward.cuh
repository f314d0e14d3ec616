// A warp takes a strip of columns, and is kDown *teams* of kAcross threads along a row. A team
// reduces a short segment alone. The whole warp reduces a longer one, or one piece of it, and
// merge.cuh then finishes that. So a segment's bits depend only on its own rows.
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

// Reads a thread's columns of x, in the sample that begins at `first_row`.
template <typename Config>
class StoredRows {
  using Index = typename Config::Index;
  using Input = typename Config::Input;

 public:
  using Loaded = typename Config::template Vector<Input>;

  BARACUDA_INLINE StoredRows(const SegmentArguments& arguments, Index first_row, Index column)
      : x_(pinned(static_cast<const Input*>(arguments.x) + (first_row * Config::kWidth + column))) {
  }

  BARACUDA_INLINE void load(Index row, Loaded& loaded) const {
    loaded.load_all(x_ + row * Config::kWidth);
  }

  template <typename A>
  BARACUDA_INLINE void read(Index, const Loaded& loaded, A (&values)[Config::kVector]) const {
    BARACUDA_UNROLL
    for (int v = 0; v < Config::kVector; ++v) values[v] = loaded.template get_widened<A>(v);
  }

 private:
  const Input* const x_;
};

// Absorbs `count` rows that lie kApart. It does not trust the order.
template <typename Config, int kApart, typename Rows, typename Index, typename Absorb>
BARACUDA_INLINE void absorb_rows(const OwnColumns<Config>& own, const Rows& source, Index first,
                                 int count, Absorb absorb) {
  using A = typename Config::Accumulator;
  using Position = typename Config::Position;
  constexpr int kUnroll = Config::kUnroll, kAtOnce = 4;
  const auto* const order = static_cast<const Position*>(own.arguments.order);
  const Position* const places =
      Config::kIsSorted ? nullptr : pinned(order + (own.sample * own.rows + first));
  Index rows[kUnroll];
  BARACUDA_UNROLL
  for (int i = 0; i < kUnroll; ++i) {
    rows[i] = first + i * kApart;
    if (!Config::kIsSorted && i < count) {
      rows[i] =
          least<UnsignedOf<decltype(*places + first)>>(__ldg(places + i * kApart), own.rows - 1);
    }
  }
  typename Rows::Loaded loaded[kUnroll] = {};
  BARACUDA_UNROLL
  for (int i = 0; i < kUnroll; ++i) {
    if (i < count) source.load(rows[i], loaded[i]);
  }
  BARACUDA_UNROLL
  for (int done = 0; done < kUnroll; done += kAtOnce) {
    if (done >= count) break;
    A of_rows[kAtOnce][Config::kVector];
    BARACUDA_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      source.read(done + i < count ? rows[done + i] : rows[0], loaded[done + i], of_rows[i]);
    }
    const auto has = [=](int i) { return i == 0 || done + i < count; };
    BARACUDA_UNROLL
    for (int v = 0; v < Config::kVector; ++v) {
      A values[kAtOnce];
      BARACUDA_UNROLL
      for (int i = 0; i < kAtOnce; ++i) values[i] = of_rows[i][v];
      absorb(v, inputs_of(values, least(count - done, kAtOnce), has, 0, [](int) { return 0; }));
    }
  }
}

// kTeams take the rows in turn. With more than one, every lane must call it.
template <typename Config, int kTeams, typename Rows, typename Index>
BARACUDA_INLINE void total_rows(const OwnColumns<Config>& own, const Rows& source,
                                Range<Index> rows,
                                typename Config::Total (&totals)[Config::kVector]) {
  accumulate(totals, [&](auto absorb) {
    if (!own.exists()) return;
    BARACUDA_COLD_LOOP
    for (Index first = rows.begin + threadIdx.x / Config::kAcross % kTeams; first < rows.end;
         first += kTeams * Config::kUnroll) {
      const int count = least<Index>(ceil_div<Index>(rows.end - first, kTeams), Config::kUnroll);
      absorb_rows<Config, kTeams>(own, source, first, count, absorb);
    }
  });
  BARACUDA_UNROLL
  for (auto& each : totals) each = merged_in_warp<kTeams, Config::kAcross>(each, MergeTotals{});
}

// For the piece that starts `done` rows into its segment. Every lane must call it.
template <typename Config, typename Rows, typename Index>
BARACUDA_INLINE void reduce_piece(const OwnColumns<Config>& own, const Rows& source, Index segment,
                                  Range<Index> rows, Index done) {
  using Own = OwnColumns<Config>;
  const Index first = rows.begin + done;
  typename Own::Totals totals;
  total_rows<Config, Config::kDown>(
      own, source, Range<Index>{first, least(first + Own::kPiece, rows.end)}, totals);
  if (threadIdx.x % 32 >= Config::kAcross || !own.exists()) return;
  if (rows.size() <= Own::kPiece) return own.write(segment, rows.size(), totals);
  BARACUDA_UNROLL
  for (int v = 0; v < Config::kVector; ++v) {
    own.slot(first, done == 0)[v] = bit_cast<typename Own::Words>(totals[v]);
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

template <typename Config, typename Rows>
BARACUDA_INLINE void reduce_rows(const typename Config::Arguments& arguments) {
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
  const Rows source(arguments, own.sample * own.rows, own.exists() ? own.column : 0);
  const auto rows_before_own = [&](Index segment, Range<Index> rows) {
    return round_up(greatest<Index>(begin - rows.begin - kKeys * segment, 0), kPiece);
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
      if (is_own) reduce_piece(own, source, segment, rows, done);
    } else {
      if (is_own && rows.size() <= kShortRows && own.exists()) {
        typename Config::Total totals[Config::kVector];
        total_rows<Config, 1>(own, source, rows, totals);
        own.write(segment, rows.size(), totals);
      }
      u32 leaders =
          __ballot_sync(~0u, is_own && rows.size() > kShortRows && threadIdx.x % kAcross == 0);
      for (; leaders != 0; leaders &= leaders - 1) {
        const Index each = first + (__ffs(leaders) - 1) / kAcross;
        reduce_piece(own, source, each, own.rows_of(each),
                     rows_before_own(each, own.rows_of(each)));
      }
      if (__any_sync(~0u, is_past)) return;
    }
  }
}

template <typename Config>
BARACUDA_INLINE void reduce_segments(const SegmentArguments& arguments) {
  reduce_rows<Config, StoredRows<Config>>(arguments);
}

}  // namespace baracuda::cuda
