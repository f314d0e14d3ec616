// A team of kAcross by kDown threads walks one *span* of a strip of columns, a tile at a time. In a
// tile, a thread holds kLines positions of kVector columns. It totals them, the team scans those
// totals, and the thread goes over its elements again. Meanwhile the next tile is loading.
//
// Where there are several spans, `scan_totals` totals them first, and `scan_carries` scans those
// totals with a block for each column. No block waits for another, so the order of sums is fixed.
#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/fragment.cuh"
#include "cuda/device/team.cuh"
#include "ops/scan/cuda/arguments.h"
#include "ops/scan/cuda/runs.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct ScanConfig : KernelConfig<Planned, ScanArguments> {
  using Scanner = typename Planned::Scanner;
  using Accumulator = typename Planned::Accumulator;
  using Result = typename Planned::Result;
  using First = typename Planned::First;  // this and the next three are the types of the inputs
  using Second = typename Planned::Second;
  using Third = typename Planned::Third;
  using Fourth = typename Planned::Fourth;
  using Total = typename Scanner::template Total<Accumulator>;
  static constexpr bool kReversed{Planned::kReversed};
  static constexpr i64 kLength{Planned::kLength}, kColumns{Planned::kColumns};
  static constexpr int kVector{Planned::kVector}, kLines{Planned::kLines};
  static constexpr int kChunk{Planned::kChunk};  // elements of one move
  static constexpr int kAcross{Planned::kAcross}, kDown{Planned::kDown};
  static constexpr i64 kSpanTiles{Planned::kSpanTiles}, kSpans{Planned::kSpans};
};

struct JoinTotals {
  template <typename Total>
  BARACUDA_INLINE Total operator()(Total earlier, Total later) const {
    return joined(earlier, later);
  }
};

// A thread's elements of one tile. Those past the end come last in the scan, and reach no result.
template <typename Config>
class OwnElements {
  using A = typename Config::Accumulator;
  using Scanner = typename Config::Scanner;

 public:
  static constexpr int kCount = Config::kLines * Config::kVector;
  template <typename T>
  using Own = Fragment<T, kCount, Config::kChunk>;

  // The place in a fragment of a line that is counted in the order of the scan.
  BARACUDA_INLINE static int at(int line, int column) {
    return (Config::kReversed ? Config::kLines - 1 - line : line) * Config::kVector + column;
  }

  template <typename Place>
  BARACUDA_INLINE void load(const ScanArguments& arguments, Place place) {
    first_.load(arguments.inputs[0], place, {});
    if constexpr (Scanner::kInputs > 1) second_.load(arguments.inputs[1], place, {});
    if constexpr (Scanner::kInputs > 2) third_.load(arguments.inputs[2], place, {});
    if constexpr (Scanner::kInputs > 3) fourth_.load(arguments.inputs[3], place, {});
  }

  BARACUDA_INLINE auto run(int column) const {
    return [this, column](int line) { return inputs(at(line, column)); };
  }

 private:
  BARACUDA_INLINE Fields<A, Scanner::kInputs> inputs(int i) const {
    Fields<A, Scanner::kInputs> own;
    own.at[0] = first_.template get_widened<A>(i);
    if constexpr (Scanner::kInputs > 1) own.at[1] = second_.template get_widened<A>(i);
    if constexpr (Scanner::kInputs > 2) own.at[2] = third_.template get_widened<A>(i);
    if constexpr (Scanner::kInputs > 3) own.at[3] = fourth_.template get_widened<A>(i);
    return own;
  }

  Own<typename Config::First> first_ = {};
  Own<typename Config::Second> second_ = {};
  Own<typename Config::Third> third_ = {};
  Own<typename Config::Fourth> fourth_ = {};
};

template <typename Config, typename Place>
BARACUDA_INLINE void write_results(const ScanArguments& arguments, Place place,
                                   const OwnElements<Config>& own,
                                   typename Config::Total (&totals)[Config::kVector]) {
  using Own = OwnElements<Config>;
  using Scanner = typename Config::Scanner;
  typename Config::Accumulator results[Scanner::kResults][Own::kCount];
  BARACUDA_UNROLL
  for (int v = 0; v < Config::kVector; ++v) {
    scan_run<Config>(own.run(v), totals[v], [&](int line, auto emitted) {
      BARACUDA_UNROLL
      for (int i = 0; i < Scanner::kResults; ++i) results[i][Own::at(line, v)] = emitted.at[i];
    });
  }
  const auto store = [&](int i, auto element) {
    typename Own::template Own<decltype(element)> narrow;
    narrow.set_narrowed(results[i]);
    narrow.store(arguments.results[i], place);
  };
  store(0, typename Config::Result{});
  if constexpr (Scanner::kResults > 1) {
    store(1, typename Config::Result{});
    store(2, typename Config::Accumulator{});
  }
}

