// The sliding kernel's second part: a thread slides along a segment of a row, and results leave.
#pragma once

#include "ops/pool/cuda/separable/sliding_results.cuh"

namespace baracuda::cuda {

// Slides the window along the rows of a band.
template <typename Config>
class RowSlider {
  using Pass = SlidingPass<Config>;
  using Cell = typename Pass::Cell;
  using Total = typename Pass::Total;
  static constexpr int kSegment = Config::kLayout.band.segment;
  static constexpr int kChannels = Config::kLayout.band.channels;
  static constexpr int kTotals = Config::kLayout.totals, kRun = Config::kLayout.run;
  static constexpr int kTail = Config::kWindows.w.window - 1, kHead = kTail - kTotals * kSegment;
  static constexpr int kLines = Config::kLayout.band.lines();
  static constexpr bool kStoresDirectly = Config::kLayout.result_pitch == 0;
  static constexpr int kVector = kStoresDirectly ? Config::kResultVector : 1;
  static constexpr int kAlong = Config::kLayout.along;
  using Value = Cells<Cell, kVector>;
  using Group = Cells<Value, kAlong>;
  using Totals = Cells<Total, kVector>;

 public:
  BARACUDA_INLINE explicit RowSlider(Cell* band)
      : band_(band),
        totals_(band + Config::kLayout.band_cells(kTail + 1)),
        runs_(totals_ + Config::kLayout.total_cells()),
        results_(
            reinterpret_cast<Total*>(kRun > 1 ? runs_ + Config::kLayout.total_cells() : runs_)) {}

  // Every thread must call it. On return, the band may be overwritten.
  BARACUDA_INLINE void slide_band(const PoolArguments& arguments, int row) const {
    if constexpr (kTotals > 0) sum_segments();
    for_each_segment<Config::kLayout.segments()>([&](int line, int segment, int channel) {
      slide_segment(arguments, row, line, segment, channel);
    });
    __syncthreads();
    if constexpr (!kStoresDirectly) store_results(arguments, row);
    if constexpr (Config::kLayout.gathered_bytes > 0) SlidingResults<Config>::flush(arguments);
  }

 private:
  // Lanes go across channels, and then through the band in an order that the pitch spreads over
  // the banks. The odd factor of a narrow pixel's channels comes last.
  template <int kSegments, typename Visit>
  BARACUDA_INLINE static void for_each_segment(Visit visit) {
    constexpr int kInner = kStoresDirectly ? kChannels : alignment_of(kChannels, 32);
    for_each_item<Config, kSegments * kLines * kChannels / kVector, false>([&](int item, int) {
      const int channel = split_off<kInner / kVector>(item) * kVector;
      int line, segment;
      if constexpr (Config::kLayout.lanes_along_rows) {
        segment = split_off<kSegments>(item), line = split_off<kLines>(item);
      } else {
        line = split_off<kLines>(item), segment = split_off<kSegments>(item);
      }
      visit(line, segment, kInner == kChannels ? channel : channel + item * kInner);
    });
  }

  // Columns [kFirst, kFirst + kCount) of a segment of the band.
  template <int kFirst, int kCount>
  BARACUDA_INLINE static void read(const Cell* segment, Value* to) {
    constexpr int kLead = (Config::kLayout.origin() + kFirst) % kAlong;
#pragma unroll
    for (int i = -kLead; i < kCount; i += kAlong) {
      const Group group = *reinterpret_cast<const Group*>(segment + (kFirst + i) * kChannels);
#pragma unroll
      for (int j = 0; j < kAlong; ++j) {
        if (is_below(i + j, kCount)) to[i + j] = group.of[j];
      }
    }
  }

  BARACUDA_INLINE static Value& at(Cell* cell) { return *reinterpret_cast<Value*>(cell); }

  BARACUDA_INLINE Cell* in_band(int line, int segment, int channel) const {
    constexpr SlidingLayout kLayout = Config::kLayout;
    return band_ + kLayout.origin() + line * kLayout.pitch + segment * kSegment * kChannels +
           channel;
  }

  BARACUDA_INLINE static int in_totals(int line, int segment, int channel) {
    return (line * (Config::kLayout.row_totals() | 1) + segment) * kChannels + channel;
  }

