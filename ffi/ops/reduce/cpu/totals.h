// The loops over totals. Each lane holds one total, and absorbs its elements from successive lines,
// kUnrolledLines at a time.
#pragma once

#include "cpu/simd/conversions.h"
#include "cpu/simd/totals.h"
#include "ops/reduce/cpu/loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A, typename Total>
struct TotalLoops {
  using V = Vector<A>;
  using Position = IntegersLike<V>;
  static constexpr i64 kWord = sizeof(A);
  static constexpr auto kEachLane = std::make_index_sequence<kLanes<A>>();

  template <typename T, int kCount>
  BARACUDA_INLINE static void load_lines(Table lines, i64 lane, V (&values)[kCount]) {
    const char* line = lines.words + lane * sizeof(T);
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      // Else the compiler keeps a pointer to each line, and runs out of registers.
      if (i > 0) line = (__builtin_constant_p(lines.pitch) ? line : opaque(line)) + lines.pitch;
      values[i] = load_widened<A>(reinterpret_cast<const T*>(line));
    }
  }

  template <int kCount>
  BARACUDA_INLINE static Total absorbed(Total total, const V (&values)[kCount], Position of_lanes,
                                        Positions where) {
    absorb_inputs(
        total, inputs_of(
                   values, kCount, [](int) { return true; }, of_lanes + Lane<Position>(where.first),
                   [stride = where.stride](int i) { return i * stride; }));
    return total;
  }

  // Takes kCount lines, from number `first` on.
  template <typename T, int kCount>
  BARACUDA_INLINE static Total with_lines(Total total, Table lines, i64 first, i64 lane,
                                          Positions where) {
    V values[kCount];
    load_lines<T>(lines.from_row(first), lane, values);
    where.first += first * where.stride;
    return absorbed(total, values, load<Position>(where.of_lanes + lane * kWord), where);
  }

  // Takes the lines past the last multiple of kUnrolledLines: four, then two, then one.
  template <typename T>
  BARACUDA_INLINE static Total with_last_lines(Total total, Table lines, i64 count, i64 lane,
                                               Positions where) {
    static_assert(kUnrolledLines == 8);
    if (count & 4) total = with_lines<T, 4>(total, lines, count & -8, lane, where);
    if (count & 2) total = with_lines<T, 2>(total, lines, count & -4, lane, where);
    if (count & 1) total = with_lines<T, 1>(total, lines, count & -2, lane, where);
    return total;
  }

  // `changed` in the first `lanes`, and `total` in the others.
  BARACUDA_INLINE static Total in_first_lanes(i64 lanes, Total changed, Total total) {
    if (lanes >= kLanes<A>) return changed;
    const auto is_own = lane_numbers<Position>() < Lane<Position>(lanes);
    return field_by_field(changed, total, [=](V a, V b) { return select(is_own, a, b); });
  }

  template <typename Combine>
  BARACUDA_INLINE static Total field_by_field(Total first, Total second, Combine combine) {
    using Record = Fields<V, sizeof(Total) / sizeof(V)>;
    Record a = bit_cast<Record>(first);
    const Record b = bit_cast<Record>(second);
    BARACUDA_UNROLL
    for (u32 i = 0; i < sizeof a / sizeof(V); ++i) a.at[i] = combine(a.at[i], b.at[i]);
    return bit_cast<Total>(a);
  }

  // A bfloat16 is half a float, so a vector of words gives its even elements by a shift and its odd
  // ones by a mask. Meanwhile the totals of those lanes must lie in that order too.
  BARACUDA_INLINE static void absorb_pairs(Table totals, Table lines, i64 lane, Positions where) {
    V words[kUnrolledLines], values[kUnrolledLines];
    load_lines<A>({lines.words + lane * sizeof(BFloat16), lines.pitch}, 0, words);
    BARACUDA_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      BARACUDA_UNROLL
      for (int i = 0; i < kUnrolledLines; ++i)
        values[i] = V(odd ? Words(words[i]) & 0xffff0000 : Words(words[i]) << 16);
      const Position of_lanes =
          load_even(reinterpret_cast<const i32*>(where.of_lanes) + lane + odd, kEachLane);
      const i64 at = (lane + odd * kLanes<A>)*kWord;
      store_fields<V>(totals, at,
                      absorbed(load_fields<Total, V>(totals, at), values, of_lanes, where));
    }
  }

  template <bool kSplits>
  static void reorder_pairs(Table totals, i64 lanes) {
    for (u32 field = 0; field < sizeof(Total) / sizeof(V); ++field) {
      for (i64 lane = 0; lane < lanes; lane += 2 * kLanes<A>)
        deinterleave<kSplits>(reinterpret_cast<u32*>(totals[field]) + lane, kEachLane);
    }
  }

  // Compares halves as integers, which takes half the instructions. Both extremes of a column, and
  // a NaN if it has one, are among its highest signed, highest unsigned and lowest unsigned bits.
  template <typename T>
  BARACUDA_INLINE static void absorb_extremes(Table totals, Table lines, i64 count, i64 lane,
                                              Positions where, ReadAhead& ahead) {
    using Bits = Vector<u16>;
    const auto line = [=](i64 i) { return load<Bits>(lines[i] + lane * sizeof(T)); };
    Vector<i16> highest = Vector<i16>(line(0));
    Bits top = line(0), bottom = top;
    for (i64 first = 0; first < count; first += kUnrolledLines) {
      ahead.advance(kUnrolledLines * kVectorBytes);
      BARACUDA_UNROLL
      for (i64 i = 0; i < kUnrolledLines; ++i) {
        const Bits next = line(first + i);
        const Vector<i16> with_sign = Vector<i16>(next);
        highest = highest < with_sign ? with_sign : highest;
        top = top < next ? next : top;
        bottom = next < bottom ? next : bottom;
      }
    }
    Bits candidates[] = {Bits(highest), top, bottom};
    for (i64 half = 0; half < kLanes<u16>; half += kLanes<A>) {
      const i64 at = (lane + half) * kWord;
      const Table own{reinterpret_cast<char*>(candidates), sizeof(Bits)};
      store_fields<V>(totals, at,
                      with_lines<T, 3>(load_fields<Total, V>(totals, at), own, 0, half, where));
    }
  }

  template <typename T>
  __attribute__((flatten)) static void absorb(Table totals, i64 lanes, Table lines, i64 count,
                                              Positions where, ReadAhead& given_ahead) {
    ReadAhead ahead = given_ahead;  // a vector store may alias the original
    if constexpr (kIsHalf<T> &&
                  (kSame<Total, ExtremeTotal<V, false>> || kSame<Total, ExtremeTotal<V, true>>)) {
      constexpr i64 kWide = 2 * kSplitLanes;
      if (lanes == kWide && lines.pitch == kWide * sizeof(T) && count >= 2 * kUnrolledLines) {
        const i64 whole = count & -kUnrolledLines;
        for (i64 lane = 0; lane < kWide; lane += kLanes<u16>)
          absorb_extremes<T>(totals, {lines.words, kWide * sizeof(T)}, whole, lane, where, ahead);
        lines = lines.from_row(whole);
        count -= whole;
      }
    }
    constexpr bool kPairs = kSame<T, BFloat16>;
    const i64 paired = kPairs && count >= 4 * kUnrolledLines ? lanes & -2 * kLanes<A> : 0;
    if constexpr (kPairs) reorder_pairs<true>(totals, paired);
    for (; count >= kUnrolledLines; count -= kUnrolledLines) {
      if constexpr (kPairs) {
        for (i64 lane = 0; lane < paired; lane += 2 * kLanes<A>) {
          ahead.advance(kUnrolledLines * kVectorBytes);
          absorb_pairs(totals, lines, lane, where);
        }
      }
      for (i64 lane = paired; lane < lanes; lane += kLanes<A>) {
        ahead.advance(kUnrolledLines * least<i64>(lanes - lane, kLanes<A>) * sizeof(T));
        const Total before = load_fields<Total, V>(totals, lane * kWord);
        store_fields<V>(totals, lane * kWord,
                        with_lines<T, kUnrolledLines>(before, lines, 0, lane, where));
      }
      lines = lines.from_row(kUnrolledLines);
      where.first += kUnrolledLines * where.stride;
    }
    if constexpr (kPairs) reorder_pairs<false>(totals, paired);
    for (i64 lane = 0; count > 0 && lane < lanes; lane += kLanes<A>) {
      ahead.advance(count * least<i64>(lanes - lane, kLanes<A>) * sizeof(T));
      const Total before = load_fields<Total, V>(totals, lane * kWord);
      const Total after = with_last_lines<T>(before, lines, count, lane, where);
      store_fields<V>(totals, lane * kWord, in_first_lanes(lanes - lane, after, before));
    }
    given_ahead = ahead;
  }

  static bool convert_fast(Table totals, i64 lanes) {
    Position is_needed{};
    for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
      const Total total = Total::from(load_fields<FastOf<Total>, V>(totals, lane * kWord));
      store_fields<V>(totals, lane * kWord, total);
      is_needed |=
          total.needs_slow_path() & (lane_numbers<Position>() < Lane<Position>(lanes - lane));
    }
    return any(is_needed);
  }

  // Each lane chooses for itself, so that its bits do not depend on its neighbours.
  static void take_slow(Table totals, i64 lanes, Table slow) {
    for (i64 at = 0; at < lanes * kWord; at += sizeof(V)) {
      const Position is_needed = load_fields<Total, V>(totals, at).needs_slow_path();
      for (u32 i = 0; i < sizeof(Total) / sizeof(V); ++i) {
        store(totals[i] + at, select(is_needed, load<V>(slow[i] + at), load<V>(totals[i] + at)));
      }
    }
  }
};

