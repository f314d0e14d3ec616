// The gradient of overlapping max windows, one axis at a time, at a cost that does not depend on
// their size. Along a line of windows the winner never moves back, so the windows that chose one
// element follow each other, and a running sum adds them up with no atomics.
//
// A block walks down its tasks of dx, a band of rows of dy at a time. First a thread owns a segment
// of a row of dy, and routes it to the winners' columns in shared memory. Then a thread owns a
// column of dx, and routes that to the winners' rows, over zeros that the block wrote just before.
#pragma once

#include "cuda/kernels/band_task.cuh"
#include "cuda/kernels/pool_reduction.cuh"

namespace baracuda::cuda {

// The windows that may reach a line from `first` on. One of the stride and the dilation is 1.
template <typename Index>
struct ReachingWindows {
  Index output, start;  // of the first; `start` counts places from `first`

  // The first output is rounded down to a multiple of `alignment`.
  BARACUDA_INLINE ReachingWindows(WindowAxis<Index> axis, Index phase, Index first,
                                  Index alignment = 1) {
    const Index position = phase + first * axis.dilation;
    output = position + axis.pad_low - axis.extent() + 1;
    if (axis.dilation == 1) {
      output = ceil_div(greatest<Index>(output, 0), axis.stride) / alignment * alignment;
    }
    start = axis.dilation == 1 ? axis.start(output) - position : 1 - axis.window;
  }
};

template <typename Config>
class Router {
  using Index = typename Config::Index;
  using Reducer = typename Config::Reducer;
  using T = typename Config::Input;
  using Dy = typename Config::Output;
  using Offset = typename Config::SavedElement;
  using A = typename Config::Accumulator;
  using Task = BandTask<Config>;
  static constexpr int kRows = Config::kLayout.band.rows, kColumns = Config::kLayout.band.columns;
  static constexpr int kChannels = Config::kLayout.band.channels, kPitch = Config::kLayout.pitch();
  static constexpr int kWidth = kColumns * kChannels, kSegments = Config::kLayout.segments;
  static constexpr int kTasks = Config::kLayout.band.tasks, kVector = Config::kResultVector;
  static constexpr bool kOneRow = Config::kWindows.h.is_unit();
  static constexpr u8 kNoRow = 0xff;
  static constexpr u32 kNoColumn = kColumns;
  using Results = Strip<T, kVector, Config::kResultMove>;

 public:
  static constexpr int kColumnCount = kTasks * kWidth;

  // The winner that a column is adding up.
  struct Run {
    int row = -1;
    A sum = 0;
  };

  BARACUDA_INLINE explicit Router(const PoolArguments& arguments)
      : arguments_(arguments),
        sums_(reinterpret_cast<A*>(shared_memory)),
        last_columns_(reinterpret_cast<u32*>(sums_ + Config::kLayout.cells())),
        row_taps_(reinterpret_cast<u8*>(last_columns_ + round_up(Config::kLayout.items(), 4))) {
    if constexpr (kOneRow) {
      fill_shared<Config, Config::kLayout.cells()>(sums_, A(0));
    } else {
      fill_shared<Config, Config::kLayout.cells()>(row_taps_, kNoRow);
    }
  }

  // Every thread must call it. `row` counts the rows of dy that reach a task.
  BARACUDA_INLINE void route_along_rows(int row) const {
    constexpr int kItems = Config::kLayout.items();
    __syncthreads();
    for_each_item<Config, kItems, false>([&](int item, int) { route_segment(row, item); });
    __syncthreads();
    if constexpr (kSegments > 1) {
      for_each_item<Config, kItems, false>([&](int item, int) { finish_last_run(item); });
      __syncthreads();
    }
  }

  // With one row, the sums are dx.
  BARACUDA_INLINE void store_sums() const {
    for_each_item<Config, kColumnCount / kVector>([&](int item, int) {
      const int cell = split_off<kWidth / kVector>(item) * kVector;
      const Column column(arguments_, item, cell);
      if (!column.exists) return;
      const auto sums = *reinterpret_cast<Cells<A, kVector>*>(sums_ + item * kPitch + cell);
      Results x, dx;
      if constexpr (Reducer::kHasSlope)
        x.load_all(static_cast<const T*>(arguments_.x) + column.top);
      dx.set_rounded([&](int i) { return with_slope(sums.of[i], [&] { return x.get(i); }); });
      dx.store_all(static_cast<T*>(arguments_.result) + column.top);
    });
  }

