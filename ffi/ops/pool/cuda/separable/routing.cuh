// The gradient of overlapping max windows, one axis at a time, at a cost that does not depend on
// their size. From one window to the next the winner never moves back, so the windows that chose
// one element follow each other, and a running sum adds them up with no atomics.
//
// A block walks down its tasks of dx, a band of rows of dy at a time. First a thread owns a segment
// of a row of dy, and routes it to the winners' columns in shared memory. Then a thread owns a
// column of dx, and routes that to the winners' rows, over zeros that the block wrote just before.
#pragma once

#include "ops/pool/cuda/separable/band_task.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct RoutingConfig : BandConfig<Planned> {
  static constexpr RoutingLayout kLayout = Planned::kLayout;
};

// The shared memory between the two parts of the kernel.
template <typename Config>
struct RoutedBand {
  using A = typename Config::Accumulator;
  static constexpr u8 kNoRow = 0xff;

  BARACUDA_INLINE static A* sums() { return reinterpret_cast<A*>(shared_memory); }

  // Of each segment's last winner.
  BARACUDA_INLINE static u32* last_columns() {
    return reinterpret_cast<u32*>(sums() + Config::kLayout.cells());
  }

  // Of the winner whose sum is in the same cell. A tap past the window stands for none.
  BARACUDA_INLINE static u8* row_taps() {
    return reinterpret_cast<u8*>(last_columns() + Config::kLayout.last_columns());
  }
};

// One segment of one of a band's rows, in a vector of channels.
template <typename Config>
class SegmentRouter {
  using Index = typename Config::Index;
  using Dy = typename Config::Output;
  using Offset = typename Config::SavedElement;
  using A = typename Config::Accumulator;
  using Shared = RoutedBand<Config>;
  static constexpr int kRows = Config::kLayout.band.rows, kSegment = Config::kLayout.band.segment;
  static constexpr int kChannels = Config::kLayout.band.channels;
  static constexpr int kSegments = Config::kLayout.segments, kLanes = Config::kLayout.lanes;
  static constexpr int kVector = Config::kSourceVector / kLanes;  // of columns
  static constexpr u32 kNoColumn = Config::kLayout.band.columns, kTaps = Config::kWindows.taps();
  static constexpr bool kOneRow = Config::kWindows.h.is_unit();

 public:
  BARACUDA_INLINE SegmentRouter() {}

  BARACUDA_INLINE SegmentRouter(const PoolArguments& arguments, int item) : item_(item * kLanes) {
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    constexpr WindowAxis<Index> kH = kWindows.h, kW = kWindows.w;
    const int channel = split_off<kChannels / kLanes>(item) * kLanes;
    segment_ = split_off<kSegments>(item);
    row_cell_ = item * Config::kLayout.pitch() + channel;
    const int row = split_off<kRows>(item);
    const BandTask<Config> task(arguments.strips, Config::kLayout.band.tasks == 1 ? 0 : item);

    const Index oh = FirstWindow<Index>(kH, task.phase_h, task.row, 1).output + row * kH.dilation;
    const FirstWindow<Index> first(kW, task.phase_w, task.column, kVector);
    const Index ow = first.output + segment_ * kSegment * kW.dilation;
    rows_ = task.has_channel(channel)
                ? least<Index>(ceil_div(greatest<Index>(kH.outputs - oh, 0), kH.dilation), 1 << 30)
                : 0;
    existing_ = mask_below<kSegment / kVector, kVector * kW.dilation>(ow, kW.outputs);
    start_ = first.start + segment_ * kSegment * kW.stride;
    first_ = ((i64(task.sample) * kH.outputs + oh) * kW.outputs + ow) * Config::kChannels +
             task.channel + channel;
  }

