// The softmax of segments, or its gradient. walk.cuh divides the rows. A team or a warp totals a
// segment of one piece, and goes back over its rows while they are in the cache.
//
// The totals of longer segments go through merge.cuh, and `finish_softmax` then writes their rows,
// and zeros for those that are dropped. There a warp takes *stretches* of sorted rows that lie far
// apart, because long segments are often neighbours.
#pragma once

#include "ops/segment/cuda/walk.cuh"
#include "ops/segment/softmax.h"

namespace baracuda::cuda {

template <typename Config>
class SoftmaxRows {
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Input = typename Config::Input;
  using Vector = typename Config::template Vector<Input>;
  using Row = typename Config::Reducer::template Row<A>;
  using Coefficients = typename Config::Reducer::template Coefficients<A>;
  using Total = typename Config::Total;
  using Own = OwnColumns<Config>;
  static constexpr int kVector = Config::kVector, kUnroll = Config::kUnroll;
  static constexpr int kInputs = Config::Reducer::kInputs, kAtOnce = least(kUnroll, 4);

 public:
  BARACUDA_INLINE SoftmaxRows(const SegmentArguments& arguments, const Own& own)
      : own_(own),
        x_(of_own(static_cast<const Input*>(arguments.x))),
        dy_(of_own(static_cast<const Input*>(arguments.dy))),
        results_(of_own(static_cast<Input*>(arguments.y))) {}

  template <int kTeams>
  BARACUDA_INLINE void take(Teams<kTeams>, Index, Range<Index> rows, Range<Index> piece) const {
    if (rows.empty()) return;
    constexpr int kRound = kTeams * kUnroll;
    const Index own_first = piece.begin + threadIdx.x / Config::kAcross % kTeams;
    Total totals[kVector];
    BARACUDA_UNROLL
    for (Total& each : totals) each = Total::empty();
    Loaded loaded;
    Index first = own_first;
    BARACUDA_COLD_LOOP
    for (;; first += kRound) {
      load<kTeams>(first, piece.end, loaded);
      absorb(loaded, totals);
      if (first + kRound >= piece.end) break;
    }
    BARACUDA_UNROLL
    for (Total& each : totals) each = merged_in_warp<kTeams, Config::kAcross>(each, MergeTotals{});
    if (rows.size() > Own::kPiece) return own_.keep(piece.begin, piece.begin == rows.begin, totals);

    Coefficients coefficients[kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) coefficients[v] = Coefficients::of(totals[v]);
    BARACUDA_COLD_LOOP
    while (true) {  // backwards, since the last rows are still in registers
      write(loaded, coefficients);
      if (first == own_first) break;
      load<kTeams>(first -= kRound, piece.end, loaded);
    }
  }

  // Writes some rows of the long segment that starts at that place.
  BARACUDA_INLINE void finish(Index start, Range<Index> places) const {
    Coefficients coefficients[kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) {
      coefficients[v] = Coefficients::of(bit_cast<Total>(own_.slot(start, true)[v]));
    }
    BARACUDA_COLD_LOOP
    for (Index first = places.begin + threadIdx.x % 32 / Config::kAcross; first < places.end;
         first += Config::kDown * kUnroll) {
      Loaded loaded;
      load<Config::kDown>(first, places.end, loaded);
      write(loaded, coefficients);
    }
  }

  BARACUDA_INLINE void clear(Range<Index> places) const {
    BARACUDA_COLD_LOOP
    for (Index place = places.begin + threadIdx.x % 32 / Config::kAcross; place < places.end;
         place += Config::kDown) {
      Index row[1];
      find_rows<1>(own_, place, 1, row);
      Vector{}.store_all(results_ + row[0] * Own::kWidth);
    }
  }

 private:
  struct Loaded {  // a missing row has an x of -inf, and a dy of 0
    int count;
    Index rows[kUnroll];
    Vector inputs[kUnroll][kInputs];

    BARACUDA_INLINE Row row(int i, int v) const {
      Row own;
      BARACUDA_UNROLL
      for (int k = 0; k < kInputs; ++k) own.at[k] = inputs[i][k].template get_widened<A>(v);
      return own;
    }
  };

  template <typename T>
  BARACUDA_INLINE T* of_own(T* array) const {
    return array + (own_.sample * own_.rows * Own::kWidth + own_.column);
  }

