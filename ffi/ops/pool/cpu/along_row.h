// The second stage of forward pooling, which merges lines along w within one task. Lanes hold the
// channels of a pixel, or neighbouring windows where a pixel is narrower than a vector.
#pragma once

#include "cpu/simd/transpose.h"
#include "ops/pool/cpu/slide.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename Combiner, typename Line>
class AlongRow {
  using Part = typename Line::Part;
  using Tap = typename Line::Tap;
  static constexpr int kWidth = Line::kWidth;
  static constexpr auto kEachLane = std::make_index_sequence<kWidth>();

 public:
  AlongRow(const LinePlan& plan, const WindowAxis<i64>& w, typename Line::Word padding,
           ScratchArrays& scratch)
      : plan_(plan),
        w_(w),
        padding_(padding),
        gathers_(is_gathered(w, plan.slice, kWidth)),
        slide_(scratch, plan.slide_length),
        tree_(Line::take(scratch, plan.tree_length)),
        starts_(scratch.take<Tap>(plan.segment_length)),
        shortfalls_(scratch.take<Tap>(plan.segment_length)) {}

  // Tabulates where each lane's window starts in a line, and how many taps it lacks. One table
  // serves all segments of strided windows.
  void locate(Range<i64> outputs, bool windows_moved) {
    if (w_.is_strided()) outputs = {0, gathers_ ? plan_.segment : 0};
    if (outputs.begin == located_ && !windows_moved) return;
    const i64 origin = w_.start(located_ = outputs.begin), channels = plan_.slice;
    for (i64 ow = outputs.begin, i = 0; ow < outputs.end; ++ow, i += channels) {
      const i64 start = w_.start(ow) - origin, shortfall = w_.window - w_.length(ow);
      for (i64 c = 0; c < (gathers_ ? channels : 1); ++c) {
        starts_[i + c] = start * channels + c;
        shortfalls_[i + c] = shortfall;
      }
    }
  }

  // Merges some taps of `outputs` windows in each of `rows` lines. `into` has no gaps between rows.
  void merge_lines(Line lines, i64 rows, i64 outputs, Range<i64> own, Line into) const {
    const i64 channels = plan_.slice;
    Taps taps{own.size(), w_.dilation * channels, own.begin};
    if (plan_.row_method == RowMethod::kSliding) {
      const i64 length = (rows - 1) * plan_.pitch + ((outputs - 1) * w_.stride + 1) * channels;
      lines = slide_(lines, taps.count, taps.stride, length);
      taps.count = 1;
    }
    if (plan_.row_method == RowMethod::kTree)
      return merge_as_trees(lines, rows, outputs, taps, into);
    merge_directly(lines, plan_.pitch, rows, outputs, taps, into);
  }

  // Tap by tap, which only reads the lines. It may read those of a further vector of windows.
  __attribute__((noinline)) void merge_directly(Line lines, i64 pitch, i64 rows, i64 outputs,
                                                Taps taps, Line into) const {
    if (gathers_ && is_transposed(w_, plan_.slice))
      return merge_transposed(lines, pitch, rows, outputs, taps, into);
    if (gathers_ || !w_.is_strided()) return merge_located(lines, pitch, rows, outputs, taps, into);
    merge_strided(lines, pitch, rows, outputs, taps, into);
  }

 private:
  // Here and below, lanes past the end of a pixel or a row are overwritten by the next.
  __attribute__((flatten)) void merge_strided(Line lines, i64 pitch, i64 rows, i64 outputs,
                                              Taps taps, Line into) const {
    const i64 channels = plan_.slice, stride = w_.stride;
    const i64 width = outputs * channels;
    const auto whole = [](auto* from) { return load_at(from); };
    const auto even = [](auto* from) { return load_even_in_parts(from, kEachLane); };
    with_count(taps.count, [=](auto count) {
      for (i64 row = 0; row < rows; ++row) {
        const Line line = lines + row * pitch, total = into + row * width;
        if (stride == 2 && channels == 1) {
          for (i64 i = 0; i < width; i += kWidth) {
            const Part part = over_taps<Combiner>(line + 2 * i, taps, count, even);
            total.set(i, {in_order(part.value, kEachLane), in_order(part.tap, kEachLane)});
          }
          continue;
        }
        const i64 run = stride == 1 ? width : channels;
        for (i64 pixel = 0; pixel < width; pixel += run) {
          for (i64 i = 0; i < run; i += kWidth) {
            total.set(pixel + i,
                      over_taps<Combiner>(line + (pixel * stride + i), taps, count, whole));
          }
        }
      }
    });
  }