  // A run that began in an earlier segment goes to this segment's own slot. `band_row` counts the
  // rows of dy that reach a task.
  BARACUDA_INLINE void route(const PoolArguments& arguments, int band_row) const {
    constexpr WindowAxis<i64> kH = Config::kWindows.h, kW = Config::kWindows.w;
    constexpr i64 kStride = kW.dilation * Config::kChannels;
    if (band_row >= rows_) return;
    const i64 first = first_ + band_row * (kH.dilation * kW.outputs * Config::kChannels);
    const Dy* const dy_at = pinned(static_cast<const Dy*>(arguments.source) + first);
    const Offset* const offset_at = pinned(static_cast<const Offset*>(arguments.saved) + first);

    // A window past the last gives 0 to its last tap, whose column no real window reaches.
    const bool continues = kSegments > 1 && segment_ > 0 && (existing_ & 1);
    Fragment<Offset, kLanes, least(kLanes, Config::kSourceMove)> before;
    before.fill(0);
    if (continues) before.load_all(offset_at - kStride);
    Fragment<Dy, Config::kSourceVector, Config::kSourceMove> dy[kSegment / kVector];
    Fragment<Offset, Config::kSourceVector, Config::kSourceMove> offsets[kSegment / kVector];
#pragma unroll
    for (int i = 0; i < kSegment / kVector; ++i) {
      dy[i].fill({});
      offsets[i].fill(kTaps - 1);
      if (!(existing_ >> i & 1)) continue;
      dy[i].load_all(dy_at + i * kVector * kStride);
      offsets[i].load_all(offset_at + i * kVector * kStride);
    }

#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      u32 column = continues ? column_of(before.get(lane), -1) : kNoColumn, tap = 0;
      u32 slot = kSegments > 1 ? kNoColumn + 1 + segment_ : kNoColumn;
      A sum = 0;
      const auto store_if = [&](bool ends) {
        if (!(ends & (slot != kNoColumn))) return;
        const int cell = row_cell_ + lane + slot * kChannels;
        Shared::sums()[cell] = sum;
        if constexpr (!kOneRow) Shared::row_taps()[cell] = stored_row_tap(tap);
      };
#pragma unroll
      for (int i = 0; i < kSegment; ++i) {
        const u32 next_tap = pinned(offsets[i / kVector].get(i % kVector + lane));
        const u32 next = column_of(next_tap, i);
        const A term = dy[i / kVector].template get_widened<A>(i % kVector + lane);
        const bool ends = next != column;
        store_if(ends);
        sum = ends ? term : sum + term;
        slot = kSegments == 1 || ends ? next : slot;
        column = next, tap = next_tap;
      }
      store_if(true);
      if constexpr (kSegments > 1) Shared::last_columns()[item_ + lane] = column;
    }
  }

  // After a barrier, the segment in which a run began adds what later segments have of it.
  BARACUDA_INLINE void finish_last_runs(int band_row) const {
    if (band_row >= rows_ || segment_ == kSegments - 1) return;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) finish_last_run(lane);
  }

 private:
  BARACUDA_INLINE void finish_last_run(int lane) const {
    const u32* last = Shared::last_columns() + item_ + lane;
    const u32 column = *last;
    if (column == kNoColumn || (segment_ > 0 && last[-kChannels] == column)) return;
    A* const row = Shared::sums() + row_cell_ + lane;
    A sum = row[column * kChannels];
    int next = segment_ + 1;
#pragma unroll 1
    do {
      sum += row[(kNoColumn + 1 + next) * kChannels];
      last += kChannels;
    } while (++next < kSegments && *last == column);
    row[column * kChannels] = sum;
  }

  BARACUDA_INLINE static u32 row_tap(u32 tap) {
    return kOneRow ? 0 : tap_quotient<Offset, Config::kWindows.w.window>(tap);
  }

  BARACUDA_INLINE static u8 stored_row_tap(u32 tap) {
    return sizeof(Offset) == 1 ? row_tap(tap) : least<u32>(row_tap(tap), Shared::kNoRow);
  }

  // A window with no winner may name any column of its own, which then no other window has won.
  BARACUDA_INLINE u32 column_of(u32 tap, int i) const {
    constexpr WindowAxis<u32> kW = Config::kWindows.w.template as<u32>();
    const u32 column =
        least(start_ + i * kW.stride + tap - row_tap(tap) * kW.window, u32(kNoColumn));
    return (kOneRow || sizeof(Offset) == 4) && tap >= kTaps ? kNoColumn : column;
  }

  int item_, segment_, row_cell_, rows_;
  u32 existing_, start_;
  i64 first_;
};

