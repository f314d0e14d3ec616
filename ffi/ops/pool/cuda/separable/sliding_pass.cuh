// What the sliding kernel computes: how an element of the source becomes a cell, how cells combine,
// and how a window's total becomes an element of the result. The gradient of a sum is a sum too.
#pragma once

#include "cuda/device/flat_copy.cuh"
#include "ops/pool/cuda/separable/band_task.cuh"
#include "ops/pool/cuda/separable/winner_key.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

// kCount places that follow each other in a phase, in an array whose positions are kPitch apart.
template <typename Index, int kCount, i64 kSize, i64 kDilation, i64 kStride, i64 kPitch>
class Places {
 public:
  BARACUDA_INLINE Places(Index first, bool enabled)
      : first_(first),
        mask_(enabled ? mask_below<kCount, kDilation, Index>(first, (kSize - 1) * kStride + 1)
                      : 0) {}

  BARACUDA_INLINE Index position(int i) const { return spread(i) / Index(kStride); }
  BARACUDA_INLINE bool exists(int i) const {
    return (mask_ >> i & 1) && spread(i) % Index(kStride) == 0;
  }

  // Place i is at base() + offset(i). Most offsets are constants.
  BARACUDA_INLINE i64 base() const { return kStride == 1 ? first_ * kPitch : 0; }
  BARACUDA_INLINE i64 offset(int i) const {
    return (kStride == 1 ? i * kDilation : position(i)) * kPitch;
  }

 private:
  BARACUDA_INLINE Index spread(int i) const { return first_ + i * Index(kDilation); }

  Index first_;
  MaskOf<kCount> mask_;
};

// Some places of a task's source or result, from (row, column, channel) of the task on. A vector
// at one of them lies within one pixel, or the task has whole pixels and a dense w.
template <typename Config, bool kOfSource, int kRows, int kColumns>
class Patch {
  using Index = typename Config::Index;

  struct Side {
    i64 size, dilation, stride, lead;
  };

  BARACUDA_INLINE static constexpr Side side_of(WindowAxis<i64> windows) {
    const SlidingAxis axis = SlidingAxis::of(windows, Config::kForward);
    return kOfSource ? Side{axis.sources, axis.dilation, axis.source_stride, axis.lead}
                     : Side{axis.results, axis.dilation, axis.result_stride, 0};
  }

  static constexpr Side kD = side_of(Config::kWindows.d), kH = side_of(Config::kWindows.h),
                        kW = side_of(Config::kWindows.w);
  static constexpr i64 kRow = kW.size * Config::kChannels, kPlane = kH.size * kRow;
  static constexpr i64 kPlaneStride = Config::kForward ? Config::kWindows.d.stride : 1;
  static constexpr int kBlockChannels = Config::kLayout.band.channels;

 public:
  Places<Index, 1, kD.size, kD.dilation, kD.stride, kPlane> planes;
  Places<Index, kColumns, kW.size, kW.dilation, kW.stride, Config::kChannels> columns;
  Places<Index, kRows, kH.size, kH.dilation, kH.stride, kRow> rows;

  BARACUDA_INLINE Patch(const BandTask<Config>& task, int kd, int row, int column, int channel)
      : planes(task.plane * Index(kPlaneStride) + kd * Index(kD.dilation) - Index(kD.lead), true),
        columns(task.phase_w + (task.column + column) * Index(kW.dilation) - Index(kW.lead), true),
        rows(task.phase_h + (task.row + row) * Index(kH.dilation) - Index(kH.lead),
             task.has_channel(channel) && (Config::kWindows.d.is_unit() || planes.exists(0)) &&
                 (kColumns > 1 || columns.exists(0))),
        channel_(channel),
        first_(task.sample * (kD.size * kPlane) + task.channel + channel) {}

  BARACUDA_INLINE bool exists(int r, int c) const {
    return rows.exists(r) && (kColumns == 1 || columns.exists(c));
  }

  // Place (r, c) is at base() + offset(r, c).
  BARACUDA_INLINE i64 base() const {
    return first_ + planes.base() + planes.offset(0) + rows.base() + columns.base();
  }
  BARACUDA_INLINE i64 offset(int r, int c) const { return rows.offset(r) + columns.offset(c); }

  // The columns from the first element of a vector to element i.
  template <int kVector>
  BARACUDA_INLINE int column_of(int i) const {
    return kBlockChannels % kVector == 0 ? 0 : u32(channel_ + i) / kBlockChannels;
  }

 private:
  int channel_;
  i64 first_;
};

// One array of results. A block of whole planes with unaligned rows gathers them in shared memory.
template <typename Config, typename T>
class SlidingSink {
  static constexpr bool kGathers = Config::kLayout.gathered_bytes > 0;
  static constexpr i64 kPlane =
      plane_results(Config::kWindows, Config::kForward) * Config::kChannels;
  static constexpr int kChunk = 16 / sizeof(T),
                       kMost = kGathers ? Config::kLayout.band.tasks * kPlane : 0;

