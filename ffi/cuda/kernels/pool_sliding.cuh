// Overlapping windows, one axis at a time, at a cost that does not depend on their size. A block
// walks down its tasks a band of rows at a time. First a thread owns a column, and slides the
// window down it from global into shared memory. Then a thread owns a segment of a row, and slides
// along that. Narrow pixels go back to the columns' owners, so that the stores coalesce.
//
// A long window is the head of its band or segment, the totals of whole ones, and a tail. Nothing
// is ever subtracted, and the order of a sum depends on one sample's shape alone.
#pragma once

#include "cuda/kernels/sliding_pass.cuh"

namespace baracuda::cuda {

// totals[i] = line[i] + ... + line[i + window - 1], in three steps for each (van Herk, Gil,
// Werman).
template <typename Pass, typename Value, int kLength, int kCount>
BARACUDA_INLINE void slide(const Value (&line)[kLength], Value (&totals)[kCount]) {
  constexpr int kWindow = kLength - kCount + 1;
#pragma unroll
  for (int first = 0; first < kCount; first += kWindow) {
    const int pivot = first + kWindow - 1;  // lies in each window of this group
    Value suffix, prefix = line[pivot];
#pragma unroll
    for (int i = pivot - 1; i >= first; --i) {
      suffix = i == pivot - 1 ? line[i] : Pass::combine(line[i], suffix);
      if (i < kCount) totals[i] = suffix;
    }
#pragma unroll
    for (int i = first; i <= least(pivot, kCount - 1); ++i) {
      if (i > first) prefix = Pass::combine(prefix, line[i + kWindow - 1]);
      totals[i] = i < pivot ? Pass::combine(totals[i], prefix) : prefix;
    }
  }
}

template <typename Pass, int kCount, typename Get>
BARACUDA_INLINE auto total_of(Get get) {
  auto total = get(0);
#pragma unroll
  for (int i = 1; i < kCount; ++i) total = Pass::combine(total, get(i));
  return total;
}

// The largest power of two, up to `limit`, that divides n.
BARACUDA_INLINE constexpr int alignment_of(int n, int limit) { return (n | limit) & -(n | limit); }

// Cell `number` of those of a row whose columns hold an element: every kSkip-th, from `position`
// on.
template <i64 kSkip, int kChannels, typename Index>
BARACUDA_INLINE int cell_with_element(int number, Index position) {
  if constexpr (kSkip == 1) return number;
  const int channel = split_off<kChannels>(number);
  return (number * kSkip + round_up<Index>(position, kSkip) - position) * kChannels + channel;
}

// One vector of columns of a task's source. Rows count from the task's first.
template <typename Config>
class SourceColumn {
  using Pass = SlidingPass<Config>;
  static constexpr int kVector = Config::kSourceVector, kChannels = Config::kLayout.band.channels;
  static constexpr i64 kSkip = SlidingAxis::of(Config::kWindows.w, Config::kForward).source_skip();
  static constexpr i64 kLead = SlidingAxis::of(Config::kWindows.w, Config::kForward).lead;
  static constexpr int kInTask = ceil_div<i64>(Config::kLayout.loaded, kSkip) * kChannels / kVector;

 public:
  using Value = Cells<typename Config::Cell, kVector, alignment_of(Config::kLayout.pitch, kVector)>;
  static constexpr int kCount = Config::kLayout.band.tasks * kInTask;

  BARACUDA_INLINE SourceColumn(const PoolArguments& arguments, int number)
      : source_(static_cast<const typename Pass::Source*>(arguments.source)),
        in_block_(kCount == kInTask ? 0 : u32(number) / kInTask),
        task_(arguments.strips, in_block_),
        cell_(cell_with_element<kSkip, kChannels, typename Config::Index>(
            (number - in_block_ * kInTask) * kVector,
            task_.column + Config::kLayout.first_loaded - kLead)) {}

  BARACUDA_INLINE bool is_in_band() const {
    return kSkip == 1 || cell_ < Config::kLayout.loaded * kChannels;
  }