  // Zeroes the rows that this band is the first to reach. kVector threads share a vector's rows.
  BARACUDA_INLINE void clear_rows(int row, bool is_last, int item) const {
    constexpr WindowAxis<Index> kH = Config::kWindows.h.template as<Index>();
    const int cell = split_off<kWidth / kVector>(item) * kVector, turn = split_off<kVector>(item);
    const Column column(arguments_, item, cell);
    const int reached = column.start + (row - 1) * int(kH.stride) + int(kH.window);
    const int end = is_last ? column.rows : least<int>(column.rows, reached + kRows * kH.stride);
    Results zeros;
    zeros.fill({});
    T* const dx = pinned(static_cast<T*>(arguments_.result) + column.top);
#pragma unroll 1
    for (int r = (row == 0 ? 0 : greatest(reached, 0)) + turn; r < end; r += kVector) {
      zeros.store_all(dx + column.offset(r));
    }
  }

  BARACUDA_INLINE void route_down_column(int row, bool is_last, int item, Run& run) const {
    constexpr int kStride = Config::kWindows.h.stride;
    const int cell = split_off<kWidth>(item), first = item * (kRows * kPitch) + cell;
    const Column column(arguments_, item, cell);
    T* const dx = pinned(static_cast<T*>(arguments_.result) + column.top);
    const T* const x = pinned(static_cast<const T*>(arguments_.x) + column.top);
    const auto store_if = [&](bool ends) {
      Strip<T, 1> sum;
      const bool stores = ends & is_below(run.row, column.rows);
      sum.set_rounded([&](int) {
        return with_slope(run.sum, [&] { return stores ? x[column.offset(run.row)] : T{}; });
      });
      if (stores) sum.store_all(dx + column.offset(run.row));
    };

    u32 taps[kRows];
    A terms[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      taps[r] = pinned(row_taps_[first + r * kPitch]);
      terms[r] = taps[r] == kNoRow ? 0 : sums_[first + r * kPitch];
      row_taps_[first + r * kPitch] = kNoRow;
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int winner = column.start + (row + r) * kStride + taps[r];
      const bool ends = (taps[r] != kNoRow) & (winner != run.row);
      store_if(ends);
      run = {ends ? winner : run.row, ends ? terms[r] : run.sum + terms[r]};
    }
    store_if(is_last);
  }

 private:
  // A column of a task's dx.
  struct Column {
    static constexpr i64 kRowLength = Config::kWindows.w.size * Config::kChannels;

    bool exists;
    int rows, start;  // `start` is that of the first window, counted from the task's first row
    i64 top;

    BARACUDA_INLINE Column(const PoolArguments& arguments, int in_block, u32 cell) {
      constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
      constexpr WindowAxis<Index> kH = kWindows.h, kW = kWindows.w;
      const Task task(arguments.strips, kTasks == 1 ? 0 : in_block);
      const Index ih = task.phase_h + task.row * kH.dilation;
      const Index iw = task.phase_w + (task.column + Index(cell / kChannels)) * kW.dilation;
      exists = task.has_channel(cell % kChannels) && iw < kW.size;
      rows = exists ? least<Index>(arguments.strips.rows,
                                   ceil_div(greatest<Index>(kH.size - ih, 0), kH.dilation))
                    : 0;
      start = ReachingWindows<Index>(kH, task.phase_h, task.row).start;
      top = (i64(task.sample) * kH.size + ih) * kRowLength + iw * Index(Config::kChannels) +
            task.channel + cell % kChannels;
    }

    BARACUDA_INLINE static i64 offset(u32 row) {
      return row * u64(kRowLength * Config::kWindows.h.dilation);
    }
  };

  template <typename GetX>
  BARACUDA_INLINE static A with_slope(A sum, GetX x) {
    if constexpr (Reducer::kHasSlope) {
      return Reducer::with_slope(sum, widened<A>(x()));
    } else {
      return sum;
    }
  }

