// Reduces segments. walk.cuh divides the rows, and merge.cuh finishes the segments that have
// several pieces.
#pragma once

#include "ops/segment/cuda/walk.cuh"

namespace baracuda::cuda {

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

// Absorbs `count` rows that lie kApart.
template <typename Config, int kApart, typename Rows, typename Index, typename Absorb>
BARACUDA_INLINE void absorb_rows(const OwnColumns<Config>& own, const Rows& source, Index first,
                                 int count, Absorb absorb) {
  using A = typename Config::Accumulator;
  constexpr int kUnroll = Config::kUnroll, kAtOnce = 4;
  Index rows[kUnroll];
  find_rows<kApart>(own, first, count, rows);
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

template <typename Config, typename Rows>
class ReducedRows {
  using Index = typename Config::Index;
  using Own = OwnColumns<Config>;

 public:
  BARACUDA_INLINE ReducedRows(const typename Config::Arguments& arguments, const Own& own)
      : own_(own), source_(arguments, own.sample * own.rows, own.exists() ? own.column : 0) {}

  template <int kTeams>
  BARACUDA_INLINE void take(Teams<kTeams>, Index segment, Range<Index> rows,
                            Range<Index> piece) const {
    typename Own::Totals totals;
    total_rows<Config, kTeams>(own_, source_, piece, totals);
    if constexpr (kTeams == Config::kDown) {
      if (rows.size() > Own::kPiece)
        return own_.keep(piece.begin, piece.begin == rows.begin, totals);
      if (!own_.leads()) return;
    }
    own_.write(segment, rows.size(), totals);
  }

 private:
  const Own& own_;
  const Rows source_;
};

template <typename Config>
BARACUDA_INLINE void reduce_segments(const SegmentArguments& arguments) {
  walk_segments<Config, ReducedRows<Config, StoredRows<Config>>>(arguments);
}

}  // namespace baracuda::cuda