  // In the band's first row.
  BARACUDA_INLINE int cell() const {
    constexpr SlidingLayout kLayout = Config::kLayout;
    return in_block_ * (kLayout.band.rows * kLayout.pitch) + kLayout.origin() +
           kLayout.first_loaded * kChannels + cell_;
  }

  template <int kRows>
  BARACUDA_INLINE void fetch(int first_row, typename Pass::Loaded (&rows)[kRows],
                             int kd = 0) const {
    const auto patch = patch_at<kRows>(kd, first_row);
    const auto* const first = pinned(source_ + patch.base());
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      rows[r].fill({});
      if (patch.exists(r, 0)) rows[r].load_all(first + patch.offset(r, 0));
    }
  }

  // Reduces fetched rows along d, whose other taps it fetches itself.
  template <int kRows>
  BARACUDA_INLINE void lift(int first_row, typename Pass::Loaded (&rows)[kRows],
                            Value* values) const {
    for_each_lifted(0, first_row, rows, [&](int r, Value value) { values[r] = value; });
#pragma unroll 1
    for (int kd = 1; kd < Config::kWindows.d.window; ++kd) {
      fetch(first_row, rows, kd);
      for_each_lifted(kd, first_row, rows,
                      [&](int r, Value value) { values[r] = Pass::combine(values[r], value); });
    }
  }

  template <int kRows>
  BARACUDA_INLINE void load(int first_row, Value* values) const {
    if constexpr (kRows > 0) {
      typename Pass::Loaded rows[kRows];
      fetch(first_row, rows);
      lift(first_row, rows, values);
    }
  }

 private:
  BARACUDA_INLINE int column() const {
    return Config::kLayout.first_loaded + u32(cell_) / kChannels;
  }

  template <int kRows>
  BARACUDA_INLINE Patch<Config, true, kRows, 1> patch_at(int kd, int row) const {
    return {task_, kd, row, column(), int(u32(cell_) % kChannels)};
  }

  template <int kRows, typename Visit>
  BARACUDA_INLINE void for_each_lifted(int kd, int first_row,
                                       const typename Pass::Loaded (&rows)[kRows],
                                       Visit visit) const {
    // Missing elements were fetched as 0, which a forward sum can take as it is.
    constexpr bool kZeroIsNothing = Config::kForward && !Pass::Reducer::kSelects;
    const auto patch = patch_at<kRows>(kd, first_row);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Value value;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const int c = patch.template column_of<kVector>(i);
        value.of[i] = Pass::lifted(rows[r].get(i), Pass::position(kd, first_row + r, column() + c),
                                   patch.planes.position(0), patch.rows.position(r),
                                   patch.columns.position(c));
        if (!kZeroIsNothing && !patch.exists(r, 0)) value.of[i] = Pass::nothing();
      }
      visit(r, value);
    }
  }

  const typename Pass::Source* source_;
  int in_block_;
  BandTask<Config> task_;
  int cell_;
};

// What a thread keeps of its column from one band to the next: the rows that a short window still
// covers, or for a long one the totals of past tails, in which case it loads each head again.
template <typename Config>
class ColumnSlider {
  using Pass = SlidingPass<Config>;
  using Column = SourceColumn<Config>;
  using Value = typename Column::Value;
  static constexpr int kRows = Config::kLayout.band.rows, kTotals = Config::kBandTotals;
  static constexpr int kTail = Config::kWindows.h.window - 1, kHead = kTail - kTotals * kRows;
  static constexpr int kKept = kTotals > 0 ? kTotals : kHead;

 public:
  BARACUDA_INLINE void start(const Column& column) {
    if constexpr (kTotals == 0) {
      column.template load<kHead>(0, kept_);
    } else {
#pragma unroll
      for (int i = 0; i < kKept; ++i) kept_[i] = {};
#pragma unroll 1
      for (int row = kHead; row < kTail; row += kRows) {
        Value rows[kRows];
        column.template load<kRows>(row, rows);
        keep_total(rows);
      }
    }
    fetch(column, 0);
  }

