// A team of kAcross by kDown threads takes one *span* of a strip of columns, which is the whole
// axis or one tile. In a tile, a thread holds kLines positions of kVector columns. It totals them,
// the team scans those totals, and the thread goes over its elements again.
#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/team.cuh"
#include "ops/scan/cuda/arguments.h"
#include "ops/scan/cuda/moves.cuh"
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
  static constexpr int kChunk{Planned::kChunk};              // elements of one move
  static constexpr bool kExchanges{Planned::kExchanges};     // as moves.cuh says
  static constexpr int kWidestBytes{Planned::kWidestBytes};  // of an element of any array
  static constexpr int kAcross{Planned::kAcross}, kDown{Planned::kDown};
  static constexpr i64 kSpanTiles{Planned::kSpanTiles}, kSpans{Planned::kSpans};
};

struct JoinTotals {
  template <typename Total>
  BARACUDA_INLINE Total operator()(Total earlier, Total later) const {
    return joined(earlier, later);
  }
};

// What a thread loads of one tile. Inputs that the scanner lacks have the type of its last one.
template <typename Config>
struct LoadedElements {
  using First = Moves<Config, typename Config::First>;
  using Second = Moves<Config, typename Config::Second>;
  using Third = Moves<Config, typename Config::Third>;
  using Fourth = Moves<Config, typename Config::Fourth>;
  static constexpr int kInputs = Config::Scanner::kInputs;

  template <typename Place>
  BARACUDA_INLINE void load(const ScanArguments& arguments, Place place) {
    First::load(arguments.inputs[0], place, first);
    if constexpr (kInputs > 1) Second::load(arguments.inputs[1], place, second);
    if constexpr (kInputs > 2) Third::load(arguments.inputs[2], place, third);
    if constexpr (kInputs > 3) Fourth::load(arguments.inputs[3], place, fourth);
  }

  typename First::Moved first = {};
  typename Second::Moved second = {};
  typename Third::Moved third = {};
  typename Fourth::Moved fourth = {};
};

// A thread's elements of one tile. Those past the end come last in the scan, and reach no result.
template <typename Config>
class OwnElements {
  using A = typename Config::Accumulator;
  using Scanner = typename Config::Scanner;
  using Loaded = LoadedElements<Config>;

 public:
  static constexpr int kCount = Config::kLines * Config::kVector;

  // Every lane must call it.
  BARACUDA_INLINE explicit OwnElements(const Loaded& loaded) {
    first_ = Loaded::First::run_of(loaded.first);
    if constexpr (Scanner::kInputs > 1) second_ = Loaded::Second::run_of(loaded.second);
    if constexpr (Scanner::kInputs > 2) third_ = Loaded::Third::run_of(loaded.third);
    if constexpr (Scanner::kInputs > 3) fourth_ = Loaded::Fourth::run_of(loaded.fourth);
  }

  // The place in a fragment of a line that is counted in the order of the scan.
  BARACUDA_INLINE static int at(int line, int column) {
    return (Config::kReversed ? Config::kLines - 1 - line : line) * Config::kVector + column;
  }

  // So that it needs no registers meanwhile. A second input has taken the first one's place.
  BARACUDA_INLINE void read_again() {
    if constexpr (Scanner::kInputs == 1) Loaded::First::read_exchanged(first_);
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

  typename Loaded::First::Run first_;
  typename Loaded::Second::Run second_;
  typename Loaded::Third::Run third_;
  typename Loaded::Fourth::Run fourth_;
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
    Moves<Config, decltype(element)>::store(arguments.results[i], place, results[i]);
  };
  store(0, typename Config::Result{});
  if constexpr (Scanner::kResults > 1) {
    store(1, typename Config::Result{});
    store(2, typename Config::Accumulator{});
  }
}

// Where a thread's elements lie. Neighbouring teams take neighbouring strips, and then spans.
template <typename Config>
struct OwnSpan {
  using Index = typename Config::Index;
  static constexpr int kAcross = Config::kAcross, kTeam = kAcross * Config::kDown;
  static constexpr Index kColumns = Config::kColumns, kLength = Config::kLength;

  BARACUDA_INLINE OwnSpan(const ScanArguments& arguments, Index block)
      : sample(block * Index(Config::kBlockThreads / kTeam) + threadIdx.x / kTeam),
        member(threadIdx.x % kTeam / kAcross) {
    const Index strip = split_off<ceil_div<i64>(kColumns, kAcross * Config::kVector)>(sample);
    span = split_off<Config::kSpans>(sample);
    column = (strip * kAcross + threadIdx.x % kAcross) * Config::kVector;
    exists = sample < arguments.batch && column < kColumns;
  }

  BARACUDA_INLINE FragmentPlace<Index> place_of(Index tile) const {
    constexpr int kLines = Config::kLines;
    const Index position =
        ((span * Index(Config::kSpanTiles) + tile) * Config::kDown + member) * kLines;
    return {exists && tile < Config::kSpanTiles, exists ? sample * kLength * kColumns + column : 0,
            kLength * kColumns,
            (Config::kReversed ? kLength - kLines - position : position) * kColumns,
            kColumns == 1 ? Config::kChunk : kColumns};
  }

  Index sample, span, column;
  int member;
  bool exists;
};

}  // namespace baracuda::cuda