template <typename Config, bool kEmits>
BARACUDA_INLINE void walk_span(const ScanArguments& arguments) {
  using Index = typename Config::Index;
  using Total = typename Config::Total;
  using Own = OwnElements<Config>;
  constexpr int kVector = Config::kVector, kLines = Config::kLines, kAcross = Config::kAcross;
  constexpr Index kColumns = Config::kColumns, kLength = Config::kLength;
  constexpr int kTeam = kAcross * Config::kDown, kTile = Config::kDown * kLines;

  // The totals go backwards, which leaves the first spans in the cache.
  const Index block = kEmits ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  Index sample = block * Index(Config::kBlockThreads / kTeam) + threadIdx.x / kTeam;
  const Index strip = split_off<ceil_div<i64>(kColumns, kAcross * kVector)>(sample);
  const Index span = split_off<Config::kSpans>(sample);
  const Index column = (strip * kAcross + threadIdx.x % kAcross) * kVector;
  const int member = threadIdx.x % kTeam / kAcross;
  const bool exists = sample < arguments.batch && column < kColumns;
  const auto place_of = [=](Index tile) {
    const Index position = (span * Index(Config::kSpanTiles) + tile) * kTile + member * kLines;
    return FragmentPlace<Index>{
        exists && tile < Config::kSpanTiles, exists ? sample * kLength * kColumns + column : 0,
        kLength * kColumns, (Config::kReversed ? kLength - kLines - position : position) * kColumns,
        kColumns == 1 ? Config::kChunk : kColumns};
  };
  const auto of_span = [&](int v) -> WordsOf<Total>& {
    auto* const all = static_cast<WordsOf<Total>*>(arguments.of_spans);
    return all[(sample * kColumns + column + v) * Config::kSpans + span];
  };

  Own next;
  next.load(arguments, place_of(0));
  if (!kEmits) let_next_kernel_start();
  if (kEmits && Config::kSpans > 1) wait_for_previous_kernel();
  Total carries[kVector];
  BARACUDA_UNROLL
  for (int v = 0; v < kVector; ++v) {
    const bool continues = kEmits && Config::kSpans > 1 && exists;
    carries[v] = continues ? bit_cast<Total>(of_span(v)) : Total::empty();
  }
  BARACUDA_COLD_LOOP
  for (Index tile = 0; tile < Config::kSpanTiles; ++tile) {
    const Own own = next;
    if (Config::kSpanTiles > 1) next.load(arguments, place_of(tile + 1));
    Scanned<Total> scanned[kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) scanned[v].all = total_of_run<Config>(own.run(v));
    scan_in_team<Config, Config::kDown, kAcross>(scanned, tile % 2, JoinTotals{});
    Total earlier[kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) {
      earlier[v] = joined(carries[v], scanned[v].before);
      carries[v].merge(scanned[v].all);
    }
    if constexpr (kEmits) write_results(arguments, place_of(tile), own, earlier);
  }
  BARACUDA_UNROLL
  for (int v = 0; v < kVector; ++v) {
    if (!kEmits && exists && member == 0) of_span(v) = bit_cast<WordsOf<Total>>(carries[v]);
  }
}

template <typename Config>
BARACUDA_INLINE void scan(const ScanArguments& arguments) {
  walk_span<Config, true>(arguments);
}

template <typename Config>
BARACUDA_INLINE void scan_totals(const ScanArguments& arguments) {
  walk_span<Config, false>(arguments);
}

// Replaces the total of each span with that of the earlier ones.
template <typename Config>
BARACUDA_INLINE void scan_carries(const ScanArguments& arguments) {
  using Total = typename Config::Total;
  constexpr int kEach = ceil_div<i64>(Config::kSpans, Config::kBlockThreads);
  auto* const spans =
      static_cast<WordsOf<Total>*>(arguments.of_spans) + blockIdx.x * Config::kSpans;
  const int first = threadIdx.x * kEach, end = least<int>(first + kEach, Config::kSpans);
  Scanned<Total> scanned[1] = {{Total::empty(), Total::empty()}};
  wait_for_previous_kernel();
  let_next_kernel_start();
  BARACUDA_UNROLL
  for (int i = 0; i < kEach; ++i) {
    scanned[0].all.merge(first + i < end ? bit_cast<Total>(spans[first + i]) : Total::empty());
  }
  scan_in_team<Config, Config::kBlockThreads, 1>(scanned, 0, JoinTotals{});
  Total own = Total::empty();
  for (int i = first; i < end; ++i) {
    const Total total = bit_cast<Total>(spans[i]);
    spans[i] = bit_cast<WordsOf<Total>>(joined(scanned[0].before, own));
    own.merge(total);
  }
}

}  // namespace baracuda::cuda
