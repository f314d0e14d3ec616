// Backward pooling with any window. Planes of dx are cut into strips of kRows rows, and a block
// keeps the sums of some strips, or of part of one, in shared memory. A thread owns one column of a
// strip, kVector channels wide, and adds every window on it in row-major order, so there are no
// atomics. Then the block writes its sums out flat, in aligned vectors.
#pragma once

#include "cuda/device/flat_copy.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct DirectBackwardConfig : PoolConfig<Planned> {
  using Sum = typename Planned::Sum;  // wider than the accumulator for a long sum
  static constexpr i64 kChannels{Planned::kChannels};
  static constexpr int kVector{Planned::kVector};
  static constexpr int kRows{Planned::kRows};
  static constexpr bool kUnrollsRows{
      Planned::kUnrollsRows};  // a strip is a whole plane, with few windows down it
  static constexpr int kColumnWindows{
      Planned::kColumnWindows};  // the most that reach a column; 0 if that is not small
  static constexpr int kStripThreads{Planned::kStripThreads};  // side by side in a strip
  static constexpr int kBlockStrips{Planned::kBlockStrips};
  static constexpr int kChunk{Planned::kChunk};  // elements of dx that are written at once
};

template <typename Config>
class StripColumn {
  using Reducer = typename Config::Reducer;
  using Index = typename Config::Index;
  using Unsigned = UnsignedOf<Index>;
  using T = typename Config::Input;
  using SavedElement = typename Config::SavedElement;
  using A = typename Config::Accumulator;
  using Sum = typename Config::Sum;
  static constexpr int kVector = Config::kVector;
  static constexpr Index kChannels = Config::kChannels;
  static constexpr Index kRowLength = Config::kWindows.w.size * kChannels;
  // Where many windows overlap, few have their winner in this column, and only those read dy.
  static constexpr bool kRarelyWins = Reducer::kSelects &&
                                      1.0 * Config::kWindows.taps() * Config::kWindows.outputs() >
                                          16.0 * Config::kWindows.inputs();

 public:
  using Sums = Cells<Sum, kVector>;
  static constexpr bool kSumsInRegisters = Config::kUnrollsRows && !Reducer::kSelects;

  // `plane` counts through the whole batch, and `element` along a row.
  BARACUDA_INLINE StripColumn(const PoolArguments& arguments, Index plane, Range<Index> rows,
                              Index element, Sums* sums)
      : arguments_(arguments), rows_(rows), sums_(sums) {
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    sample_ = Unsigned(plane) / kWindows.d.size, id_ = Unsigned(plane) % kWindows.d.size;
    iw_ = Unsigned(element) / kChannels, channel_ = Unsigned(element) % kChannels;
    windows_ = Windows<Index>(kWindows).of_plane(arguments.samples, sample_ * kChannels + channel_);
    x_ = static_cast<const T*>(arguments.x) + (plane * kWindows.h.size * kRowLength + element);
  }

  BARACUDA_INLINE void add_windows() {
    const auto& [d, h, w] = windows_;
    if constexpr (Config::kUnrollsRows) {
#pragma unroll
      for (int oh = 0; oh < Config::kWindows.h.outputs; ++oh) add_row(0, 0, oh);
    } else {
      const Range<Index> planes = d.windows_on({id_, id_ + 1}), rows = h.windows_on(rows_);
      for (Index od = planes.begin; od < planes.end; ++od) {
        const Range<Index> kd = d.taps_on(od, {id_, id_ + 1});
#pragma unroll 1
        for (Index oh = rows.begin; oh < rows.end && !kd.empty(); ++oh) add_row(od, kd.begin, oh);
      }
    }
    if constexpr (Reducer::kHasSlope) {
      for_each<Config::kRows>(rows_, [&](Index ih) {
        update(ih, [x = x_at(ih)](Sum sum, int v) {
          return WindowReduction<Config>::with_slope(sum, x, v);
        });
      });
    }
  }

 private:
  // Registers need constant indices, so there the loop runs over all of [0, kMost).
  template <i64 kMost, typename Visit>
  BARACUDA_INLINE static void for_each(Range<Index> range, Visit visit) {
    if constexpr (kSumsInRegisters) {
#pragma unroll
      for (int i = 0; i < kMost; ++i) {
        if (range.holds(i)) visit(i);
      }
    } else {
      for (Index i = range.begin; i < range.end; ++i) visit(i);
    }
  }

