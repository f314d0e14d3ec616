// Pooling with small windows, unrolled in registers. A thread's tile is kTileRows by kTileColumns
// windows by kTileChannels channels. Wide pixels are cut into one vector for each thread. Narrow
// pixels (channels-first among them) are kept whole, and vectors run along the row.
#pragma once

#include "ops/pool/cuda/tiled/staging.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct TiledConfig : PoolConfig<Planned> {
  static constexpr int kRank{
      Planned::kRank};  // pooled axes; their extents come at launch, and not in kWindows
  static constexpr bool kWholePixels{Planned::kWholePixels};
  static constexpr int kTileRows{Planned::kTileRows};
  static constexpr int kTileColumns{Planned::kTileColumns};
  static constexpr int kTileChannels{Planned::kTileChannels};
  static constexpr int kInputChunk{Planned::kInputChunk};  // elements of x or dx that move at once
  static constexpr int kOutputChunk{Planned::kOutputChunk};  // the same for y, dy and what is saved
  static constexpr bool kStagesResults{Planned::kStagesResults};  // in shared memory
  static constexpr int kStagedInputs{
      Planned::kStagedInputs};  // room for elements of x in shared memory; 0 to read in place
};

// The fragment that holds columns [kFirst, kFirst + kColumns), counted from a tile's own first
// column.
template <typename Config, int kChunk, i64 kFirst, int kColumns>
struct Span {
  using Index = typename Config::Index;
  static constexpr int kChannels = Config::kTileChannels;
  // The elements from the chunk boundary to the first one wanted.
  static constexpr int kLead =
      kFirst * kChannels - floor_div<i64>(kFirst * kChannels, kChunk) * kChunk;

  template <typename T>
  using Of = Fragment<T, kLead + kColumns * kChannels, kChunk>;

  BARACUDA_INLINE static int index(int column, int channel) {
    return kLead + column * kChannels + channel;
  }

  BARACUDA_INLINE static FragmentPlace<Index> place(const PoolThread<Config>& thread, bool exists,
                                                    Index row, Index row_columns,
                                                    Index tile_column) {
    return {exists, row, row_columns * thread.channels,
            (tile_column + Index(kFirst)) * thread.channels + thread.channel - kLead,
            Config::kWholePixels ? kChunk : thread.channels};
  }

  BARACUDA_INLINE static FragmentPlace<Index> in_input(const PoolThread<Config>& thread, Index id,
                                                       Index ih) {
    const auto& [d, h, w] = thread.windows;
    const bool exists = is_below(id, d.size) && is_below(ih, h.size);
    return place(thread, exists, thread.input_row(id, ih), w.size,
                 thread.tile_w * Config::kTileColumns * w.stride);
  }

  BARACUDA_INLINE static FragmentPlace<Index> in_output(const PoolThread<Config>& thread, Index od,
                                                        Index oh) {
    const auto& [d, h, w] = thread.windows;
    const bool exists = is_below(od, d.outputs) && is_below(oh, h.outputs);
    return place(thread, exists, thread.output_row(od, oh), w.outputs,
                 thread.tile_w * Config::kTileColumns);
  }
};

