// A warp takes a strip of columns, with kAcross threads along a row and the others on further rows.
// It reduces one *piece* at a time: a segment, or kPiece rows at a fixed distance from its start.
// So a segment's bits do not depend on its neighbours.
//
// Segment s has the *key* starts[s] + s, and its rows follow it. A warp takes the pieces that begin
// within its kPiece keys, so it gets about the same work whatever the ids are. The totals of a long
// segment's pieces go to the *slots* of their first rows, and `merge_segments` finishes it.
#pragma once

#include "cuda/device/team.cuh"
#include "ops/reduce/cuda/accumulate.cuh"
#include "ops/segment/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct GroupedConfig : SegmentConfig<Planned> {
  using Position = typename Planned::Position;  // of the starts and the order
  static constexpr bool kIsSorted{Planned::kIsSorted}, kIsSum{Planned::kIsSum};
  static constexpr int kAcross{Planned::kAcross};
  static constexpr i64 kPiece{Planned::kPiece};
};

// A thread's columns of one sample. It trusts neither the starts nor the order.
template <typename Config>
class OwnColumns {
  using Index = typename Config::Index;
  using Position = typename Config::Position;
  using A = typename Config::Accumulator;
  static constexpr int kVector = Config::kVector, kAcross = Config::kAcross, kDown = 32 / kAcross;
  static constexpr Index kWidth = Config::kWidth, kPiece = Config::kPiece;

 public:
  using Total = typename Config::Reducer::template Total<A>;
  using Totals = Total[kVector];
  static constexpr i64 kStrips = ceil_div<i64>(kWidth, kAcross* kVector);

  BARACUDA_INLINE OwnColumns(const SegmentArguments& arguments, Index sample, Index strip)
      : arguments_(arguments),
        sample_(sample),
        column_((strip * kAcross + threadIdx.x % kAcross) * kVector),
        rows_(arguments.rows),
        segments_(arguments.segments) {}

  BARACUDA_INLINE Index start(Index segment) const {
    const auto* const starts = static_cast<const Position*>(arguments_.starts);
    return least<u64>(__ldg(starts + sample_ * (segments_ + 1) + segment), rows_);
  }

  // The number of first segments for which `holds`. Each round tries one for every lane.
  template <typename Holds>
  BARACUDA_INLINE Index count_while(Holds holds) const {
    Range<Index> open{0, segments_};
    while (!open.empty()) {
      const Index step = ceil_div<Index>(open.size(), 32);
      const Index own = open.begin + Index(threadIdx.x % 32) * step;
      const int held =
          merged_in_warp<32>(int(own < open.end && holds(own)), [](int a, int b) { return a + b; });
      if (held == 0) break;
      open = {open.begin + (held - 1) * step + 1, least(open.begin + held * step, open.end)};
    }
    return open.begin;
  }

  // Every lane must call it, and gets the totals.
  BARACUDA_INLINE void reduce(Range<Index> rows, Totals& totals) const {
    accumulate(totals, [&](auto absorb) {
      if (column_ >= kWidth) return;
      BARACUDA_COLD_LOOP
      for (Index first = rows.begin + threadIdx.x % 32 / kAcross; first < rows.end;
           first += kDown * Config::kUnroll) {
        absorb_rows(first, least<Index>(ceil_div<Index>(rows.end - first, kDown), Config::kUnroll),
                    absorb);
      }
    });
    BARACUDA_UNROLL
    for (Total& each : totals) each = merged_in_warp<kDown, kAcross>(each, MergeTotals{});
  }

  // A slot holds the first piece of at most one long segment, and at most one later piece.
  BARACUDA_INLINE WordsOf<Total>* slot(Index first_row, bool is_first) const {
    const i64 number = sample_ * (rows_ / kPiece + 1) + first_row / kPiece;
    return static_cast<WordsOf<Total>*>(arguments_.of_pieces) + (2 * number + is_first) * kWidth +
           column_;
  }

  BARACUDA_INLINE bool exists() const { return column_ < kWidth; }

  BARACUDA_INLINE void write(Index segment, Index rows, const Totals& totals) const {
    A fields[1 + Config::kStats][kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) {
      const auto outcome =
          Config::Reducer::template finish<A>(totals[v], counts_of_segment(Config::kIsSum, rows));
      BARACUDA_UNROLL
      for (int i = 0; i <= Config::kStats; ++i) fields[i][v] = outcome.at[i];
    }
    const Index at = (sample_ * segments_ + segment) * kWidth + column_;
    store(static_cast<typename Config::Output*>(arguments_.y) + at, fields[0]);
    BARACUDA_UNROLL
    for (int i = 0; i < Config::kStats; ++i) {
      store(static_cast<A*>(arguments_.stats[i]) + at, fields[1 + i]);
    }
  }

 private:
  template <typename T>
  BARACUDA_INLINE static void store(T* to, const A (&values)[kVector]) {
    typename Config::template Vector<T> narrow;
    narrow.set_narrowed(values);
    narrow.store_all(to);
  }

