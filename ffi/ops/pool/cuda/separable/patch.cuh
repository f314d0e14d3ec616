// Where the sliding kernel's places lie in its arrays.
#pragma once

#include "ops/pool/cuda/separable/band_task.cuh"

namespace baracuda::cuda {

// kCount places that follow each other in a phase, in an array whose positions are kPitch apart.
// Without kLeads, none lies before the array.
template <typename Index, int kCount, i64 kSize, i64 kDilation, i64 kStride, i64 kPitch,
          bool kLeads>
class Places {
  static constexpr Index kEnd = (kSize - 1) * kStride + 1;

 public:
  BARACUDA_INLINE explicit Places(Index first) : first_(first) {}

  // Finds which exist. With kLeads, `wanted` must be none or all.
  BARACUDA_INLINE void keep(int wanted) {
    const Index first = first_;
    if constexpr (kCount == 1) {
      existing_ = wanted > 0 && is_below(first, kEnd);
    } else if constexpr (kLeads) {
      existing_ = mask_below<kCount, kDilation, Index>(first, wanted > 0 ? kEnd : 0);
    } else {
      existing_ = pinned(
          u32(least<Index>(ceil_div<Index>(greatest<Index>(kEnd - first, 0), kDilation), wanted)));
    }
  }

  BARACUDA_INLINE Index position(int i) const { return spread(i) / Index(kStride); }
  BARACUDA_INLINE bool exists(int i) const {
    return (kLeads ? existing_ >> i & 1 : i < existing_) && spread(i) % Index(kStride) == 0;
  }

  // Place i is at base() + offset(i). Most offsets are constants.
  BARACUDA_INLINE i64 base() const { return kStride == 1 ? first_ * kPitch : 0; }
  BARACUDA_INLINE i64 offset(int i) const {
    return (kStride == 1 ? i * kDilation : position(i)) * kPitch;
  }

 private:
  BARACUDA_INLINE Index spread(int i) const { return first_ + i * Index(kDilation); }

  Index first_;
  MaskOf<kCount> existing_;  // a bit for each, or without kLeads their number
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
  Places<Index, 1, kD.size, kD.dilation, kD.stride, kPlane, kOfSource> planes;
  Places<Index, kRows, kH.size, kH.dilation, kH.stride, kRow, kOfSource> rows;
  Places<Index, kColumns, kW.size, kW.dilation, kW.stride, Config::kChannels, kOfSource> columns;

  // It is one row or one column, of which only the first `wanted` places may exist.
  BARACUDA_INLINE Patch(const BandTask<Config>& task, int kd, int row, int column, int channel,
                        int wanted = kRows * kColumns)
      : planes(task.plane * Index(kPlaneStride) + kd * Index(kD.dilation) - Index(kD.lead)),
        rows(task.phase_h + (task.row + row) * Index(kH.dilation) - Index(kH.lead)),
        columns(task.phase_w + (task.column + column) * Index(kW.dilation) - Index(kW.lead)),
        channel_(channel),
        first_(task.sample * (kD.size * kPlane) + task.channel + channel) {
    static_assert(kRows == 1 || kColumns == 1);
    planes.keep(task.has_channel(channel));
    const bool has_plane =
        Config::kWindows.d.is_unit() ? task.has_channel(channel) : planes.exists(0);
    if constexpr (kColumns == 1) {
      columns.keep(has_plane);
      rows.keep(columns.exists(0) ? wanted : 0);
    } else {
      rows.keep(has_plane);
      columns.keep(rows.exists(0) ? wanted : 0);
    }
  }

  BARACUDA_INLINE bool exists(int r, int c) const {
    return kColumns == 1 ? rows.exists(r) : columns.exists(c);
  }

  // Place (r, c) is at base() + offset(r, c).
  BARACUDA_INLINE i64 base() const {
    return first_ + planes.base() + planes.offset(0) + rows.base() + columns.base();
  }
  BARACUDA_INLINE i64 offset(int r, int c) const { return rows.offset(r) + columns.offset(c); }

  // Calls body(row_of). The window in row r has the same divisor as that in row_of(r). Inside a
  // tall plane that is a constant, so a column works out its divisor once.
  template <typename Body>
  BARACUDA_INLINE void with_rows_of_windows(Body body) const {
    constexpr WindowAxis<Index> kAxis = Config::kWindows.h.template as<Index>();
    const auto is_whole = [=](Index row) {
      return kAxis.counted_taps(row, Config::kCountPadding) == kAxis.window;
    };
    constexpr bool kDivides =
        Config::Reducer::kAverages && Config::kDivisor == 0 && kOfSource != Config::kForward;
    constexpr Index kMiddle = kAxis.outputs / 2;
    if constexpr (kDivides && kRows > 1 && kAxis.outputs >= kAxis.extent() + 6 * kRows) {
      if (is_whole(kMiddle) && is_whole(rows.position(0)) && is_whole(rows.position(kRows - 1))) {
        return body([](int) { return kMiddle; });
      }
    }
    body([this](int r) { return rows.position(r); });
  }

  // The columns from the first element of a vector to element i.
  template <int kVector>
  BARACUDA_INLINE int column_of(int i) const {
    return kBlockChannels % kVector == 0 ? 0 : u32(channel_ + i) / kBlockChannels;
  }

 private:
  int channel_;
  i64 first_;
};

}  // namespace baracuda::cuda