// A thread owns a tile of y. It reduces each input row under the tile along w, once, and merges
// the result into every window that holds the row. A lane is one output, or a pair of halves.
// Returns a bit for each output that needs a retry.
template <typename Config, typename Writer, typename SavedWriter>
BARACUDA_INLINE u32 reduce_tile(const PoolArguments& arguments, const PoolThread<Config>& thread,
                                const InputReader<Config>& x, const Writer& results,
                                const SavedWriter& saved_results) {
  using T = typename Config::Input;
  using A = typename Config::Accumulator;
  using Reduce = WindowReduction<Config>;
  using Reducer = typename Config::Reducer;
  using Index = typename Config::Index;
  constexpr Windows<i64> kWindows = Config::kWindows;
  constexpr WindowAxis<i64> kD = kWindows.d, kH = kWindows.h, kW = kWindows.w;
  constexpr int kRows = Config::kTileRows, kColumns = Config::kTileColumns;
  constexpr int kChannels = Config::kTileChannels, kOutputs = kColumns * kChannels;
  using Input =
      Span<Config, Config::kInputChunk, -kW.pad_low, (kColumns - 1) * kW.stride + kW.extent()>;
  using Output = Span<Config, Config::kOutputChunk, 0, kColumns>;

  constexpr bool kPaired = kSame<typename Reducer::Combiner, Largest> && kComparesPairs<T> &&
                           kSame<T, typename Config::Output> && kOutputs % 2 == 0;
  constexpr int kLaneWidth = kPaired ? 2 : 1, kLanes = kOutputs / kLaneWidth;
  constexpr u32 kEachTap = kPaired ? 0x10001 : 1;
  using Value = If<kPaired, Pair<T>, A>;
  using Part = Partial<Value, u32>;

  const Index od = thread.tile_d, oh = thread.tile_h * kRows, ow = thread.tile_w * kColumns;
  const T outside = Reduce::outside();
  const double p = arguments.p;

  // A tangent reads what other passes write.
  typename Output::template Of<typename Config::SavedElement> saved[kRows];
  Part totals[kRows][kLanes];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if constexpr (Config::kIsTangent && Reducer::kScales)
      saved[r].load(arguments.saved, Output::in_output(thread, od, oh + r), {});
    const auto first_tap = [&](int i) {
      return thread.first_real_tap(od, oh + r, ow + i / kChannels);
    };
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if constexpr (kPaired) {
        totals[r][lane] = {Reducer::lift(Pair<T>{outside.bits * 0x10001u}, p),
                           __byte_perm(first_tap(2 * lane), first_tap(2 * lane + 1), 0x5410)};
      } else {
        totals[r][lane] = {Reduce::nothing(), first_tap(lane)};
      }
    }
  }

#pragma unroll
  for (int kd = 0; kd < kD.window; ++kd) {
    // All loads come first, so that they are in flight together. Unused ones are optimised away.
    constexpr int kInputRows = (kRows - 1) * kH.stride + kH.extent();
    typename Input::template Of<T> rows[kInputRows], of_x[kInputRows];
#pragma unroll
    for (int row = 0; row < kInputRows; ++row) {
      const Index id = thread.windows.d.position(od, kd),
                  ih = thread.windows.h.position(oh, 0) + row;
      x.get(rows[row], Input::in_input(thread, id, ih), outside);
      if constexpr (Config::kIsTangent)
        of_x[row].load(arguments.x, Input::in_input(thread, id, ih), T{});
    }
#pragma unroll
    for (int row = 0; row < kInputRows; ++row) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto part_at = [&](int kw) -> Part {
          const auto index = [&](int i) {
            return Input::index(i / kChannels * kW.stride + kw * kW.dilation, i % kChannels);
          };
          if constexpr (kPaired) {
            return {Reducer::lift(rows[row].get_pair(index(2 * lane), index(2 * lane + 1)), p),
                    kw * kEachTap};
          } else if constexpr (Config::kIsTangent) {
            return {Reduce::lifted(rows[row].get(index(lane)), of_x[row].get(index(lane)), p), 0};
          } else {
            return {Reduce::lifted(rows[row].get(index(lane)), p), kw * kEachTap};
          }
        };
        Part part = part_at(0);
#pragma unroll
        for (int kw = 1; kw < kW.window; ++kw) part = merge_in_order<Reducer>(part, part_at(kw));
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          const int kh = tap_at(kH, row - r * kH.stride);
          if (kh < 0) continue;
          const Part next{part.value, part.tap + u32(kWindows.tap(kd, kh, 0)) * kEachTap};
          totals[r][lane] = merge_in_order<Reducer>(totals[r][lane], next);
        }
      }
    }
  }

  u32 unsafe = 0;
  static_assert(!Reducer::kScales || kRows * kOutputs <= 32);
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const FragmentPlace<Index> place = Output::in_output(thread, od, oh + r);
    typename Output::template Of<typename Config::Output> y;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      Part& total = totals[r][lane];
      if constexpr (kPaired) {
        y.set_pair(2 * lane, Reducer::finish(total.value, p));
      } else if constexpr (Config::kIsTangent) {
        bool needs_retry;
        total.value = Reduce::tangent(total.value, saved[r], lane, p, needs_retry);
        unsafe |= u32(needs_retry) << (r * kOutputs + lane) % 32;
      } else {
        unsafe |= u32(Reduce::needs_retry(total.value, p)) << (r * kOutputs + lane) % 32;
        total = Reduce::finished(total, thread.windows, od, oh + r, ow + lane / kChannels, p);
      }
    }
    if constexpr (!kPaired) y.set_rounded([&](int i) { return totals[r][i].value; });
    results.put(y, place);

    if constexpr (Config::kWritesSaved) {
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) {
        if constexpr (kPaired) {
          saved[r].set(i, totals[r][i / 2].tap >> 16 * (i % 2));
        } else {
          saved[r].set(i, Reduce::saved(totals[r][i]));
        }
      }
      saved_results.put(saved[r], place);
    }
  }
  return unsafe;
}