  BARACUDA_INLINE Sums& at(Index ih) const {
    return sums_[int(ih - rows_.begin) * (kSumsInRegisters ? 1 : Config::kStripThreads)];
  }

  template <typename Change>
  BARACUDA_INLINE void update(Index ih, Change change) const {
    Sums sums = at(ih);
#pragma unroll
    for (int v = 0; v < kVector; ++v) sums.of[v] = change(sums.of[v], v);
    at(ih) = sums;
  }

  BARACUDA_INLINE Fragment<T, kVector> x_at(Index ih) const {
    Fragment<T, kVector> x;
    x.load_chunk(x_ + ih * kRowLength);
    return x;
  }

  // The winner's tap along h if it is in this column; else something out of every window's range.
  BARACUDA_INLINE Index winning_row(SavedElement saved, Index kd, Index top, Index kw) const {
    const auto& [d, h, w] = windows_;
    if constexpr (Config::kSaves == Saved::kIndices) {
      if (saved < 0 || saved >= windows_.inputs()) return -1;
      const Index along = Index(saved) - windows_.index(id_, 0, iw_), ih = along / w.size;
      const bool hits = along % w.size == 0 && rows_.holds(ih) && (ih - top) % h.dilation == 0;
      return hits ? (ih - top) / h.dilation : -1;
    } else {
      const u32 along = u32(saved) - u32(windows_.tap(kd, 0, kw));
      return along % u32(w.window) == 0 ? i32(along / u32(w.window)) : -1;
    }
  }

  // Adds those windows of one row of y that reach this column.
  BARACUDA_INLINE void add_row(Index od, Index kd, Index oh) {
    const WindowAxis<Index>&h = windows_.h, &w = windows_.w;
    const Range<Index> taps = h.taps_on(oh, rows_), columns = w.windows_on({iw_, iw_ + 1});
    if (taps.empty()) return;
    const Index top = h.start(oh);
    const Index row = ((sample_ * windows_.d.outputs + od) * h.outputs + oh) * w.outputs;
    Sums of_row{};
    // A loop of known length is unrolled, and what depends on the column alone leaves it.
    constexpr int kKnown = Config::kColumnWindows;
#pragma unroll(kKnown ? kKnown : 4)
    for (Index i = 0; i < (kKnown ? kKnown : columns.size()); ++i) {
      const Index ow = columns.begin + i;
      if (ow >= columns.end) continue;
      Index kw = iw_ - w.start(ow);
      if (w.dilation > 1 || w.placement == Placement::kFractional) {
        if (kw < 0 || kw >= w.extent() || kw % w.dilation != 0) continue;
        kw /= w.dilation;
      }
      const Index output = (row + ow) * kChannels + channel_;
      const auto* dy_at = static_cast<const typename Config::Output*>(arguments_.source) + output;
      Fragment<typename Config::Output, kVector> dy;
      Fragment<SavedElement, kVector> saved;
      if constexpr (!kRarelyWins) dy.load_chunk(dy_at);
      if constexpr (Config::kSaves != Saved::kNothing) {
        saved.load_chunk(static_cast<const SavedElement*>(arguments_.saved) + output);
      }

      If<Reducer::kScales, NormCoefficients<A>, A> of_window[kVector];
#pragma unroll
      for (int v = 0; v < kVector; ++v) {
        if constexpr (Reducer::kSelects) {
          const Index kh = winning_row(saved.get(v), kd, top, kw);
          if (!taps.holds(kh)) continue;
          at(top + kh * h.dilation).of[v] += widened<A>(kRarelyWins ? dy_at[v] : dy.get(v));
        } else {
          of_window[v] = WindowReduction<Config>::coefficients(dy.get(v), saved, v, windows_, od,
                                                               oh, ow, arguments_.p);
          if constexpr (!Reducer::kScales) of_row.of[v] += of_window[v];
        }
      }
      if constexpr (Reducer::kScales) {
        for (Index kh = taps.begin; kh < taps.end; ++kh) {
          const Index ih = top + kh * h.dilation;
          update(ih, [&, x = x_at(ih)](Sum sum, int v) {
            return sum + Reducer::term(of_window[v], widened<A>(x.get(v)), arguments_.p);
          });
        }
      }
    }
    if constexpr (!Reducer::kSelects && !Reducer::kScales) {
      for_each<Config::kWindows.h.window>(taps, [&](Index kh) {
        update(top + kh * h.dilation, [&](Sum sum, int v) { return sum + of_row.of[v]; });
      });
    }
  }

