// Merges a window's taps at every word of a line, at a cost that does not grow with the window.
// Lanes hold neighbouring words. Taps first merge in groups of four or two, until the groups lie
// two vectors apart. A scan then gives each window as a suffix of one block of taps and a prefix of
// the next (van Herk; Gil and Werman). Nothing is subtracted, so a NaN stays in its windows.
#pragma once

#include "ops/pool/cpu/lines.h"
#include "ops/pool/cpu/tasks.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename Combiner, typename Line>
class Slide {
  using Part = typename Line::Part;
  using Tap = typename Line::Tap;
  static constexpr int kWidth = Line::kWidth;

 public:
  Slide(ScratchArrays& scratch, i64 length)
      : groups_(Line::take(scratch, length)),
        blocks_(Line::take(scratch, length)),
        result_(Line::take(scratch, length)) {}

  // Returns a line of `length` words. Its taps are numbered from 0.
  __attribute__((noinline)) Line operator()(Line from, i64 window, i64 stride, i64 length) const {
    Taps taps{window, stride};
    Line rest{};  // a sum's taps that fill no group
    const i64 longest = Combiner::kSelects ? window : kLongestSum;
    while (taps.count > (taps.stride < kScannedStride ? kFewTaps : longest)) {
      const i64 size = group_size(taps.stride), groups = taps.count / size;
      if (!Combiner::kSelects && taps.count % size > 0) {
        merge_taps<Combiner>(from + groups * size * taps.stride, {taps.count % size, taps.stride},
                             rest, result_, length);
        rest = result_;
      }
      const i64 left = (window - size * taps.unit) * stride;
      merge_taps<Combiner>(from, {size, taps.stride, 0, taps.unit}, {}, groups_, length + left);
      from = groups_;
      taps = {groups, size * taps.stride, 0, size * taps.unit};
    }

    // A selection may take a tap twice, so two shorter windows make up for the taps left out.
    const i64 missing = Combiner::kSelects ? window - taps.count * taps.unit : 0;
    const Line whole = taps.count > kFewTaps ? blocks_ : result_;
    if (taps.count > kFewTaps) {
      scan(from, taps, whole, length + missing * stride);
      if (rest) merge_taps<Combiner>(whole, {1, 0}, rest, whole, length);
    } else {
      merge_taps<Combiner>(from, taps, rest, whole, length + missing * stride);
    }
    if (missing > 0)
      merge_taps<Combiner>(whole, {2, missing * stride, 0, missing}, {}, whole, length);
    return whole;
  }

 private:
  __attribute__((flatten)) static void scan(Line from, Taps taps, Line into, i64 length) {
    for (i64 block = 0; block < length; block += taps.count * taps.stride) {
      for (i64 column = 0; column < least(taps.stride, length - block); column += 2 * kWidth) {
        const i64 at = block + least<i64>(column, taps.stride - 2 * kWidth);
        const i64 left = length - at;
        const i64 windows =
            left >= taps.count * taps.stride ? taps.count : ceil_div(left, taps.stride);
        scan_block(from + at, taps, into + at, windows);
      }
    }
  }

  // Two vectors side by side hide each other's latency.
  BARACUDA_INLINE static void scan_block(Line from, Taps taps, Line into, i64 windows) {
    const Tap unit = taps.unit, last = (taps.count - 1) * taps.unit;
    Part run[2];
    const auto advance = [&](bool starts, i64 at, Tap shift, Tap own) {
      BARACUDA_UNROLL
      for (int v = 0; v < 2; ++v) {
        const Part part = from.get(at + v * kWidth, own);
        run[v] = starts ? part : merge<Combiner>(Part{run[v].value, run[v].tap + shift}, part);
      }
    };
    const auto keep_suffix = [&](i64 k) {
      for (int v = 0; k < windows && v < 2; ++v) into.set(k * taps.stride + v * kWidth, run[v]);
    };
    advance(true, (taps.count - 1) * taps.stride, 0, 0);
    keep_suffix(taps.count - 1);
    for (i64 k = taps.count - 2; k >= 0; --k) {
      advance(false, k * taps.stride, unit, 0);
      keep_suffix(k);
    }
    for (i64 k = 1; k < windows; ++k) {
      advance(k == 1, (taps.count + k - 1) * taps.stride, -unit, last);
      BARACUDA_UNROLL
      for (int v = 0; v < 2; ++v) {
        const i64 at = k * taps.stride + v * kWidth;
        into.set(at, merge<Combiner>(into.get(at), run[v]));
      }
    }
  }

  const Line groups_, blocks_, result_;
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