// One column of a task's dx, in one channel.
template <typename Config>
class ColumnRouter {
  using Index = typename Config::Index;
  using Reducer = typename Config::Reducer;
  using T = typename Config::Input;
  using A = typename Config::Accumulator;
  using Shared = RoutedBand<Config>;
  static constexpr int kRows = Config::kLayout.band.rows, kPitch = Config::kLayout.pitch();
  static constexpr int kStride = Config::kWindows.h.stride, kWindow = Config::kWindows.h.window;
  static constexpr int kVector = Config::kResultVector;
  static constexpr i64 kRowLength = Config::kWindows.w.size * Config::kChannels;
  using Vector = Fragment<T, kVector, Config::kResultMove>;

 public:
  BARACUDA_INLINE ColumnRouter() {}

  BARACUDA_INLINE ColumnRouter(const PoolArguments& arguments, int item) {
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    constexpr WindowAxis<Index> kH = kWindows.h, kW = kWindows.w;
    constexpr Band kBand = Config::kLayout.band;
    int column = split_off<kBand.width()>(item);
    if (kBand.tasks == 1) item = 0;
    cell_ = item * (kRows * kPitch) + column;
    const int channel = split_off<kBand.channels>(column);
    const BandTask<Config> task(arguments.strips, item);

    const Index ih = task.phase_h + task.row * kH.dilation;
    const Index iw = task.phase_w + (task.column + column) * kW.dilation;
    const Index rows = ceil_div(greatest<Index>(kH.size - ih, 0), kH.dilation);
    rows_ =
        task.has_channel(channel) && iw < kW.size ? least<Index>(arguments.strips.rows, rows) : 0;
    start_ = FirstWindow<Index>(kH, task.phase_h, task.row, 1).start;
    dx_ =
        pinned(static_cast<T*>(arguments.result) + (i64(task.sample) * kH.size + ih) * kRowLength +
               iw * Index(Config::kChannels) + task.channel + channel);
  }

  // With one row, the sums are dx. The column must be the first of a vector.
  BARACUDA_INLINE void store_sums(const PoolArguments& arguments) const {
    if (rows_ == 0) return;
    const auto sums = *reinterpret_cast<Cells<A, kVector>*>(Shared::sums() + cell_);
    Vector x, dx;
    if constexpr (Reducer::kHasSlope) x.load_all(x_beside(arguments, dx_));
    dx.set_rounded([&](int i) { return WindowReduction<Config>::with_slope(sums.of[i], x, i); });
    dx.store_all(dx_);
  }

  // Zeroes the rows that this band is the first to reach. The columns of a vector take turns.
  BARACUDA_INLINE void clear_rows(int band_row, bool is_last) const {
    const int turn = u32(cell_) % kVector, reached = start_ + (band_row - 1) * kStride + kWindow;
    const int end = is_last ? rows_ : least(rows_, reached + kRows * kStride);
    Vector zeros;
    zeros.fill({});
#pragma unroll 1
    for (int r = (band_row == 0 ? 0 : greatest(reached, 0)) + turn; r < end; r += kVector) {
      zeros.store_all(at(r) - turn);
    }
  }

  BARACUDA_INLINE void route(const PoolArguments& arguments, int band_row, bool is_last) {
    u32 taps[kRows];
    A terms[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      taps[r] = pinned(Shared::row_taps()[cell_ + r * kPitch]);
      terms[r] = Shared::sums()[cell_ + r * kPitch];
      Shared::row_taps()[cell_ + r * kPitch] = Shared::kNoRow;
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int winner = start_ + (band_row + r) * kStride + taps[r];
      const bool wins = taps[r] < kWindow, ends = wins & (winner != row_);
      store_if(arguments, ends);
      if (ends) row_ = winner, sum_ = 0;
      if (wins) sum_ += terms[r];
    }
    store_if(arguments, is_last);
  }