template <typename Config>
BARACUDA_INLINE void pool_forward_tiled(const PoolArguments& arguments) {
  constexpr int kRows = Config::kTileRows, kColumns = Config::kTileColumns;
  constexpr int kChannels = Config::kTileChannels, kOutputs = kColumns * kChannels;
  using Thread = PoolThread<Config>;
  const InputReader<Config> x(arguments);
  const auto elements = Thread::elements_of_block(arguments.tiled, [](const Thread& own) {
    return own.output_row(own.tile_d, own.tile_h * kRows) + own.tile_w * kOutputs;
  });
  const ResultWriter<Config, typename Config::Output, kRows * kOutputs> y(arguments.result,
                                                                          elements);
  const ResultWriter<Config, typename Config::SavedElement, kRows * kOutputs, 1> saved(
      arguments.saved, elements);

  const Thread thread(arguments.tiled);
  u32 unsafe = thread.idle ? 0 : reduce_tile(arguments, thread, x, y, saved);
  if constexpr (Config::kStagesResults) {
    __syncthreads();
    y.flush();
    if constexpr (Config::kWritesSaved) saved.flush();
    if constexpr (Config::Reducer::kScales) __syncthreads();
  }
  for (; unsafe != 0; unsafe &= unsafe - 1) {
    const int bit = __ffs(unsafe) - 1, i = bit % kOutputs;
    WindowReduction<Config>::retry_with_scaling(
        arguments, thread.windows, thread.channels, thread.sample, thread.tile_d,
        thread.tile_h * kRows + bit / kOutputs, thread.tile_w * kColumns + i / kChannels,
        thread.channel + i % kChannels);
  }
}

// The windows that reach a tile of dx, counted from the tile's own first window.
BARACUDA_INLINE constexpr Range<i64> windows_reaching(WindowAxis<i64> axis, int strides) {
  return {ceil_div(axis.pad_low - axis.extent() + 1, axis.stride),
          ceil_div(axis.pad_low + strides * axis.stride, axis.stride)};
}

