// Backward pooling. A task owns one contiguous tile of dx and visits, in row-major order, every
// window that reaches it, so no two threads write one element and sums keep a fixed order.
// A max adds each dy at its offset. An average spreads a row of dy along w into a line, and adds
// the line to each row under the window.
#pragma once

#include "cpu/kernels.h"
#include "cpu/pool_divisors.h"
#include "cpu/simd.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename T, typename Reducer>
class PoolBackward {
  using A = Accumulator<T>;
  static constexpr int kWidth = kLanes<A>;
  // A displacement that lands in no tile.
  static constexpr u64 kNowhere = 1ULL << 62;

  struct Tile {
    Range<i64> d, h, w;
    i64 start, length;  // within the sample
    A* sums;
  };

 public:
  PoolBackward(const PoolCall& call, const BackwardPlan& plan, ScratchArrays scratch)
      : call_(call),
        plan_(plan),
        half_sums_(scratch.take<A>(plan.tile_length)),
        line_(scratch.take<A>(plan.line_length)),
        shares_(scratch.take<A>(plan.piece_length)),
        divisors_(call, scratch.take<A>(plan.piece_length)),
        dy_end_(static_cast<const T*>(call.source) + call.output_elements()) {
    if (call.offset_bytes != 1) return;
    for (u32 tap = 0; tap <= 0xff; ++tap) displacements_[tap] = displacement(tap);
  }