  template <typename Absorb>
  BARACUDA_INLINE void absorb_rows(Index first, int count, Absorb absorb) const {
    constexpr int kUnroll = Config::kUnroll;
    const Position* const order = static_cast<const Position*>(arguments_.order);
    Index rows[kUnroll];
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) {
      rows[i] = first + i * kDown;
      if (!Config::kIsSorted && i < count) {
        rows[i] = least<u64>(__ldg(order + sample_ * rows_ + rows[i]), rows_ - 1);
      }
    }
    const auto* const x = static_cast<const typename Config::Input*>(arguments_.x) + column_;
    typename Config::template Vector<typename Config::Input> vectors[kUnroll] = {};
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) {
      if (i < count) vectors[i].load_all(x + (sample_ * rows_ + rows[i]) * kWidth);
    }
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) {
      A values[kUnroll];
      BARACUDA_UNROLL
      for (int i = 0; i < kUnroll; ++i) values[i] = vectors[i].template get_widened<A>(v);
      absorb(v, inputs_of(
                    values, count, [count](int i) { return i < count; }, 0, [](int) { return 0; }));
    }
  }

  const SegmentArguments& arguments_;
  const Index sample_, column_, rows_, segments_;
};

template <typename Config>
BARACUDA_INLINE void reduce_segments(const SegmentArguments& arguments) {
  using Index = typename Config::Index;
  using Own = OwnColumns<Config>;
  constexpr Index kPiece = Config::kPiece;
  const Index segments = arguments.segments;
  const Index tasks = ceil_div<Index>(arguments.rows + segments, kPiece);
  Index warp = blockIdx.x * Index(Config::kBlockThreads / 32) + threadIdx.x / 32;
  const Index strip = split_off<Own::kStrips>(warp), begin = warp % tasks * kPiece;
  if (warp / tasks >= arguments.batch) return;
  const Own own(arguments, warp / tasks, strip);

  // It starts one segment early, whose last rows may reach into its keys.
  const Index earlier = own.count_while([&](Index each) { return own.start(each) + each < begin; });
  Index segment = greatest<Index>(earlier - 1, 0);
  Range<Index> rows{own.start(segment), own.start(segment + 1)};
  for (; segment < segments && rows.begin + segment < begin + kPiece; ++segment) {
    const Index next_end = own.start(least(segment + 2, segments));
    const Index done = round_up(greatest<Index>(begin - rows.begin - segment, 0), kPiece);
    if (done == 0 || done < rows.size()) {
      const Index first = rows.begin + done;
      typename Own::Totals totals;
      own.reduce({first, least(first + kPiece, rows.end)}, totals);
      if (threadIdx.x % 32 < Config::kAcross && own.exists()) {
        if (rows.size() <= kPiece) own.write(segment, rows.size(), totals);
        BARACUDA_UNROLL
        for (int v = 0; v < Config::kVector; ++v) {
          using Words = WordsOf<typename Own::Total>;
          if (rows.size() > kPiece) own.slot(first, done == 0)[v] = bit_cast<Words>(totals[v]);
        }
      }
    }
    rows = {rows.end, next_end};
  }
}

// Each warp looks whether a long segment starts in its slot. The block then merges each of those.
template <typename Config>
BARACUDA_INLINE void merge_segments(const SegmentArguments& arguments) {
  using Index = typename Config::Index;
  using Own = OwnColumns<Config>;
  using Total = typename Own::Total;
  constexpr Index kPiece = Config::kPiece;
  constexpr int kWarps = Config::kBlockThreads / 32, kVector = Config::kVector;
  constexpr int kMembers = Config::kBlockThreads / Config::kAcross, kAtOnce = 4;
  const Index blocks = ceil_div<Index>(arguments.rows / kPiece + 1, kWarps);
  Index block = blockIdx.x;
  const Index strip = split_off<Own::kStrips>(block);
  const Own own(arguments, block / blocks, strip);

  __shared__ Index found[kWarps];
  const Index end = (block % blocks * kWarps + threadIdx.x / 32 + 1) * kPiece;
  const Index last = own.count_while([&](Index each) { return own.start(each) < end; }) - 1;
  const bool is_long = last >= 0 && own.start(last) >= end - kPiece &&
                       own.start(last + 1) - own.start(last) > kPiece;
  if (threadIdx.x % 32 == 0) found[threadIdx.x / 32] = is_long ? last : -1;
  __syncthreads();

  BARACUDA_COLD_LOOP
  for (const Index segment : found) {
    if (segment < 0) continue;
    const Range<Index> rows{own.start(segment), own.start(segment + 1)};
    typename Own::Totals totals;
    BARACUDA_UNROLL
    for (Total& each : totals) each = Total::empty();
    for (i64 first = rows.begin + threadIdx.x / Config::kAcross * i64(kPiece);
         own.exists() && first < rows.end; first += i64(kPiece) * kMembers * kAtOnce) {
      BARACUDA_UNROLL
      for (int v = 0; v < kVector; ++v) {
        Total some = Total::empty();
        BARACUDA_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          const i64 row = first + i64(kPiece) * kMembers * i;
          some.merge(row < rows.end ? bit_cast<Total>(own.slot(row, row == rows.begin)[v])
                                    : Total::empty());
        }
        totals[v].merge(some);
      }
    }
    merge_in_strided_team<Config, kMembers, Config::kAcross>(totals, MergeTotals{});
    if (threadIdx.x < Config::kAcross && own.exists()) own.write(segment, rows.size(), totals);
    __syncthreads();
  }
}

}  // namespace baracuda::cuda