 public:
  static constexpr int kBytes = gathering_bytes(kMost, sizeof(T));

  BARACUDA_INLINE SlidingSink(void* array, void* shared)
      : array_(static_cast<T*>(array)), shared_(static_cast<T*>(shared)) {}

  BARACUDA_INLINE T* at(i64 element) const {
    if constexpr (!kGathers) return pinned(array_ + element);
    return shared_ + past_alignment<kChunk>(array_ + first()) + int(element - first());
  }

  template <typename Vector>
  BARACUDA_INLINE static void put(const Vector& vector, T* to) {
    if constexpr (kGathers) {
      *to = vector.get(0);
    } else {
      vector.store_all(to);
    }
  }

  // Every thread must call it, after a barrier.
  BARACUDA_INLINE void flush(i64 planes) const {
    copy_flat<Config, ceil_div(kMost, kChunk)>(
        array_ + first(), least<i64>(planes * kPlane - first(), kMost), shared_);
  }

 private:
  BARACUDA_INLINE static i64 first() { return i64(blockIdx.x) * kMost; }

  T *array_, *shared_;
};

template <typename Config>
struct SlidingPass {
  using Reduce = WindowReduction<Config>;
  using Reducer = typename Config::Reducer;
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Cell = typename Config::Cell;
  using Source = If<Config::kForward, typename Config::Input, typename Config::Output>;
  using Result = If<Config::kForward, typename Config::Output, typename Config::Input>;
  using Offset = typename Config::SavedElement;
  using Key = WinnerKey<If<sizeof(Cell) == 4, i32, i64>, Config::kKeyBits>;
  using Loaded = Fragment<Source, Config::kSourceVector, Config::kSourceMove>;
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
      return Reduce::coefficients(element, Loaded{}, 0, windows(), d, h, w, 0);
    } else if constexpr (kKeyed) {
      return Key::template of<Reducer::kSkipsNan>(Reduce::lifted(element, 0), position);
    } else {
      return Reduce::lifted(element, 0);
    }
  }

  // Finishes and stores total(r, c) for a patch of results. Only `wanted` of its columns are.
  template <int kRows, int kColumns, typename GetTotal>
  BARACUDA_INLINE static void store(const PoolArguments& arguments, const BandTask<Config>& task,
                                    int row, int column, int channel, int wanted, GetTotal total) {
    constexpr int kLength = Config::kResultVector, kMove = Config::kResultMove;
    const Patch<Config, false, kRows, kColumns> patch(task, 0, row, column, channel);
    Result* const results = result_sink(arguments).at(patch.base());
    Offset* const offsets = offset_sink(arguments).at(patch.base());
    const Result* const x = pinned(static_cast<const Result*>(arguments.x) + patch.base());
#pragma unroll
    for (int place = 0; place < kRows * kColumns; ++place) {
      const int r = place / kColumns, c = place % kColumns;
      const bool exists = patch.exists(r, c) && c < wanted;
      const auto totals = total(r, c);
      Fragment<Result, kLength, kMove> result;
      if constexpr (Config::kForward) {
        typename Reduce::Part parts[kLength];
        Fragment<Offset, kLength, kMove> taps;
#pragma unroll
        for (int i = 0; i < kLength; ++i) {
          const int own = c + patch.template column_of<kLength>(i);
          parts[i] = Reduce::finished(unpacked(totals.of[i], position(0, row + r, column + own)),
                                      windows(), task.plane, patch.rows.position(r),
                                      patch.columns.position(own), 0);
          taps.set(i, parts[i].tap);
        }
        result.set_rounded([&](int i) { return parts[i].value; });
        if (kKeyed && exists) SlidingSink<Config, Offset>::put(taps, offsets + patch.offset(r, c));
      } else {
        Fragment<Result, kLength, kMove> own;
        own.fill({});
        if (Reducer::kHasSlope && exists) own.load_all(x + patch.offset(r, c));
        result.set_rounded([&](int i) { return Reduce::with_slope(totals.of[i], own, i); });
      }
      if (exists) SlidingSink<Config, Result>::put(result, results + patch.offset(r, c));
    }
  }

  BARACUDA_INLINE static void flush(const PoolArguments& arguments) {
    result_sink(arguments).flush(arguments.strips.tasks);
    if constexpr (kKeyed) offset_sink(arguments).flush(arguments.strips.tasks);
  }

 private:
  BARACUDA_INLINE static u8* past_cells() {
    return reinterpret_cast<u8*>(shared_memory) + Config::kSharedBytes -
           Config::kLayout.gathered_bytes;
  }

  BARACUDA_INLINE static SlidingSink<Config, Result> result_sink(const PoolArguments& arguments) {
    return {arguments.result, past_cells()};
  }

  BARACUDA_INLINE static SlidingSink<Config, Offset> offset_sink(const PoolArguments& arguments) {
    return {arguments.saved, past_cells() + SlidingSink<Config, Result>::kBytes};
  }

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
