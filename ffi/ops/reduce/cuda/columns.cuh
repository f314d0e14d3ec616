// Reduces outputs that lie side by side, each with a short run or one element on a line. A task is
// a tile of their columns, over one piece of the lines. Its team is kAcross threads wide and kDown
// deep. A thread keeps a total for each column of its vector, and takes every kDown-th line,
// kUnroll at a time. Then an output's totals meet in shared memory, where kMergers threads merge
// them.
#pragma once

#include "ops/reduce/cuda/axis_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct ColumnsConfig : ReadingConfig<Planned> {
  static constexpr int kAcross{Planned::kAcross};
  static constexpr int kDown{Planned::kDown};
  static constexpr int kTeams{Planned::kTeams};              // in a block
  static constexpr int kMergers{Planned::kMergers};          // 0 where each thread has whole totals
  static constexpr i64 kPieceRounds{Planned::kPieceRounds};  // a round is kDown * kUnroll lines
};

template <typename Config>
class ColumnReduction {
  using R = AxisReduction<Config>;
  using Index = typename Config::Index;
  using A = typename R::A;
  using Total = typename R::Total;
  static constexpr int kVector = Config::kVector, kUnroll = Config::kUnroll;
  static constexpr int kAcross = Config::kAcross, kDown = Config::kDown, kTeams = Config::kTeams;
  static constexpr int kRun = Config::kAxes.inner, kTeam = kAcross * kDown;
  static constexpr Index kKept = Config::kAxes.pair[0].kept, kLines = Config::kAxes.lines();
  static constexpr Index kOutputs = Config::kAxes.outputs(), kPieces = Config::kPieces;
  static constexpr int kTileOutputs = least<Index>(kAcross * kVector / kRun, kKept);
  static constexpr Index kTiles = (kKept + kTileOutputs - 1) / kTileOutputs;
  static constexpr Index kRoundLines = kDown * kUnroll, kWholeRounds = kLines / kRoundLines;
  using Weights = TangentWeights<Config>[kVector];
  static_assert(kLines > 0);  // GCC 13 cannot evaluate it first inside a generic lambda

  struct Task {
    Index first_output, piece;
    int outputs;  // 0 past the last task

    BARACUDA_INLINE Task(const ReduceArguments& arguments, int team) {
      const Index task = blockIdx.x * Index(kTeams) + team, before = task % kTiles * kTileOutputs;
      piece = task / kTiles % kPieces;
      first_output = task / kTiles / kPieces * kKept + before;
      const bool exists = team < kTeams && first_output < Index(arguments.batch) * kOutputs;
      outputs = exists ? least<Index>(kKept - before, kTileOutputs) : 0;
    }
  };

 public:
  BARACUDA_INLINE static void run(const ReduceArguments& arguments) {
    if (kPieces > 1) let_next_kernel_start();
    const Task task(arguments, threadIdx.x / kTeam);
    const int column = threadIdx.x % kAcross * kVector;
    Total totals[kVector];
    const bool has_columns = column < task.outputs * kRun;
    accumulate(totals, [&](auto absorb) {
      if (!has_columns) return;
      constexpr auto kAxes = Config::kAxes;
      const Index top = kAxes.first_element_of(task.first_output) + column;
      Weights weights;
      BARACUDA_UNROLL
      for (int i = 0; i < kVector; ++i)
        weights[i].load(arguments,
                        task.first_output + least((column + i) / kRun, task.outputs - 1));
      Index round = task.piece * Config::kPieceRounds;
      const Index end = round + Config::kPieceRounds;
      if constexpr (kWholeRounds > 0) {
#pragma unroll 1
        for (; round < least(end, kWholeRounds); ++round)
          read<true>(arguments, top, round, weights, absorb);
      }
      if constexpr (kLines % kRoundLines > 0) {
        if (round < end) read<false>(arguments, top, kWholeRounds, weights, absorb);
      }
    });
    if constexpr (Config::kMergers == 0) {
      if (has_columns) R::write(arguments, task.first_output + column, totals);
    }
    if constexpr (Config::kMergers > 0) merge_and_deliver(arguments, totals);
  }

 private:
  template <bool kWhole, typename Absorb>
  BARACUDA_INLINE static void read(const ReduceArguments& arguments, Index top, Index round,
                                   const Weights& weights, Absorb absorb) {
    const Index line = round * kRoundLines + threadIdx.x / kAcross % kDown;
    const auto has = [line](int i) { return kWhole || line + i * kDown < kLines; };
    const auto offset = [=](int i) {
      constexpr auto kAxes = Config::kAxes;
      return top + kAxes.offset_of(line + i * kDown);
    };
    typename R::Fetch fetch;
    fetch.load(arguments, offset, has);
    int present = 0;
    BARACUDA_UNROLL
    for (int i = 0; i < kUnroll; ++i) present += has(i);
    BARACUDA_UNROLL
    for (int column = 0; column < kVector; ++column) {
      A values[kUnroll];
      BARACUDA_UNROLL
      for (int i = 0; i < kUnroll; ++i) values[i] = fetch.value(i, column, weights[column]);
      absorb(column, inputs_of(values, present, has, IntegersLike<A>(line),
                               [](int i) { return i * kDown; }));
    }
  }

  // Spreads a thread's totals over the banks.
  BARACUDA_INLINE static constexpr int padded(int cell) { return cell + cell / 32; }

  BARACUDA_INLINE static void merge_and_deliver(const ReduceArguments& arguments,
                                                const Total (&totals)[kVector]) {
    using Words = typename R::Words;
    constexpr int kThreads = Config::kBlockThreads, kMergers = Config::kMergers;
    __shared__ u32 cells[R::kTotalWords][padded(kThreads * kVector)];
    BARACUDA_UNROLL
    for (int column = 0; column < kVector; ++column) {
      const Words words = bit_cast<Words>(totals[column]);
      BARACUDA_UNROLL
      for (int w = 0; w < R::kTotalWords; ++w) {
        cells[w][padded(threadIdx.x * kVector + column)] = words.at[w];
      }
    }
    __syncthreads();

    constexpr u32 kSlots = kTeams * kTileOutputs, kParts = kDown * kRun;
#pragma unroll 2
    for (u32 first = 0; first < kSlots; first += kThreads / kMergers) {
      const u32 wanted = first + threadIdx.x / kMergers, slot = least(wanted, kSlots - 1);
      const u32 team = slot / kTileOutputs, output = slot % kTileOutputs;
      const auto part_at = [&](u32 part) {
        const u32 row = team * kDown + part / kRun;
        const int cell = padded(row * kAcross * kVector + output * kRun + part % kRun);
        Words words;
        BARACUDA_UNROLL
        for (int w = 0; w < R::kTotalWords; ++w) words.at[w] = cells[w][cell];
        return bit_cast<Total>(words);
      };
      const u32 merger = threadIdx.x % kMergers;
      Total total = part_at(merger);
#pragma unroll 2
      for (u32 part = kMergers; part < kParts; part += kMergers) {
        if (kParts % kMergers == 0 || part + merger < kParts) total.merge(part_at(part + merger));
      }
      total = merged_in_warp<kMergers>(total, MergeTotals{});
      const Task task(arguments, team);
      if (merger == 0 && wanted < kSlots && output < task.outputs) {
        R::deliver(arguments, task.first_output + output, task.piece, total);
      }
    }
  }
};

template <typename Config>
BARACUDA_INLINE void reduce_columns(const ReduceArguments& arguments) {
  ColumnReduction<Config>::run(arguments);
}

}  // namespace baracuda::cuda