  template <int kApart>
  BARACUDA_INLINE void load(Index first, Index end, Loaded& loaded) const {
    loaded.count = own_.exists() ? least<Index>(ceil_div<Index>(end - first, kApart), kUnroll) : 0;
    find_rows<kApart>(own_, first, loaded.count, loaded.rows);
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) {
      Vector(&inputs)[kInputs] = loaded.inputs[i];
      inputs[kInputs - 1] = {};
      inputs[0].fill(narrowed<Input>(A(-infinity())));
      if (i >= loaded.count) continue;
      inputs[0].load_all(x_ + loaded.rows[i] * Own::kWidth);
      if constexpr (kInputs > 1) inputs[1].load_all(dy_ + loaded.rows[i] * Own::kWidth);
    }
  }

  BARACUDA_INLINE static void absorb(const Loaded& loaded, Total (&totals)[kVector]) {
    BARACUDA_UNROLL
    for (int done = 0; done < kUnroll; done += kAtOnce) {
      if (done >= loaded.count) break;
      BARACUDA_UNROLL
      for (int v = 0; v < kVector; ++v) {
        Row rows[kAtOnce];
        BARACUDA_UNROLL
        for (int i = 0; i < kAtOnce; ++i) rows[i] = loaded.row(done + i, v);
        totals[v].absorb(rows);
      }
    }
  }

  BARACUDA_INLINE void write(const Loaded& loaded,
                             const Coefficients (&coefficients)[kVector]) const {
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) {
      if (i >= loaded.count) break;
      Vector results;
      results.set_rounded([&](int v) { return coefficients[v].result(loaded.row(i, v)); });
      results.store_all(results_ + loaded.rows[i] * Own::kWidth);
    }
  }

  const Own& own_;
  const Input *const x_, *const dy_;
  Input* const results_;
};

template <typename Config>
BARACUDA_INLINE void softmax_segments(const SegmentArguments& arguments) {
  walk_segments<Config, SoftmaxRows<Config>>(arguments);
}

template <typename Planned>
struct FinishingConfig : SegmentsConfig<Planned> {
  static constexpr i64 kStretch{Planned::kStretch};  // at most a piece
};

// The rows of the last segment that starts no later than that place.
template <typename Config, typename Index>
BARACUDA_INLINE Range<Index> rows_around(const OwnColumns<Config>& own, Index place) {
  Range<Index> open{0, own.segments};
  while (open.size() > 1) {
    const Index middle = open.begin + open.size() / 2;
    (own.start(middle) <= place ? open.begin : open.end) = middle;
  }
  return own.rows_of(open.begin);
}

// A long segment holds the first or the last row of each stretch that it meets. So each lane looks
// up one end of one stretch, for a warp has at most 16.
template <typename Config>
BARACUDA_INLINE void finish_softmax(const SegmentArguments& arguments) {
  using Index = typename Config::Index;
  constexpr Index kStretch = Config::kStretch;
  const Index warps = gridDim.x / Config::kStrips / arguments.batch * (Config::kBlockThreads / 32);
  Index warp = blockIdx.x * Index(Config::kBlockThreads / 32) + threadIdx.x / 32;
  const Index strip = split_off<Config::kStrips>(warp);
  const OwnColumns<Config> own(arguments, warp / warps, strip);
  const SoftmaxRows<Config> worker(arguments, own);

  const int lane = threadIdx.x % 32;
  const Index first = least<i64>((warp % warps + i64(warps) * (lane / 2)) * kStretch, own.rows);
  const Range<Index> stretch{first, least(first + kStretch, own.rows)};
  const bool is_last = lane % 2;
  Range<Index> rows{}, dropped{};
  if (!stretch.empty()) {
    rows = rows_around(own, is_last ? stretch.end - 1 : first);
    dropped =
        is_last ? Range<Index>{own.start(own.segments), own.rows} : Range<Index>{0, own.start(0)};
  }
  const auto within_stretch = [=](Range<Index> all) {
    return Range<Index>{greatest(all.begin, stretch.begin), least(all.end, stretch.end)};
  };
  const auto of_lane = [=](auto value, u32 lanes) {
    return exchanged(value, lane ^ (__ffs(lanes) - 1));
  };

  for (u32 lanes = __ballot_sync(~0u, !within_stretch(dropped).empty()); lanes != 0;
       lanes &= lanes - 1) {
    const Range<Index> places = of_lane(within_stretch(dropped), lanes);
    if (own.exists()) worker.clear(places);
  }
  wait_for_previous_kernel();
  const bool is_long = rows.size() > Config::kPiece && (rows.begin > first) == is_last;
  for (u32 lanes = __ballot_sync(~0u, is_long); lanes != 0; lanes &= lanes - 1) {
    const Index start = of_lane(rows.begin, lanes);
    const Range<Index> places = of_lane(within_stretch(rows), lanes);
    if (own.exists()) worker.finish(start, places);
  }
}

}  // namespace baracuda::cuda
