// The gradients of selections (max, min), and of norms whose order is extreme. A task owns one tile
// of dx, and visits every window that overlaps it in row-major order. So no two threads write one
// element, and sums keep a fixed order. Lanes hold neighbouring elements of a row. A selection adds
// each dy at its winner. A norm scatters a row of coefficients along w into a line, and adds that
// line's terms to each row under the window.
#pragma once

#include "base/window_reducers.h"
#include "cpu/simd/conversions.h"
#include "ops/pool/cpu/tasks.h"
#include "ops/pool/cpu/winners.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A, typename Reducer>
class TileGradient {
  static constexpr int kWidth = kLanes<A>;

  // In scratch, each pixel has `plan.slice` words.
  struct Tile {
    Range<i64> d, h, w, channels;
    i64 start, length;  // within the sample, in such words
    A* sums;
    bool is_sparse;
  };

 public:
  TileGradient(const PoolCall& call, const TilePlan& plan, ScratchArrays scratch)
      : call_(call),
        plan_(plan),
        windows_(call.windows),
        own_sums_(scratch.take<A>(plan.tile_length)),
        x_(scratch.take<A>(Reducer::kHasSlope ? plan.tile_length : 0)),
        line_(scratch.take<A>(plan.line_length)),
        line_scales_(scratch.take<A>(plan.line_length)),
        coefficients_(scratch.take<A>(plan.chunk_length)),
        scales_(scratch.take<A>(Reducer::kScales ? plan.chunk_length : 0)),
        logged_sums_(scratch.take<A>(plan.log_length)),
        narrowed_(scratch.take<A>(plan.log_length)),
        log_(scratch.take<u32>(plan.log_length)),
        dirty_words_(*scratch.take<u32>(kScratchSlack)),
        positions_(scratch.take<u32>(plan.chunk_length)),
        winners_(call, windows_, plan.slice, scratch.take<u32>(plan.chunk_length)) {}

