// What the sliding kernel computes: how an element of the source becomes a cell, how cells combine,
// and how a window's total becomes an element of the result. The gradient of a sum is a sum too.
#pragma once

#include "cuda/kernels/band_task.cuh"
#include "cuda/kernels/pool_reduction.cuh"
#include "cuda/kernels/winner_key.cuh"

namespace baracuda::cuda {

// Neighbouring elements of a row, from cell `first` of a task's band. A vector lies within one
// pixel, or the task has whole pixels and a dense w.
template <typename Config, bool kOfSource>
struct RowVector {
  using Index = typename Config::Index;
  static constexpr int kBlockChannels = Config::kLayout.band.channels;
  static constexpr int kLength = kOfSource ? Config::kSourceVector : Config::kResultVector;

  bool exists;
  Index element;  // within a row

  BARACUDA_INLINE RowVector(const BandTask<Config>& task, int column, int channel)
      : task_(task), column_(column), channel_(channel) {
    constexpr SlidingAxis kW = SlidingAxis::of(Config::kWindows.w, Config::kForward);
    exists = task.has_channel(channel) &&
             is_below(position(0), Index(kOfSource ? kW.sources : kW.results));
    element = position(0) * Index(Config::kChannels) + task.channel + channel;
  }

  // Of element i: its column in the band, and its position along w.
  BARACUDA_INLINE int column(int i) const {
    return column_ + (kBlockChannels % kLength == 0 ? 0 : u32(channel_ + i) / kBlockChannels);
  }

  BARACUDA_INLINE Index position(int i) const {
    constexpr SlidingAxis kW = SlidingAxis::of(Config::kWindows.w, Config::kForward);
    const Index place = task_.column + column(i);
    return kOfSource ? kW.source(task_.phase_w, place) : kW.result(task_.phase_w, place);
  }

 private:
  const BandTask<Config> task_;
  int column_, channel_;
};

template <typename Config>
struct SlidingPass {
  using Reduce = Reduction<Config>;
  using Reducer = typename Config::Reducer;
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Cell = typename Config::Cell;
  using Source = If<Config::kForward, typename Config::Input, typename Config::Output>;
  using Result = If<Config::kForward, typename Config::Output, typename Config::Input>;
  using Key = WinnerKey<If<sizeof(Cell) == 4, i32, i64>, Config::kKeyBits>;
  using Loaded = Strip<Source, Config::kSourceVector, Config::kSourceMove>;
  static constexpr bool kKeyed = Config::kSaves == Saved::kOffsets;

  BARACUDA_INLINE static Cell nothing() {
    if constexpr (kKeyed) {
      return Key::kNone;
    } else {
      return Reduce::nothing();
    }
  }

  template <int kCount, int kAligned>
  BARACUDA_INLINE static auto combine(Cells<Cell, kCount, kAligned> a,
                                      Cells<Cell, kCount, kAligned> b) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kKeyed) {
        a.of[i] = max(a.of[i], b.of[i]);
      } else {
        a.of[i] = Reducer::combine(a.of[i], b.of[i]);
      }
    }
    return a;
  }

  // Within any one window, positions are its taps plus a constant.
  BARACUDA_INLINE static u32 position(int kd, int row, int column) {
    return Config::kWindows.template as<u32>().tap(kd, row, column);
  }

  // (d, h, w) is the element's place in the source.
  BARACUDA_INLINE static Cell lifted(Source element, u32 position, Index d, Index h, Index w) {
    if constexpr (!Config::kForward) {
      return Reduce::share(element, Loaded{}, 0, windows(), d, h, w, 0);
    } else if constexpr (kKeyed) {
      return Key::template of<Reducer::kSkipsNan>(Reduce::lifted(element, 0), position);
    } else {
      return Reduce::lifted(element, 0);
    }
  }

  // `row` and `column` count from the task's first.
  template <typename Totals>
  BARACUDA_INLINE static void store(const PoolArguments& arguments, const BandTask<Config>& task,
                                    int row, const RowVector<Config, false>& vector,
                                    const Totals& totals) {
    constexpr SlidingAxis kD = SlidingAxis::of(Config::kWindows.d, Config::kForward);
    constexpr SlidingAxis kH = SlidingAxis::of(Config::kWindows.h, Config::kForward);
    constexpr SlidingAxis kW = SlidingAxis::of(Config::kWindows.w, Config::kForward);
    constexpr int kLength = Config::kResultVector, kMove = Config::kResultMove;
    constexpr i64 kRowLength = kW.results * Config::kChannels;
    const Index h = kH.result(task.phase_h, task.row + row);
    const bool exists = vector.exists && is_below(h, Index(kH.results));
    const i64 at =
        (i64(task.sample * Index(kD.results) + task.plane) * kH.results + h) * kRowLength +
        vector.element;

    Strip<Result, kLength, kMove> result;
    if constexpr (Config::kForward) {
      typename Reduce::Part parts[kLength];
      Strip<typename Config::SavedElement, kLength, kMove> offsets;
#pragma unroll
      for (int i = 0; i < kLength; ++i) {
        parts[i] = Reduce::finished(unpacked(totals.of[i], position(0, row, vector.column(i))),
                                    windows(), task.plane, h, vector.position(i), 0);
        offsets.set(i, parts[i].tap);
      }
      result.set_rounded([&](int i) { return parts[i].value; });
      if (kKeyed && exists) {
        offsets.store_all(static_cast<typename Config::SavedElement*>(arguments.saved) + at);
      }
    } else if constexpr (Reducer::kHasSlope) {
      if (!exists) return;
      Strip<Result, kLength, kMove> x;
      x.load_all(static_cast<const Result*>(arguments.x) + at);
      result.set_rounded(
          [&](int i) { return Reducer::with_slope(totals.of[i], widened<A>(x.get(i))); });
    } else {
      result.set_rounded([&](int i) { return totals.of[i]; });
    }
    if (exists) result.store_all(static_cast<Result*>(arguments.result) + at);
  }

 private:
  BARACUDA_INLINE static Windows<Index> windows() {
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    return kWindows;
  }

  BARACUDA_INLINE static typename Reduce::Part unpacked(Cell total, u32 window_position) {
    if constexpr (kKeyed) {
      const bool is_empty = (Config::kHasEmptyWindows || Reducer::kSkipsNan) && total == Key::kNone;
      if (is_empty) return {Reduce::nothing(), kNoTap};
      return Key::winner(total, window_position);
    } else {
      return {total, 0};
    }
  }
};

}  // namespace baracuda::cuda