  BARACUDA_INLINE void fetch(const Column& column, int row) { column.fetch(row + kTail, tail_); }

  BARACUDA_INLINE void slide_band(const Column& column, int row, typename Config::Cell* band) {
    constexpr int kBefore = kHead + (kTotals > 0);
    Value line[kBefore + kRows], totals[kRows];
    if constexpr (kTotals == 0) {
#pragma unroll
      for (int i = 0; i < kHead; ++i) line[i] = kept_[i];
    } else {
      column.template load<kHead>(row, line);
      line[kHead] = total_of<Pass, kTotals>([&](int i) { return kept_[i]; });
    }
    column.lift(row + kTail, tail_, line + kBefore);
    slide<Pass>(line, totals);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      *reinterpret_cast<Value*>(band + column.cell() + r * Config::kLayout.pitch) = totals[r];
    }
    if constexpr (kTotals == 0) {
#pragma unroll
      for (int i = 0; i < kHead; ++i) kept_[i] = line[kRows + i];
    } else {
      keep_total(line + kBefore);
    }
  }

 private:
  BARACUDA_INLINE void keep_total(const Value* tail) {
#pragma unroll
    for (int i = 1; i < kKept; ++i) kept_[i - 1] = kept_[i];
    kept_[kKept - 1] = total_of<Pass, kRows>([&](int i) { return tail[i]; });
  }

  Value kept_[greatest(kKept, 1)];
  typename Pass::Loaded tail_[kRows];
};

// Slides the window along the rows of a band.
template <typename Config>
class RowSlider {
  using Pass = SlidingPass<Config>;
  using Cell = typename Config::Cell;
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

 public:
  BARACUDA_INLINE explicit RowSlider(Cell* band)
      : band_(band),
        results_(band + Config::kLayout.band_cells(kTail + 1)),
        totals_(results_ + Config::kLayout.result_cells()),
        runs_(totals_ + Config::kLayout.total_cells()) {}

  // Every thread must call it. On return, the band may be overwritten.
  BARACUDA_INLINE void slide_band(const PoolArguments& arguments, int row) const {
    if constexpr (kTotals > 0) sum_segments();
    for_each_segment<Config::kLayout.segments()>([&](int line, int segment, int channel) {
      slide_segment(arguments, row, line, segment, channel);
    });
    __syncthreads();
    if constexpr (!kStoresDirectly) store_results(arguments, row);
    if constexpr (Config::kLayout.gathered_bytes > 0) Pass::flush(arguments);
  }

 private:
  // Lanes go across channels, and then through the band in an order that the pitch spreads over
  // the banks. The odd factor of a narrow pixel's channels comes last.
  template <int kSegments, typename Visit>
  BARACUDA_INLINE static void for_each_segment(Visit visit) {
    constexpr int kInner = kStoresDirectly && !Config::kLayout.gathered_bytes
                               ? kChannels
                               : alignment_of(kChannels, 32);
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
    Value cells[kBefore + kSegment], totals[kSegment];
    read<0, kTotals ? kHead : kHead + kSegment>(first, cells);
    if constexpr (kTotals > 0) {
      read<kTail, kSegment>(first, cells + kBefore);
      const int own = in_totals(line, segment, channel);
      cells[kHead] = total_of<Pass, kTotals - kRuns*(kRun - 1)>([&](int i) {
        return i < kRuns ? at(runs_ + own + i * kRun * kChannels)
                         : at(totals_ + own + (i + kRuns * (kRun - 1)) * kChannels);
      });
    }
    slide<Pass>(cells, totals);

    const int column = segment * kSegment;
    if constexpr (kStoresDirectly) {
      const int in_band = split_off<kLayout.band.rows>(line);
      const BandTask<Config> task(arguments.strips, kLayout.band.tasks == 1 ? 0 : line);
      constexpr int kLast = kLayout.segments() - 1;
      const int wanted = segment < kLast ? kSegment : kLayout.band.columns - kLast * kSegment;
      Pass::template store<1, kSegment>(arguments, task, row + in_band, column, channel, wanted,
                                        [&](int, int i) { return totals[i]; });
    } else {
      Cell* const to = results_ + line * kLayout.result_pitch + column * kChannels + channel;
#pragma unroll
      for (int i = 0; i < kSegment; i += kAlong) {
        Group group;
#pragma unroll
        for (int j = 0; j < kAlong; ++j) group.of[j] = totals[i + j];
        *reinterpret_cast<Group*>(to + i * kChannels) = group;
      }
    }
  }