  // An adaptive window may lack the last tap or two.
  __attribute__((flatten)) void merge_located(Line lines, i64 pitch, i64 rows, i64 outputs,
                                              Taps taps, Line into) const {
    const i64 channels = plan_.slice, width = outputs * channels;
    const i64 left = w_.window - taps.first;
    const i64 certain =
        w_.placement == Placement::kAdaptive ? least(left - 2, taps.count) : taps.count;
    const Tap *const starts = starts_, *const shortfalls = shortfalls_;
    const Part padding = Line::padding(padding_);
    const auto over_own_taps = [=](Line line, Vector<Tap> shortfall, auto read) {
      Part part = certain > 0 ? over_taps<Combiner>(line, taps, certain, read) : padding;
      for (i64 k = greatest<i64>(certain, 0); k < taps.count; ++k) {
        const Part tap = (line + k * taps.stride).get_with(read, taps.first + k);
        part = merge<Combiner>(part, Line::chosen(shortfall < Tap(left - k), tap, padding));
      }
      return part;
    };
    for (i64 row = 0, gathers = gathers_; row < rows; ++row) {
      const Line line = lines + row * pitch, total = into + row * width;
      for (i64 i = 0; gathers && i < width; i += kWidth) {
        total.set(i, over_own_taps(line, load_at(shortfalls + i), [at = starts + i](auto* from) {
                    return gather(from, at, kEachLane);
                  }));
      }
      for (i64 pixel = 0; !gathers && pixel < width; pixel += channels) {
        for (i64 i = 0; i < channels; i += kWidth) {
          total.set(pixel + i, over_own_taps(line + (starts[pixel] + i), splat(shortfalls[pixel]),
                                             [](auto* from) { return load_at(from); }));
        }
      }
    }
  }

  // The taps of a window lie side by side, so a vector part holds several.
  __attribute__((flatten)) void merge_transposed(Line lines, i64 pitch, i64 rows, i64 outputs,
                                                 Taps taps, Line into) const {
    constexpr int kSide = kPartBytes / sizeof(Tap);
    const i64 left = w_.window - taps.first;
    const i64 certain = w_.placement == Placement::kAdaptive ? left - 2 : taps.count;
    const Tap *const starts = starts_, *const shortfalls = shortfalls_;
    const Part padding = Line::padding(padding_);
    for (i64 row = 0; row < rows; ++row) {
      for (i64 i = 0; i < outputs; i += kWidth) {
        const Tap* const own = starts + i;
        Part part = padding;
        for (i64 k = 0; k < taps.count; k += kSide) {
          const Line line = lines + (row * pitch + k);
          Vector<typename Line::Word> values[kSide];
          Vector<Tap> numbers[kSide] = {};
          load_transposed([&](int lane) { return line.values + own[lane]; }, values);
          if constexpr (Line::kHasTaps)
            load_transposed([&](int lane) { return line.taps + own[lane]; }, numbers);
          BARACUDA_UNROLL
          for (int j = 0; j < kSide; ++j) {
            if (k + j == taps.count) break;
            Part tap{values[j], numbers[j] + Tap(taps.first + k + j)};
            if (k + j >= certain)
              tap = Line::chosen(load_at(shortfalls + i) < Tap(left - k - j), tap, padding);
            part = k + j == 0 ? tap : merge<Combiner>(part, tap);
          }
        }
        (into + row * outputs).set(i, part);
      }
    }
  }

  // Views each long window as rows of kTreePixels. The rows merge into one, whose pixels then merge
  // pairwise.
  void merge_as_trees(Line lines, i64 rows, i64 outputs, Taps taps, Line into) const {
    const i64 channels = plan_.slice, width = kTreePixels * channels;
    for (i64 i = 0; i < rows * outputs; ++i) {
      const i64 pixel = i % outputs * channels;
      const bool is_strided = w_.is_strided();
      const Line window =
          lines + (i / outputs * plan_.pitch + (is_strided ? pixel * w_.stride : starts_[pixel]));
      const i64 length = w_.window - (is_strided ? 0 : shortfalls_[pixel]) - taps.first;
      const i64 count = greatest<i64>(least(taps.count, length), 0), whole = count / kTreePixels;
      const i64 rest = count % kTreePixels * channels;
      merge_taps<Combiner>(window + whole * width, {1, 0, whole * kTreePixels}, {}, tree_, rest);
      tree_.fill(rest, width, Line::padding(padding_));
      if (whole > 0)
        merge_taps<Combiner>(window, {whole, width, 0, kTreePixels}, tree_, tree_, width);
      for (i64 half = kTreePixels / 2; half > 1; half /= 2) {
        merge_taps<Combiner>(tree_, {2, half * channels, 0, half}, {}, tree_, half * channels);
      }
      merge_taps<Combiner>(tree_, {2, channels, taps.first}, {}, into + i * channels, channels);
    }
  }

  const LinePlan& plan_;
  const WindowAxis<i64>& w_;  // of the current plane
  const typename Line::Word padding_;
  const bool gathers_;
  const Slide<Combiner, Line> slide_;
  const Line tree_;
  Tap *const starts_, *const shortfalls_;
  i64 located_ = -1;  // the first output of the segment that the tables describe
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
