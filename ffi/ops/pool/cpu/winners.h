// Decodes the saved offsets or indices of a selection into positions in a tile of dx. Lanes hold
// neighbouring elements of y.
#pragma once

#include "cpu/simd/conversions.h"
#include "ops/pool/call.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Finds the element that each window selected. Offsets and indices are data, and may hold anything.
// Positions count `slice` words for each pixel.
class Winners {
  static constexpr u64 kNowhere = 1ULL << 62;  // lands in no tile
  static constexpr int kWidth = kLanes<u32>;

 public:
  // Some windows of one row of y.
  struct Run {
    i64 od, oh;
    Range<i64> columns, channels;
    i64 pixel;  // of y, the first
  };

  // `windows` are those of the current plane.
  Winners(const PoolCall& call, const Windows<i64>& windows, i64 slice, u32* starts)
      : call_(call), windows_(windows), slice_(slice), starts_(starts) {
    const auto padded = [](const WindowAxis<i64>& axis) -> double {
      return axis.size + axis.pad_low + axis.extent() - 1;
    };
    const double words = padded(windows.d) * padded(windows.h) * padded(windows.w) * slice;
    fits_words_ = byte_width(call.saved_type) <= 2 && words < 0x1p30;
  }

  // Within a sample of dx. Unsigned, because coordinates in the padding may wrap.
  BARACUDA_INLINE u64 flat(u64 id, u64 ih, u64 iw) const {
    return ((id * windows_.h.size + ih) * windows_.w.size + iw) * slice_;
  }

  // Writes each winner's position within a tile, or one that is at least `tile.size()`.
  void find(const Run& run, Range<i64> tile, u32* positions) {
    const u64 row = flat(windows_.d.start(run.od), windows_.h.start(run.oh), 0) - tile.begin;
    if (!fits_words_) return find_one_by_one(run, row, tile, positions);
    const u32 first = row + locate(run.columns);
    const i64 pixels = slice_ < call_.channels ? 1 : run.columns.size();
    for (i64 i = 0; i < run.columns.size(); i += pixels) {
      const i64 at = (run.pixel + i) * call_.channels + run.channels.begin;
      const i64 count = pixels * run.channels.size();
      if (call_.saved_type == ElementType::kU8) {
        decode<u8>(at, count, first, starts_ + i * slice_, positions + i * slice_);
      } else {
        decode<u16>(at, count, first, starts_ + i * slice_, positions + i * slice_);
      }
    }
  }

 private:
  // Tabulates where each window starts, relative to the returned position. One table serves all
  // runs of strided windows.
  u32 locate(Range<i64> columns) {
    const WindowAxis<i64>& w = windows_.w;
    const Range<i64> wanted = w.is_strided() ? Range<i64>{0, columns.size()} : columns;
    if (wanted.begin != located_.begin || wanted.end > located_.end || call_.samples) {
      located_ = wanted;
      for (i64 ow = wanted.begin, i = 0; ow < wanted.end; ++ow, i += slice_) {
        const u32 start = w.start(ow) * slice_;
        for (i64 c = 0; c < slice_; c += kWidth)
          store(starts_ + i + c, lane_numbers<Words>() + u32(start + c));
      }
    }
    return (columns.begin - wanted.begin) * w.stride * slice_;
  }

  // A tap of 16 bits is divided exactly in floats. The sums wrap, and only valid ones land in a
  // tile.
  template <typename Offset>
  void decode(i64 at, i64 count, u32 first, const u32* starts, u32* positions) const {
    const auto& [d, h, w] = windows_;
    const Offset* const offsets = static_cast<const Offset*>(call_.saved);
    const Offset* const end = offsets + call_.output_elements();
    const u32 of_tap = flat(0, 0, w.dilation);
    const u32 of_row = flat(0, h.dilation, 0) - u64(w.window) * of_tap;
    const u32 of_plane = flat(d.dilation, 0, 0) - flat(0, h.window * h.dilation, 0);
    const float per_row = 1.0f / w.window, per_plane = 1.0f / (w.window * h.window);
    const i32 taps = windows_.taps();
    const bool has_planes = d.window > 1;
    for (i64 i = 0; i < count; i += kWidth) {
      const Vector<i32> tap = load_widened<i32>(offsets + at + i, end);
      const Floats middle = __builtin_convertvector(tap, Floats) + 0.5f;
      const auto whole = [middle](float per) {
        return Words(__builtin_convertvector(middle * per, Vector<i32>));
      };
      Words position = load_at(starts + i) + first + Words(tap) * of_tap + whole(per_row) * of_row;
      if (has_planes) position += whole(per_plane) * of_plane;
      store(positions + i, tap < taps ? position : ~Words{});
    }
  }

  void find_one_by_one(const Run& run, u64 row, Range<i64> tile, u32* positions) const {
    const u64 length = tile.size();
    const auto over_run = [&](auto* saved) {
      for (i64 ow = run.columns.begin, i = 0; ow < run.columns.end; ++ow, ++i) {
        const auto* const own = saved + (run.pixel + i) * call_.channels + run.channels.begin;
        const u64 first = row + flat(0, 0, windows_.w.start(ow));
        for (i64 c = 0; c < run.channels.size(); ++c) {
          const u64 winner = call_.saves == Saved::kOffsets ? first + displacement(own[c])
                             : is_tap(own[c], run.od, run.oh, ow)
                                 ? u64(own[c] * slice_ - tile.begin)
                                 : kNowhere;
          positions[i * slice_ + c] = least(winner + c, length);
        }
      }
    };
    const void* const saved = call_.saved;
    if (call_.saved_type == ElementType::kU8) over_run(static_cast<const u8*>(saved));
    if (call_.saved_type == ElementType::kU16) over_run(static_cast<const u16*>(saved));
    if (call_.saved_type == ElementType::kU32) over_run(static_cast<const u32*>(saved));
    if (call_.saved_type == ElementType::kI32) over_run(static_cast<const i32*>(saved));
    if (call_.saved_type == ElementType::kI64) over_run(static_cast<const i64*>(saved));
  }

  // From a window's first tap to `tap`.
  u64 displacement(u32 tap) const {
    const auto& [d, h, w] = call_.windows;
    if (tap >= call_.windows.taps()) return kNowhere;
    const u32 row = tap / u32(w.window);
    return flat(row / u32(h.window) * d.dilation, row % u32(h.window) * h.dilation,
                tap % u32(w.window) * w.dilation);
  }

  // Indices come only with strided windows.
  bool is_tap(i64 index, i64 od, i64 oh, i64 ow) const {
    const auto& [d, h, w] = call_.windows;
    if (index < 0 || index >= call_.windows.inputs()) return false;
    // Takes the axis's coordinate off the index. Division is far faster in 32 bits.
    const auto hits = [&index](const WindowAxis<i64>& axis, i64 output) {
      const i64 rest = index < axis.size ? 0
                       : index >> 32     ? index / axis.size
                                         : u32(index) / u32(axis.size);
      const i64 position = index - rest * axis.size;
      index = rest;
      return !axis.taps_on(output, {position, position + 1}).empty();
    };
    return hits(w, ow) && hits(h, oh) && hits(d, od);
  }

  const PoolCall& call_;
  const Windows<i64>& windows_;
  const i64 slice_;
  bool fits_words_;
  u32* const starts_;
  Range<i64> located_{0, 0};
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