 private:
  BARACUDA_INLINE T* at(u32 row) const {
    return dx_ + row * u64(kRowLength * Config::kWindows.h.dilation);
  }

  BARACUDA_INLINE static const T* x_beside(const PoolArguments& arguments, const T* dx) {
    return static_cast<const T*>(arguments.x) + (dx - static_cast<const T*>(arguments.result));
  }

  BARACUDA_INLINE void store_if(const PoolArguments& arguments, bool ends) const {
    const bool stores = ends & is_below(row_, rows_);
    Fragment<T, 1> x, sum;
    x.fill({});
    if (Reducer::kHasSlope && stores) x.load_all(x_beside(arguments, at(row_)));
    sum.set_rounded([&](int) { return WindowReduction<Config>::with_slope(sum_, x, 0); });
    if (stores) sum.store_all(at(row_));
  }

  T* dx_;
  int cell_, rows_;
  int start_;     // of the first window, in rows from the task's first
  int row_ = -1;  // of the winner whose terms are being added up
  A sum_ = 0;
};

// Every thread must call it.
template <typename Config, typename Segments>
BARACUDA_INLINE void route_along_rows(const PoolArguments& arguments, Segments& segments,
                                      int band_row) {
  __syncthreads();
  segments.for_each([&](const auto& segment) { segment.route(arguments, band_row); });
  __syncthreads();
  if constexpr (Config::kLayout.segments > 1) {
    segments.for_each([&](const auto& segment) { segment.finish_last_runs(band_row); });
    __syncthreads();
  }
}

template <typename Config>
BARACUDA_INLINE void route_one_row(const PoolArguments& arguments) {
  constexpr RoutingLayout kLayout = Config::kLayout;
  constexpr int kVector = Config::kResultVector;
  PerItem<Config, SegmentRouter<Config>, kLayout.items()> segments(arguments);
  fill_shared<Config, kLayout.cells()>(RoutedBand<Config>::sums(), typename Config::Accumulator(0));
  route_along_rows<Config>(arguments, segments, 0);
  for_each_item<Config, kLayout.band.tasks * kLayout.band.width() / kVector>([&](int item, int) {
    ColumnRouter<Config>(arguments, item * kVector).store_sums(arguments);
  });
}

template <typename Config>
BARACUDA_INLINE void route_bands(const PoolArguments& arguments) {
  constexpr RoutingLayout kLayout = Config::kLayout;
  constexpr WindowAxis<i64> kH = Config::kWindows.h;
  PerItem<Config, SegmentRouter<Config>, kLayout.items()> segments(arguments);
  PerItem<Config, ColumnRouter<Config>, kLayout.band.tasks * kLayout.band.width(), true> columns(
      arguments);
  fill_shared<Config, kLayout.cells()>(RoutedBand<Config>::row_taps(), RoutedBand<Config>::kNoRow);

  const int rows = least<i64>(ceil_div<int>(arguments.strips.rows + kH.window - 1, kH.stride),
                              ceil_div(kH.outputs, kH.dilation));
#pragma unroll 1
  for (int row = 0; row < rows; row += kLayout.band.rows) {
    const bool is_last = row + kLayout.band.rows >= rows;
    columns.for_each([&](auto& column) { column.clear_rows(row, is_last); });
    route_along_rows<Config>(arguments, segments, row);
    columns.for_each([&](auto& column) { column.route(arguments, row, is_last); });
  }
}

template <typename Config>
BARACUDA_INLINE void pool_backward_routing(const PoolArguments& arguments) {
  if constexpr (Config::kWindows.h.is_unit()) {
    route_one_row<Config>(arguments);
  } else {
    route_bands<Config>(arguments);
  }
}

}  // namespace baracuda::cuda