// A thread owns a tile of dx, one stride of it for each window of the tile. It gathers from every
// window that reaches the tile, in row-major order, so there are no atomics and no memset.
template <typename Config, typename Writer>
BARACUDA_INLINE void gather_tile(const PoolArguments& arguments, const PoolThread<Config>& thread,
                                 const Writer& results) {
  using T = typename Config::Input;
  using Dy = typename Config::Output;
  using SavedElement = typename Config::SavedElement;
  using A = typename Config::Accumulator;
  using Reducer = typename Config::Reducer;
  using Index = typename Config::Index;
  constexpr Windows<i64> kWindows = Config::kWindows;
  constexpr WindowAxis<i64> kD = kWindows.d, kH = kWindows.h, kW = kWindows.w;
  constexpr int kPlanes = kD.stride, kRows = Config::kTileRows * kH.stride;
  constexpr int kColumns = Config::kTileColumns * kW.stride, kChannels = Config::kTileChannels;
  constexpr Range<i64> kAlongD = windows_reaching(kD, 1);
  constexpr Range<i64> kAlongH = windows_reaching(kH, Config::kTileRows);
  constexpr Range<i64> kAlongW = windows_reaching(kW, Config::kTileColumns);
  using Input = Span<Config, Config::kInputChunk, 0, kColumns>;
  using Output = Span<Config, Config::kOutputChunk, kAlongW.begin, kAlongW.size()>;

  const Index oh = thread.tile_h * Config::kTileRows + Index(kAlongH.begin);
  const Index ow = thread.tile_w * Config::kTileColumns + Index(kAlongW.begin);

  const Index id = thread.tile_d * kPlanes, ih = thread.tile_h * kRows;
  const auto place_of = [&](int plane, int row) {
    return Input::in_input(thread, id + plane, ih + row);
  };

  typename Input::template Of<T> x[kPlanes][kRows];
  if constexpr (Reducer::kHasSlope) {
#pragma unroll
    for (int i = 0; i < kPlanes * kRows; ++i) {
      x[i / kRows][i % kRows].load(arguments.x, place_of(i / kRows, i % kRows), T{});
    }
  }

  A sums[kPlanes][kRows][kColumns * kChannels] = {};
#pragma unroll
  for (int p = 0; p < kAlongD.size(); ++p) {
    const Index od = thread.tile_d + Index(kAlongD.begin) + p;
    typename Output::template Of<Dy> dy[kAlongH.size()];
    typename Output::template Of<SavedElement> saved[kAlongH.size()];
#pragma unroll
    for (int r = 0; r < kAlongH.size(); ++r) {
      const FragmentPlace<Index> place = Output::in_output(thread, od, oh + r);
      dy[r].load(arguments.source, place, Dy{});
      if constexpr (Config::kSaves != Saved::kNothing)
        saved[r].load(arguments.saved, place, SavedElement{});
    }

#pragma unroll
    for (int r = 0; r < kAlongH.size(); ++r) {
#pragma unroll
      for (int i = 0; i < kAlongW.size() * kChannels; ++i) {
        const int c = i / kChannels, channel = i % kChannels, index = Output::index(c, channel);
        const auto of_window = WindowReduction<Config>::coefficients(
            dy[r].get(index), saved[r], index, thread.windows, od, oh + r, ow + c, arguments.p);
#pragma unroll
        for (int tap = 0; tap < kWindows.taps(); ++tap) {
          const int plane = kD.position(kAlongD.begin + p, tap / kW.window / kH.window);
          const int row = kH.position(kAlongH.begin + r, tap / kW.window % kH.window);
          const int column = kW.position(kAlongW.begin + c, tap % kW.window);
          if (!is_below(plane, kPlanes) || !is_below(row, kRows) || !is_below(column, kColumns)) {
            continue;
          }
          const int at = Input::index(column, channel);
          A& sum = sums[plane][row][at];
          if constexpr (Reducer::kScales) {
            const A element = widened<A>(x[plane][row].get(at));
            if (of_window.factor != 0) sum += Reducer::term(of_window, element, arguments.p);
          } else if constexpr (Config::kSaves == Saved::kIndices) {
            // Unsigned, because a position outside dx may wrap. It is never stored.
            using Position = UnsignedOf<Index>;
            const Position own = thread.windows.template as<Position>().index(
                id + plane, ih + row, thread.tile_w * kColumns + column);
            if (saved[r].get(index) == Index(own)) sum += of_window;
          } else if (!Reducer::kSelects || saved[r].get(index) == tap) {
            sum += of_window;
          }
        }
      }
    }
  }

#pragma unroll
  for (int plane = 0; plane < kPlanes; ++plane) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      typename Input::template Of<T> dx;
      dx.set_rounded([&](int i) {
        return WindowReduction<Config>::with_slope(sums[plane][row][i], x[plane][row], i);
      });
      results.put(dx, place_of(plane, row));
    }
  }
}

template <typename Config>
BARACUDA_INLINE void pool_backward_tiled(const PoolArguments& arguments) {
  constexpr int kRows = Config::kTileRows * Config::kWindows.h.stride;
  constexpr int kWidth = Config::kTileColumns * Config::kWindows.w.stride * Config::kTileChannels;
  using Thread = PoolThread<Config>;
  const auto elements = Thread::elements_of_block(arguments.tiled, [](const Thread& own) {
    return own.input_row(own.tile_d, own.tile_h * kRows) + own.tile_w * kWidth;
  });
  const ResultWriter<Config, typename Config::Input, kRows * kWidth> dx(arguments.result, elements);

  const Thread thread(arguments.tiled);
  if (!thread.idle) gather_tile(arguments, thread, dx);
  if constexpr (Config::kStagesResults) {
    __syncthreads();
    dx.flush();
  }
}

}  // namespace baracuda::cuda