// Merges lane l with l + kHalf, of as many runs as then fill the vectors.
template <typename A, int kHalf = kLanes<A> / 2, typename Total>
BARACUDA_INLINE Total merged_across(Total* of_runs) {
  using Loops = TotalLoops<A, Total>;
  using V = Vector<A>;
  BARACUDA_UNROLL
  for (int i = 0; i < kHalf; ++i) {
    const Total a = of_runs[i], b = of_runs[i + kHalf];
    of_runs[i] = Loops::field_by_field(
        a, b, [](V x, V y) { return halves<kHalf, 0>(x, y, Loops::kEachLane); });
    of_runs[i].merge(Loops::field_by_field(
        a, b, [](V x, V y) { return halves<kHalf, 1>(x, y, Loops::kEachLane); }));
  }
  if constexpr (kHalf > 1) return merged_across<A, kHalf / 2>(of_runs);
  return of_runs[0];
}

template <typename A, typename Total>
__attribute__((flatten)) void merge_split(Table totals, i64 runs, i64 lanes) {
  using V = Vector<A>;
  for (i64 first = 0; first < runs; first += kLanes<A>) {
    Total of_runs[kLanes<A>];
    for (int i = 0; i < kLanes<A>; ++i) {
      const Table own{totals.words + (first + i) * lanes * sizeof(A), totals.pitch};
      for (i64 half = lanes / 2; half >= kLanes<A>; half /= 2) {
        merge_totals<A, Total>(own, half, {own.words + half * sizeof(A), own.pitch});
      }
      of_runs[i] = load_fields<Total, V>(own, 0);
    }
    store_fields<V>(totals, first * sizeof(A), merged_across<A>(of_runs));
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