  void run(Range<i64> tasks) {
    const auto& [d, h, w] = call_.windows;
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      i64 rest = task;
      const auto next_range = [&rest](i64 size, i64 extent) -> Range<i64> {
        if (extent == size) return {0, size};
        const i64 tiles = ceil_div(size, extent), begin = rest % tiles * extent;
        rest /= tiles;
        return {begin, least(begin + extent, size)};
      };
      Tile tile;
      tile.w = next_range(w.size, plan_.tile_w);
      tile.h = next_range(h.size, plan_.tile_h);
      tile.d = next_range(d.size, plan_.tile_d);
      tile.start = flat(tile.d.begin, tile.h.begin, tile.w.begin);
      tile.length = tile.d.size() * tile.h.size() * tile.w.size() * call_.channels;
      run_tile(rest, tile);
    }
  }

 private:
  // Unsigned, because coordinates in the padding may wrap.
  u64 flat(u64 id, u64 ih, u64 iw) const {
    return ((id * call_.windows.h.size + ih) * call_.windows.w.size + iw) * call_.channels;
  }

  // From a window's first tap to `tap`, which is data and may hold anything.
  u64 displacement(u32 tap) const {
    const auto& [d, h, w] = call_.windows;
    if (tap >= call_.windows.taps()) return kNowhere;
    const u32 row = tap / u32(w.window);
    return flat(row / u32(h.window) * d.dilation, row % u32(h.window) * h.dilation,
                tap % u32(w.window) * w.dilation);
  }

  void run_tile(i64 sample, Tile tile) {
    const auto& [d, h, w] = call_.windows;
    T* const dx = static_cast<T*>(call_.result) + flat(sample * d.size, 0, 0) + tile.start;
    if constexpr (kSame<T, A>) {
      tile.sums = dx;
    } else {
      tile.sums = half_sums_;
    }
    std::memset(tile.sums, 0, tile.length * sizeof(A));

    const Range<i64> planes = d.windows_on(tile.d), rows = h.windows_on(tile.h);
    const Range<i64> columns = w.windows_on(tile.w);
    for (i64 od = planes.begin; od < planes.end; ++od) {
      for (i64 oh = rows.begin; oh < rows.end; ++oh) {
        add_row(tile, ((sample * d.outputs + od) * h.outputs + oh) * w.outputs, od, oh, columns);
      }
    }

    if constexpr (!kSame<T, A>) {
      write_elements(dx, tile.length,
                     [sums = tile.sums](i64 i) { return narrowed<T>(load<Vector<A>>(sums + i)); });
    }
  }

  void add_row(const Tile& tile, i64 row_start, i64 od, i64 oh, Range<i64> columns) {
    if constexpr (Reducer::kAverages) fill(line_, tile.w.size() * call_.channels, A(0));
    for (i64 ow = columns.begin; ow < columns.end; ow += plan_.piece_outputs) {
      const Range<i64> piece{ow, least(ow + plan_.piece_outputs, columns.end)};
      const i64 at = (row_start + ow) * call_.channels;
      if constexpr (Reducer::kAverages) divisors_.move_to(od, oh, piece);
      stage_shares(at, piece.size() * call_.channels);
      if constexpr (Reducer::kAverages) {
        spread_along_line(tile.w, piece);
      } else if (call_.offset_bytes == 1) {
        scatter<u8>(tile, at, od, oh, piece);
      } else if (call_.offset_bytes == 2) {
        scatter<u16>(tile, at, od, oh, piece);
      } else {
        scatter<u32>(tile, at, od, oh, piece);
      }
    }
    if constexpr (Reducer::kAverages) add_line(tile, od, oh);
  }

  void stage_shares(i64 at, i64 count) const {
    const T *const dy = static_cast<const T*>(call_.source) + at, *const end = dy_end_;
    A* const shares = shares_;
    const Divisors<A> divisors = divisors_;
    for (i64 i = 0; i < count; i += kWidth) {
      const Vector<A> values = load_widened(dy + i, end);
      store(shares + i, Reducer::kAverages ? values / divisors.at(i) : values);
    }
  }

  template <typename Offset>
  void scatter(const Tile& tile, i64 at, i64 od, i64 oh, Range<i64> piece) const {
    const auto& [d, h, w] = call_.windows;
    const Offset* const offsets = static_cast<const Offset*>(call_.offsets) + at;
    const i64 channels = call_.channels;
    const u64 step = w.stride * channels, length = tile.length;
    A* const sums = tile.sums;
    const auto add = [&](i64 i, u64 first_tap) {
      const u64 target =
          first_tap + (sizeof(Offset) == 1 ? displacements_[offsets[i]] : displacement(offsets[i]));
      if (target < length) sums[target] += shares_[i];
    };

    u64 start = flat(d.position(od, 0), h.position(oh, 0), w.position(piece.begin, 0)) - tile.start;
    if (channels == 1) {
      for (i64 i = 0; i < piece.size(); ++i, start += step) add(i, start);
      return;
    }
    for (i64 i = 0; i < piece.size() * channels; i += channels, start += step) {
      for (i64 c = 0; c < channels; ++c) add(i + c, start + c);
    }
  }

  static BARACUDA_INLINE void add_to(A* __restrict to, const A* __restrict from, i64 count) {
    i64 i = 0;
    for (; i + kWidth <= count; i += kWidth) {
      store(to + i, load<Vector<A>>(to + i) + load<Vector<A>>(from + i));
    }
    for (; i < count; ++i) to[i] += from[i];
  }

  // Taps run backwards, so each element meets its windows in rising order wherever pieces end.
  void spread_along_line(Range<i64> columns, Range<i64> piece) const {
    const WindowAxis<i64> w = call_.windows.w;
    const i64 channels = call_.channels;
    const i64 first_tap = w.taps_on(piece.end - 1, columns).begin;
    for (i64 kw = w.taps_on(piece.begin, columns).end - 1; kw >= first_tap; --kw) {
      const Range<i64> reaching = w.windows_on(columns, {kw, kw + 1});
      const i64 first = greatest(reaching.begin, piece.begin);
      const i64 count = least(reaching.end, piece.end) - first;
      if (count <= 0) continue;
      A* const to = line_ + (w.position(first, kw) - columns.begin) * channels;
      const A* const from = shares_ + (first - piece.begin) * channels;
      if (w.stride == 1) {
        add_to(to, from, count * channels);
      } else if (channels == 1) {
        for (i64 i = 0; i < count; ++i) to[i * w.stride] += from[i];
      } else {
        for (i64 i = 0; i < count * channels; i += channels) {
          add_to(to + i * w.stride, from + i, channels);
        }
      }
    }
  }

  void add_line(const Tile& tile, i64 od, i64 oh) const {
    const auto& [d, h, w] = call_.windows;
    const Range<i64> planes = d.taps_on(od, tile.d), rows = h.taps_on(oh, tile.h);
    for (i64 kd = planes.begin; kd < planes.end; ++kd) {
      for (i64 kh = rows.begin; kh < rows.end; ++kh) {
        const i64 at = flat(d.position(od, kd), h.position(oh, kh), tile.w.begin) - tile.start;
        add_to(tile.sums + at, line_, tile.w.size() * call_.channels);
      }
    }
  }

  const PoolCall& call_;
  const BackwardPlan& plan_;
  A* const half_sums_;  // the tile, where dx is too narrow to accumulate in
  A* const line_;
  A* const shares_;  // a piece of dy, widened and divided
  Divisors<A> divisors_;
  const T* const dy_end_;
  u64 displacements_[0x100];
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