  BARACUDA_INLINE void store_results(const PoolArguments& arguments, int row) const {
    constexpr SlidingLayout kLayout = Config::kLayout;
    constexpr i64 kSkip = SlidingAxis::of(Config::kWindows.w, Config::kForward).result_skip();
    constexpr int kLength = Config::kResultVector;
    constexpr int kInTask = ceil_div<i64>(kLayout.band.columns, kSkip) * kChannels / kLength;
    using Results = Cells<Cell, kLength, alignment_of(kLayout.result_pitch, kLength)>;
    for_each_item<Config, kLayout.band.tasks * kInTask, kLayout.band.rows == 1>([&](int item, int) {
      const int number = split_off<kInTask>(item) * kLength;
      const BandTask<Config> task(arguments.strips, kLayout.band.tasks == 1 ? 0 : item);
      const u32 cell = cell_with_element<kSkip, kChannels>(number, task.column);
      if (kSkip > 1 && cell >= kLayout.band.width()) return;
      const Cell* const from = results_ + item * (kLayout.band.rows * kLayout.result_pitch) + cell;
      Pass::template store<kLayout.band.rows, 1>(
          arguments, task, row, cell / kChannels, cell % kChannels, 1, [&](int r, int) {
            return *reinterpret_cast<const Results*>(from + r * Config::kLayout.result_pitch);
          });
    });
  }

  Cell *band_, *results_, *totals_, *runs_;
};

template <typename Config>
BARACUDA_INLINE void pool_sliding(const PoolArguments& arguments) {
  using Cell = typename Config::Cell;
  using Column = SourceColumn<Config>;
  constexpr SlidingLayout kLayout = Config::kLayout;
  constexpr int kRows = kLayout.band.rows, kWindow = Config::kWindows.w.window;
  constexpr bool kOneBand = SlidingAxis::of(Config::kWindows.h, Config::kForward).line() <= kRows;
  static_assert(kLayout.cells(kWindow) * sizeof(Cell) + kLayout.gathered_bytes ==
                Config::kSharedBytes);

  ColumnSlider<Config> sliders[ceil_div(Column::kCount, Config::kBlockThreads)];
  const auto for_each_column = [&](auto visit) {
    for_each_item<Config, Column::kCount>([&](int item, int round) {
      const Column column(arguments, item);
      if (column.is_in_band()) visit(sliders[round], column);
    });
  };
  for_each_column([](auto& slider, const Column& column) { slider.start(column); });

  Cell* const band = reinterpret_cast<Cell*>(shared_memory);
  if constexpr (SlidingAxis::of(Config::kWindows.w, Config::kForward).source_skip() > 1 ||
                kLayout.first_loaded > 0 ||
                kLayout.first_loaded + kLayout.loaded < kLayout.band.columns + kWindow - 1) {
    fill_shared<Config, kLayout.band_cells(kWindow)>(band, SlidingPass<Config>::nothing());
    __syncthreads();
  }

  const int rows = kOneBand ? kRows : arguments.strips.rows;
#pragma unroll 1
  for (int row = 0; row < rows; row += kRows) {
    for_each_column([&](auto& slider, const Column& column) {
      slider.slide_band(column, row, band);
      if (row + kRows < rows) slider.fetch(column, row + kRows);  // in flight during the row pass
    });
    __syncthreads();
    RowSlider<Config>(band).slide_band(arguments, row);
  }
}

}  // namespace baracuda::cuda
