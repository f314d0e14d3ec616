// A *line* is a row of partial results in scratch, with the layout of a row of the array. A *tap*
// is one position within a window.
#pragma once

#include "base/window_reducers.h"
#include "cpu/simd/simd.h"
#include "ops/pool/window.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A>
using TapOf = If<sizeof(A) == 8, i64, i32>;

// Above every real tap, so that padding loses a tie with a real element.
inline constexpr i64 kPaddingTap = kMaxTaps;

// Without kOffsets, no taps are kept. Loops take a line by value, because a vector store may alias
// any member of theirs.
template <typename A, bool kOffsets>
struct Line {
  using Word = A;
  using Tap = TapOf<A>;
  using Part = Partial<Vector<A>, Vector<Tap>>;
  static constexpr int kWidth = kLanes<A>;
  static constexpr bool kHasTaps = kOffsets;

  A* values = nullptr;
  Tap* taps = nullptr;

  static Line take(ScratchArrays& scratch, i64 length) {
    return {scratch.take<A>(length), kOffsets ? scratch.take<Tap>(length) : nullptr};
  }
  BARACUDA_INLINE static Part padding(A value) { return {splat(value), splat<Tap>(kPaddingTap)}; }

  BARACUDA_INLINE explicit operator bool() const { return values; }
  BARACUDA_INLINE Line operator+(i64 i) const { return {values + i, kOffsets ? taps + i : taps}; }

  // read(array) gives a vector from either array. `shift` is added to the taps.
  template <typename Read>
  BARACUDA_INLINE Part get_with(Read read, Tap shift) const {
    if constexpr (kOffsets) return {read(values), read(taps) + shift};
    return {read(values), Vector<Tap>{}};
  }
  BARACUDA_INLINE Part get(i64 i, Tap shift = 0) const {
    return get_with([i](auto* from) { return load_at(from + i); }, shift);
  }
  BARACUDA_INLINE void set(i64 i, Part part) const {
    store(values + i, part.value);
    if constexpr (kOffsets) store(taps + i, part.tap);
  }

  // Changes nothing before `begin`, and nothing from `end` on if that is a whole number of vectors.
  BARACUDA_INLINE void fill(i64 begin, i64 end, Part part) const {
    i64 i = begin & -kWidth;
    if (i < begin) {
      set(i, chosen(lane_numbers<Vector<Tap>>() < Tap(begin - i), get(i), part));
      i += kWidth;
    }
    for (; i < end; i += kWidth) set(i, part);
  }

  template <typename Mask>
  BARACUDA_INLINE static Part chosen(Mask mask, Part if_true, Part if_false) {
    return {mask ? if_true.value : if_false.value, mask ? if_true.tap : if_false.tap};
  }
};

// Taps that lie `stride` words apart in a line. They are numbered first, first + unit, ...
struct Taps {
  i64 count, stride, first = 0, unit = 1;
};

// Calls body(count), with a constant for the counts that are worth unrolling.
template <typename Body>
BARACUDA_INLINE void with_count(i64 count, Body body) {
  if (count == 2) return body(std::integral_constant<i64, 2>{});
  if (count == 3) return body(std::integral_constant<i64, 3>{});
  if (count == 4) return body(std::integral_constant<i64, 4>{});
  body(count);
}

// Merges `count` taps. read(array) gives the lanes of the tap at which `array` starts.
template <typename Combiner, typename Line, typename Count, typename Read>
BARACUDA_INLINE auto over_taps(Line line, Taps taps, Count count, Read read) {
  auto part = line.get_with(read, taps.first);
  for (i64 k = 1; k < count; ++k) {
    part =
        merge<Combiner>(part, (line + k * taps.stride).get_with(read, taps.first + k * taps.unit));
  }
  return part;
}

// Merges the taps that start at each word of `from`, and the same word of `with` if there is one.
// `into` may be either.
template <typename Combiner, typename Line>
__attribute__((noinline, flatten)) void merge_taps(Line from, Taps taps, Line with, Line into,
                                                   i64 length) {
  with_count(taps.count, [=](auto count) {
    for (i64 i = 0; i < length; i += Line::kWidth) {
      auto part = over_taps<Combiner>(from + i, taps, count, [](auto* at) { return load_at(at); });
      if (with) part = merge<Combiner>(with.get(i), part);
      into.set(i, part);
    }
  });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