  BARACUDA_INLINE void sum_segments() const {
    constexpr int kSegments = Config::kLayout.row_totals();
    for_each_segment<kSegments>([&](int line, int segment, int channel) {
      Value cells[kSegment];
      read<kHead, kSegment>(in_band(line, segment, channel), cells);
      at(totals_ + in_totals(line, segment, channel)) =
          total_of<Pass, kSegment>([&](int i) { return cells[i]; });
    });
    __syncthreads();
    if constexpr (kRun > 1) {
      for_each_segment<kSegments - kRun + 1>([&](int line, int segment, int channel) {
        const int first = in_totals(line, segment, channel);
        at(runs_ + first) =
            total_of<Pass, kRun>([&](int i) { return at(totals_ + first + i * kChannels); });
      });
      __syncthreads();
    }
  }

  BARACUDA_INLINE void slide_segment(const PoolArguments& arguments, int row, int line, int segment,
                                     int channel) const {
    constexpr SlidingLayout kLayout = Config::kLayout;
    constexpr int kBefore = kHead + (kTotals > 0), kRuns = kRun > 1 ? kTotals / kRun : 0;
    Cell* const first = in_band(line, segment, channel);
    Value cells[kBefore + kSegment];
    Totals totals[kSegment];
    read<0, kTotals ? kHead : kHead + kSegment>(first, cells);
    if constexpr (kTotals > 0) {
      read<kTail, kSegment>(first, cells + kBefore);
      const int own = in_totals(line, segment, channel);
      cells[kHead] = total_of<Pass, kTotals - kRuns*(kRun - 1)>([&](int i) {
        return i < kRuns ? at(runs_ + own + i * kRun * kChannels)
                         : at(totals_ + own + (i + kRuns * (kRun - 1)) * kChannels);
      });
    }
    Pass::slide_along(cells, totals);

    const int column = segment * kSegment;
    if constexpr (kStoresDirectly) {
      const int in_band = split_off<kLayout.band.rows>(line);
      const BandTask<Config> task(arguments.strips, kLayout.band.tasks == 1 ? 0 : line);
      constexpr int kLast = kLayout.segments() - 1;
      const int wanted = segment < kLast ? kSegment : kLayout.band.columns - kLast * kSegment;
      SlidingResults<Config>::template store<1, kSegment>(arguments, task, row + in_band, column,
                                                          channel, wanted,
                                                          [&](int, int i) { return totals[i]; });
    } else {
      Total* const to = results_ + line * kLayout.result_pitch + column * kChannels + channel;
#pragma unroll
      for (int i = 0; i < kSegment; i += kAlong) {
        Cells<Totals, kAlong> group;
#pragma unroll
        for (int j = 0; j < kAlong; ++j) group.of[j] = totals[i + j];
        *reinterpret_cast<Cells<Totals, kAlong>*>(to + i * kChannels) = group;
      }
    }
  }

  BARACUDA_INLINE void store_results(const PoolArguments& arguments, int row) const {
    constexpr SlidingLayout kLayout = Config::kLayout;
    constexpr i64 kSkip = SlidingAxis::of(Config::kWindows.w, Config::kForward).result_skip();
    constexpr int kLength = Config::kResultVector;
    constexpr int kInTask = ceil_div<i64>(kLayout.band.columns, kSkip) * kChannels / kLength;
    using Results = Cells<Total, kLength, alignment_of(kLayout.result_pitch, kLength)>;
    constexpr int kRows = Config::kStoresInOrder ? 1 : kLayout.band.rows,
                  kGroups = kLayout.band.rows / kRows;
    for_each_item<Config, kLayout.band.tasks * kGroups * kInTask, kRows == 1>([&](int item, int) {
      const int number = split_off<kInTask>(item) * kLength, line = item * kRows;
      const int first_row = row + split_off<kGroups>(item);
      const BandTask<Config> task(arguments.strips, kLayout.band.tasks == 1 ? 0 : item);
      const u32 cell = cell_with_element<kSkip, kChannels>(number, task.column);
      if (kSkip > 1 && cell >= kLayout.band.width()) return;
      const Total* const from = results_ + line * kLayout.result_pitch + cell;
      SlidingResults<Config>::template store<kRows, 1>(
          arguments, task, first_row, cell / kChannels, cell % kChannels, kRows, [&](int r, int) {
            return *reinterpret_cast<const Results*>(from + r * Config::kLayout.result_pitch);
          });
    });
  }

  Cell *band_, *totals_, *runs_;
  Total* results_;
};

}  // namespace baracuda::cuda