  void run(Range<i64> tasks) {
    const auto& [d, h, w] = call_.windows;
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      i64 rest = task;
      Tile tile;
      tile.channels = take_part(rest, call_.channels, plan_.slice);
      tile.w = take_part(rest, w.size, plan_.tile_w);
      tile.h = take_part(rest, h.size, plan_.tile_h);
      tile.d = take_part(rest, d.size, plan_.tile_d);
      tile.start = winners_.flat(tile.d.begin, tile.h.begin, tile.w.begin);
      tile.length = tile.d.size() * tile.h.size() * tile.w.size() * plan_.slice;
      run_tile(rest, tile);
    }
  }

 private:
  // Calls visit(word of scratch, element, count) for each contiguous run of some pixels.
  template <typename Visit>
  BARACUDA_INLINE void for_each_run(const Tile& tile, i64 first, i64 pixels, Visit visit) const {
    const i64 run = plan_.slice < call_.channels ? 1 : pixels;
    for (i64 i = 0; i < pixels; i += run) {
      visit(i * plan_.slice, (first + i) * call_.channels + tile.channels.begin,
            run * tile.channels.size());
    }
  }

  void run_tile(i64 sample, Tile tile) {
    if (call_.samples) windows_ = call_.windows.of_plane(call_.samples, sample);
    const auto& [d, h, w] = windows_;
    const i64 first = windows_.index(sample * d.size + tile.d.begin, tile.h.begin, tile.w.begin);
    const i64 pixels = tile.d.size() * tile.h.size() * tile.w.size();
    const bool in_place = plan_.tile_length == 0;
    tile.sums = in_place ? static_cast<A*>(call_.result) + first * call_.channels : own_sums_;
    const Range<i64> planes = d.windows_on(tile.d), rows = h.windows_on(tile.h);
    const Range<i64> columns = w.windows_on(tile.w);
    tile.is_sparse = plan_.log_length > 0 &&
                     planes.size() * rows.size() * columns.size() <= pixels / kSparseness;
    std::memset(tile.sums, 0, (tile.is_sparse ? dirty_words_ : tile.length) * sizeof(A));
    dirty_words_ = tile.is_sparse ? 0 : greatest<u32>(dirty_words_, tile.length);
    if constexpr (Reducer::kHasSlope) {
      for_each_run(tile, first, pixels, [&](i64 word, i64 at, i64 count) {
        read_widened(call_.input_type, call_.x, call_.input_elements(), at, count, x_ + word);
      });
    }

    for (i64 od = planes.begin; od < planes.end; ++od) {
      for (i64 oh = rows.begin; oh < rows.end; ++oh) {
        add_row(tile, ((sample * d.outputs + od) * h.outputs + oh) * w.outputs, od, oh, columns);
      }
    }

    if constexpr (Reducer::kHasSlope) {
      const A* const x = x_;
      for (i64 i = 0; i < tile.length; i += kWidth) {
        store(tile.sums + i, Reducer::with_slope(load_at(tile.sums + i), load_at(x + i)));
      }
    }
    if (in_place) return;
    if (tile.is_sparse) return write_logged(tile, first * call_.channels);
    for_each_run(tile, first, pixels, [&](i64 word, i64 at, i64 count) {
      write_narrowed(call_.input_type, call_.result, at, count, tile.sums + word);
    });
  }

  // Writes a sparse tile: it clears dx, and then rounds and stores only the sums that were logged.
  void write_logged(const Tile& tile, i64 at) {
    const i64 count = logged_;
    logged_ = 0;
    for (i64 i = 0; i < count; ++i) logged_sums_[i] = tile.sums[log_[i]];
    write_narrowed(call_.input_type, narrowed_, 0, count, logged_sums_);
    with_bits(byte_width(call_.input_type), [&](auto bits) {
      auto* const dx = static_cast<decltype(bits)*>(call_.result) + at;
      std::memset(dx, 0, tile.length * sizeof bits);
      for (i64 i = 0; i < count; ++i) {
        dx[log_[i]] =
            load<decltype(bits)>(reinterpret_cast<const char*>(narrowed_) + i * sizeof bits);
        tile.sums[log_[i]] = 0;
      }
    });
  }

  void add_row(const Tile& tile, i64 row_start, i64 od, i64 oh, Range<i64> columns) {
    for (i64 ow = columns.begin; ow < columns.end; ow += plan_.chunk_outputs) {
      const Range<i64> chunk{ow, least(ow + plan_.chunk_outputs, columns.end)};
      stage_coefficients(tile, row_start + ow, chunk.size());
      if constexpr (Reducer::kScales) {
        add_terms(tile, od, oh, chunk);
      } else {
        winners_.find({od, oh, chunk, tile.channels, row_start + ow},
                      {tile.start, tile.start + tile.length}, positions_);
        for_each_run(tile, 0, chunk.size(),
                     [&](i64 word, i64, i64 count) { add_at_winners(tile, word, count); });
      }
    }
  }

  // A window whose winner lies in another tile adds 0 somewhere: a branch would be mispredicted.
  void add_at_winners(const Tile& tile, i64 first, i64 count) {
    A *const coefficients = coefficients_ + first, *const sums = tile.sums;
    u32* const positions = positions_ + first;
    const u32 length = tile.length;
    using Positions = Vector<u32, kWidth>;
    for (i64 i = 0; i < count; i += kWidth) {
      const auto given = load<Positions>(positions + i), own = lane_numbers<Positions>() + u32(i);
      const auto is_inside = __builtin_convertvector(given < length, IntegersLike<Vector<A>>);
      store(coefficients + i, is_inside != 0 ? load_at(coefficients + i) : 0);
      store(positions + i, given < length ? given : own < length ? own : 0);
    }
    if (tile.is_sparse) {
      std::memcpy(log_ + logged_, positions, count * sizeof(u32));
      logged_ += count;
    }
    // Neighbouring windows often have the same winner, and their additions would wait for each
    // other. So with few channels, four distant runs are interleaved.
    const i64 quarter = plan_.slice < kWidestVector ? count / 4 : 0;
    for (i64 i = 0; i < quarter; ++i) {
      BARACUDA_UNROLL
      for (i64 part = 0; part < 4; ++part)
        sums[positions[i + part * quarter]] += coefficients[i + part * quarter];
    }
#pragma GCC unroll 4
    for (i64 i = 4 * quarter; i < count; ++i) sums[positions[i]] += coefficients[i];
  }

  void stage_coefficients(const Tile& tile, i64 first, i64 pixels) const {
    const i64 length = call_.output_elements();
    A *const coefficients = coefficients_, *const scales = scales_;
    for_each_run(tile, first, pixels, [&](i64 word, i64 at, i64 count) {
      read_widened(call_.output_type, call_.source, length, at, count, coefficients + word);
      if (Reducer::kScales)
        read_widened(call_.saved_type, call_.saved, length, at, count, scales + word);
    });
    if constexpr (Reducer::kScales) {
      for (i64 i = 0, count = pixels * plan_.slice; i < count; i += kWidth) {
        const auto own =
            Reducer::coefficients(load_at(coefficients + i), load_at(scales + i), call_.p);
        store(coefficients + i, own.factor);
        store(scales + i, own.scale);
      }
    }
  }

  // Adds each window's coefficient to `line`, under those of `taps` that fall on `columns`. Either
  // order of the loops gives an element its windows in rising order, so the longer loop is put
  // inside.
  void scatter_add(const A* coefficients, Range<i64> chunk, Range<i64> taps, A* line,
                   Range<i64> columns) const {
    const WindowAxis<i64> w = windows_.w;
    const i64 channels = plan_.slice;
    // Adds `count` pixels, `from_stride` apart, to pixels that are `to_stride` apart.
    const auto add_pixels = [=](i64 ow, i64 kw, i64 count, i64 to_stride,
                                i64 from_stride) __attribute__((always_inline)) {
      if (count <= 0) return;
      A* __restrict const to = line + (w.position(ow, kw) - columns.begin) * channels;
      const A* __restrict const from = coefficients + (ow - chunk.begin) * channels;
      if (to_stride == 1 && from_stride == 1) return add_to(to, from, count * channels);
      if (channels == 1) {
        for (i64 i = 0; i < count; ++i) to[i * to_stride] += from[i * from_stride];
        return;
      }
      for (i64 i = 0; i < count * channels; i += channels) {
        add_to(to + i * to_stride, from + i * from_stride, channels);
      }
    };

    if (taps.size() > chunk.size()) {
      for (i64 ow = chunk.begin; ow < chunk.end; ++ow) {
        const Range<i64> own = w.taps_on(ow, columns);
        const i64 first = greatest(own.begin, taps.begin);
        add_pixels(ow, first, least(own.end, taps.end) - first, w.dilation, 0);
      }
      return;
    }
    for (i64 kw = taps.end - 1; kw >= taps.begin; --kw) {
      const Range<i64> covering = w.windows_on(columns, {kw, kw + 1});
      const i64 first = greatest(covering.begin, chunk.begin);
      add_pixels(first, kw, least(covering.end, chunk.end) - first, w.stride, 1);
    }
  }

  // A norm's term depends on both the window and the element, so coefficients cannot be summed in a
  // line. Each round therefore takes only taps that fall on distinct columns.
  void add_terms(const Tile& tile, i64 od, i64 oh, Range<i64> chunk) const {
    const WindowAxis<i64>& w = windows_.w;
    const i64 channels = plan_.slice, round = w.dilation == 1 ? w.stride : 1;
    const i64 end = w.taps_on(chunk.begin, tile.w).end;
    const A *const factors = line_, *const scales = line_scales_, *const x = x_;
    const double p = call_.p;
    for (i64 kw = w.taps_on(chunk.end - 1, tile.w).begin; kw < end; kw += round) {
      const Range<i64> taps{kw, least(kw + round, end)};
      const Range<i64> columns{greatest(w.position(chunk.begin, kw), tile.w.begin),
                               least(w.position(chunk.end - 1, taps.end - 1) + 1, tile.w.end)};
      const i64 width = columns.size() * channels;
      fill(line_, width, A(0));
      fill(line_scales_, width, A(0));
      scatter_add(coefficients_, chunk, taps, line_, columns);
      scatter_add(scales_, chunk, taps, line_scales_, columns);
      for_each_row(tile, od, oh, [=](i64 row) {
        const i64 at = row + (columns.begin - tile.w.begin) * channels;
        for (i64 i = 0; i < width; i += kWidth) {  // lanes past the end add 0
          const NormCoefficients<Vector<A>> own{load_at(factors + i), load_at(scales + i)};
          const Vector<A> term = Reducer::term(own, load_at(x + at + i), p);
          store(tile.sums + at + i, load_at(tile.sums + at + i) + term);
        }
      });
    }
  }

  // Calls visit(start within the tile) for each of its rows under a row of windows.
  template <typename Visit>
  BARACUDA_INLINE void for_each_row(const Tile& tile, i64 od, i64 oh, Visit visit) const {
    const auto& [d, h, w] = windows_;
    const Range<i64> planes = d.taps_on(od, tile.d), rows = h.taps_on(oh, tile.h);
    const i64 id = d.start(od), ih = h.start(oh);
    for (i64 kd = planes.begin; kd < planes.end; ++kd) {
      for (i64 kh = rows.begin; kh < rows.end; ++kh) {
        visit(winners_.flat(id + kd * d.dilation, ih + kh * h.dilation, tile.w.begin) - tile.start);
      }
    }
  }

  const PoolCall& call_;
  const TilePlan& plan_;
  Windows<i64> windows_;  // of the current plane
  A *const own_sums_, *const x_;
  A *const line_, *const line_scales_;
  A *const coefficients_, *const scales_;  // of a chunk of dy
  A *const logged_sums_, *const narrowed_;
  u32* const log_;  // the positions that a sparse tile has added to
  i64 logged_ = 0;
  u32& dirty_words_;      // of own_sums_; it is in scratch, to last as long as they do
  u32* const positions_;  // of the winners of a chunk
  Winners winners_;
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