  const PoolArguments& arguments_;
  Windows<Index> windows_;
  Index sample_, id_, iw_, channel_;
  Range<Index> rows_;
  const T* x_;  // this column, in the plane's first row
  Sums* sums_;  // this column, in the strip's first row
};

template <typename Config>
BARACUDA_INLINE void pool_backward_direct(const PoolArguments& arguments) {
  using T = typename Config::Input;
  using Sum = typename Config::Sum;
  using Index = typename Config::Index;
  using Unsigned = UnsignedOf<Index>;
  using Column = StripColumn<Config>;
  constexpr int kRows = Config::kRows, kStrips = Config::kBlockStrips, kChunk = Config::kChunk;
  constexpr int kStripThreads = Config::kStripThreads,
                kStripWidth = kStripThreads * Config::kVector;
  constexpr Index kHeight = Config::kWindows.h.size;
  constexpr Index kRowLength = Config::kWindows.w.size * Config::kChannels;
  constexpr Index kStripsAcross = ceil_div<i64>(kRowLength, kStripWidth);
  constexpr Index kPlaneStrips = ceil_div<i64>(kHeight, kRows);
  constexpr int kQuads = ceil_div<int>((kStrips * kRows * kStripWidth + kChunk) * sizeof(Sum), 16);

  __shared__ uint4 quads[kQuads];
  if constexpr (!Column::kSumsInRegisters) {
    for_each_item<Config, kQuads>([&](int i, int) { quads[i] = {}; });
    __syncthreads();
  }

  // Strips and rows are numbered through the whole batch.
  const auto first_row = [](Unsigned strip) -> Index {
    return strip / kPlaneStrips * kHeight + strip % kPlaneStrips * kRows;
  };
  const Index first_strip = Unsigned(blockIdx.x) / kStripsAcross * kStrips;
  const Index first_element = Unsigned(blockIdx.x) % kStripsAcross * kStripWidth;
  const Index all_strips = Index(arguments.batch) * Index(Config::kWindows.d.size) * kPlaneStrips;
  const Index end_strip = least<Index>(first_strip + kStrips, all_strips);
  const Index top = first_row(first_strip);
  T* const dx = static_cast<T*>(arguments.result) + (top * kRowLength + first_element);
  // Sums are shifted, so that their vectors are aligned where those of dx are.
  const int lead = past_alignment<kChunk>(dx);
  Sum* const sums = reinterpret_cast<Sum*>(quads);

  const Index strip = first_strip + threadIdx.x / kStripThreads;
  const int in_strip = threadIdx.x % kStripThreads * Config::kVector;
  if (strip < end_strip && first_element + in_strip < kRowLength) {
    const Index ih = Unsigned(strip) % kPlaneStrips * kRows;
    auto* const shared = reinterpret_cast<typename Column::Sums*>(
        sums + lead + int(first_row(strip) - top) * kStripWidth + in_strip);
    typename Column::Sums own[Column::kSumsInRegisters ? kRows : 1] = {};
    Column(arguments, Unsigned(strip) / kPlaneStrips, {ih, least<Index>(ih + kRows, kHeight)},
           first_element + in_strip, Column::kSumsInRegisters ? own : shared)
        .add_windows();
    if constexpr (Column::kSumsInRegisters) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) shared[row * kStripThreads] = own[row];
    }
  }
  __syncthreads();

  const auto write_chunk = [sums](T* to, int i) {
    const auto chunk = *reinterpret_cast<const Cells<Sum, kChunk>*>(sums + i);
    Fragment<T, kChunk> rounded;
    rounded.set_rounded([&](int j) { return chunk.of[j]; });
    rounded.store_chunk(to);
  };
  constexpr int kChunks = ceil_div(kStrips * kRows * kStripWidth, kChunk);
  const int length = int(first_row(end_strip) - top) * kStripWidth;
  if constexpr (kStripWidth == kRowLength) {
    write_flat<Config, kChunks>(dx, length, write_chunk,
                                [sums](int i) { return narrowed<T>(sums[i]); });
  } else {  // parts of rows do not follow each other in dx, and have no lead
    for_each_item<Config, kChunks>([&](int item, int) {
      const u32 i = item * kChunk;
      if (i < length && first_element + i % kStripWidth < kRowLength) {
        write_chunk(dx + (Index(i / kStripWidth) * kRowLength + i % kStripWidth), i);
      }
    });
  }
}

}  // namespace baracuda::cuda