  // A run that began in an earlier segment goes to this segment's own slot.
  BARACUDA_INLINE void route_segment(int row, const int item) const {
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    constexpr WindowAxis<Index> kH = kWindows.h, kW = kWindows.w;
    constexpr int kSegment = Config::kLayout.band.segment, kAlong = Config::kSourceVector;
    constexpr i64 kStep = kW.dilation * Config::kChannels;

    int line = item;
    const int channel = split_off<kChannels>(line), segment = split_off<kSegments>(line);
    const Task task(arguments_.strips, kTasks == 1 ? 0 : u32(line) / kRows);
    const Index oh = ReachingWindows<Index>(kH, task.phase_h, task.row).output +
                     (row + u32(line) % kRows) * kH.dilation;
    const ReachingWindows<Index> along(kW, task.phase_w, task.column, kAlong);
    const Index ow = along.output + segment * kSegment * kW.dilation;
    const Index outputs = task.has_channel(channel) && is_below(oh, kH.outputs) ? kW.outputs : 0;
    const i64 first = ((i64(task.sample) * kH.outputs + oh) * kW.outputs + ow) * Config::kChannels +
                      task.channel + channel;
    const Dy* const dy_at = pinned(static_cast<const Dy*>(arguments_.source) + first);
    const Offset* const offset_at = pinned(static_cast<const Offset*>(arguments_.saved) + first);
    const u32 existing = mask_below<kSegment, kW.dilation>(ow, outputs);

    Offset before = kNoTap;
    if (segment > 0 && is_below(ow - kW.dilation, outputs)) before = __ldg(offset_at - kStep);
    Strip<Dy, kAlong, Config::kSourceMove> dy[kSegment / kAlong];
    Strip<Offset, kAlong, Config::kSourceMove> offsets[kSegment / kAlong];
#pragma unroll
    for (int i = 0; i < kSegment; i += kAlong) {
      dy[i / kAlong].fill({});
      offsets[i / kAlong].fill(Offset(kNoTap));
      if (!(existing >> i & 1)) continue;
      dy[i / kAlong].load_all(dy_at + i * kStep);
      offsets[i / kAlong].load_all(offset_at + i * kStep);
    }

    const u32 start = along.start + segment * kSegment * kW.stride;
    const auto row_tap = [](u32 tap) -> u32 {
      constexpr u64 kWidth = Config::kWindows.w.window;
      return kOneRow ? 0 : kWidth == 1 ? tap : __umulhi(tap, u32((1ULL << 32) / kWidth + 1));
    };
    const auto column_of = [&](u32 tap, int i) {
      const u32 column = start + i * u32(kW.stride) + tap - row_tap(tap) * u32(kW.window);
      return tap < u32(kWindows.taps()) ? least(column, u32(kNoColumn)) : kNoColumn;
    };
    const int own = line * kPitch + channel;
    u32 column = column_of(before, -1), slot = kColumns + 1 + segment, tap = 0;
    A sum = 0;
    const auto store = [&](bool ends) {
      if (!(ends & (slot != kNoColumn))) return;
      sums_[own + slot * kChannels] = sum;
      if constexpr (!kOneRow) row_taps_[own + slot * kChannels] = row_tap(tap);
    };
#pragma unroll
    for (int i = 0; i < kSegment; ++i) {
      const u32 next_tap = pinned(offsets[i / kAlong].get(i % kAlong)),
                next = column_of(next_tap, i);
      const A term = widened<A>(dy[i / kAlong].get(i % kAlong));
      const bool ends = next != column;
      store(ends);
      sum = ends ? term : sum + term;
      slot = ends ? next : slot;
      column = next, tap = next_tap;
    }
    store(true);
    if constexpr (kSegments > 1) last_columns_[item] = column;
  }

  // The segment in which a run began adds what later segments have of it.
  BARACUDA_INLINE void finish_last_run(const int item) const {
    int line = item;
    const int channel = split_off<kChannels>(line), segment = split_off<kSegments>(line);
    const u32* last = last_columns_ + item;
    const u32 column = *last;
    if (column == kNoColumn || (segment > 0 && last[-kChannels] == column)) return;
    A* const row = sums_ + line * kPitch + channel;
    A sum = row[column * kChannels];
#pragma unroll 1
    for (int next = segment + 1; next < kSegments && *last == column; ++next, last += kChannels) {
      sum += row[(kColumns + 1 + next) * kChannels];
    }
    row[column * kChannels] = sum;
  }

  const PoolArguments& arguments_;
  A* sums_;
  u32* last_columns_;  // of each segment's last winner
  u8* row_taps_;       // of the winner whose sum is in the same cell
};

template <typename Config>
BARACUDA_INLINE void pool_backward_routing(const PoolArguments& arguments) {
  using Route = Router<Config>;
  constexpr WindowAxis<i64> kH = Config::kWindows.h;
  constexpr int kRows = Config::kLayout.band.rows;

  const Route router(arguments);
  if constexpr (kH.is_unit()) {
    router.route_along_rows(0);
    router.store_sums();
  } else {
    typename Route::Run runs[rounds_for<Config>(Route::kColumnCount)];
    const int reaching = ceil_div<int>(arguments.strips.rows + kH.window - 1, kH.stride);
    const int rows = kH.dilation == 1 ? least<i64>(reaching, kH.outputs) : reaching;
#pragma unroll 1
    for (int row = 0; row < rows; row += kRows) {
      const bool is_last = row + kRows >= rows;
      for_each_item<Config, Route::kColumnCount, false>(
          [&](int item, int) { router.clear_rows(row, is_last, item); });
      router.route_along_rows(row);
      for_each_item<Config, Route::kColumnCount>(
          [&](int item, int round) { router.route_down_column(row, is_last, item, runs[round]); });
    }
  }
}

}  // namespace baracuda::cuda
