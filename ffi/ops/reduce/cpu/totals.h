// The loops over totals. A lane of a vector holds one, and takes its elements from successive
// lines.
#pragma once

#include "cpu/simd/conversions.h"
#include "ops/reduce/cpu/loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// A struct of vectors, from one place in each row of a table.
template <typename Record, typename V>
BARACUDA_INLINE Record load_fields(Table table, i64 byte) {
  Fields<V, sizeof(Record) / sizeof(V)> words;
  BARACUDA_UNROLL
  for (u32 i = 0; i < sizeof words / sizeof(V); ++i) words.at[i] = load<V>(table[i] + byte);
  return bit_cast<Record>(words);
}

template <typename V, typename Record>
BARACUDA_INLINE void store_fields(Table table, i64 byte, const Record& fields) {
  const auto words = bit_cast<Fields<V, sizeof(Record) / sizeof(V)>>(fields);
  BARACUDA_UNROLL
  for (u32 i = 0; i < sizeof words / sizeof(V); ++i) store(table[i] + byte, words.at[i]);
}

template <typename Total, typename Inputs>
BARACUDA_INLINE void absorb_bunch(Total& total, const Inputs& bunch) {
  total.absorb(bunch);
}

// Testing for NaN once is quicker than with each maximum. Here a missing element repeats the last.
template <bool kReversed, typename Inputs>
BARACUDA_INLINE Floats quick_top_rank(const Inputs& bunch) {
  const auto rank = [](Floats x) { return ranked<kReversed>(x); };
  return with_nans_of(bunch.template reduce<Peak>(lowest_rank<Floats>(), rank), bunch.values);
}

template <bool kReversed, typename Inputs>
BARACUDA_INLINE void absorb_bunch(ExtremeTotal<Floats, kReversed>& total, const Inputs& bunch) {
  total.merge({quick_top_rank<kReversed>(bunch)});
}

template <bool kReversed, typename Inputs>
BARACUDA_INLINE void absorb_bunch(WinnerTotal<Floats, kReversed>& total, const Inputs& bunch) {
  const Floats top = quick_top_rank<kReversed>(bunch), wanted = ranked<kReversed>(top);
  if (__builtin_expect(any(top != top), 0)) return total.absorb(bunch);
  Vector<i32> distance = splat<i32>(bunch.distance(Inputs::kCount - 1));
  BARACUDA_UNROLL
  for (int i = Inputs::kCount - 2; i >= 0; --i) {
    distance = bunch.values[i] == wanted ? splat<i32>(bunch.distance(i)) : distance;
  }
  total.merge({{top, bunch.first_position + distance}});
}

// Plain squares are nearly always safe. Each lane chooses for itself, so that its bits do not
// depend on its neighbours.
template <typename Inputs>
BARACUDA_INLINE void absorb_bunch(SquaresTotal<Floats>& total, const Inputs& bunch) {
  const SquaresTotal<Floats> quick{
      splat(1.0f), total.squares + bunch.sum_of_squares([](Floats x) { return x; })};
  const auto is_safe = (0x1p-70f < quick.squares) & (quick.squares < 0x1p70f) &
                       ((total.unit == 1) | (total.squares == 0));
  if (__builtin_expect(!any(~is_safe), 1)) {
    total = quick;
    return;
  }
  total.absorb(bunch);
  total = {is_safe ? quick.unit : total.unit, is_safe ? quick.squares : total.squares};
}

template <typename A, typename Total>
struct TotalSteps {
  using V = Vector<A>;
  using Position = IntegersLike<V>;
  static constexpr i64 kWord = sizeof(A);
  static constexpr auto kEachLane = std::make_index_sequence<kLanes<A>>();

  static void clear(Table totals, i64 lanes) {
    for (i64 at = 0; at < lanes * kWord; at += sizeof(V))
      store_fields<V>(totals, at, Total::empty());
  }

  template <typename T>
  BARACUDA_INLINE static void load_bunch(Table lines, i64 lane, int count,
                                         V (&values)[kBunchLines]) {
    const char* line = lines.words + lane * sizeof(T);
    BARACUDA_UNROLL
    for (int i = 0; i < kBunchLines; ++i) {
      // Else the compiler keeps a pointer to each line, and runs out of registers.
      if (i > 0 && i < count) line = opaque(line) + lines.pitch;
      values[i] = load_widened<A>(reinterpret_cast<const T*>(line));
    }
  }

  BARACUDA_INLINE static Total absorbed(Total total, const V (&values)[kBunchLines], int count,
                                        Position of_lanes, Positions where) {
    absorb_bunch(total, inputs_of(
                            values, count, [count](int i) { return i < count; },
                            of_lanes + Lane<Position>(where.first),
                            [step = where.step](int i) { return i * step; }));
    return total;
  }

  // A bfloat16 is half a float, so a vector of words gives its even elements by a shift and its odd
  // ones by a mask. Meanwhile the totals of those lanes must lie in that order too.
  BARACUDA_INLINE static void absorb_pairs(Table totals, Table lines, i64 lane, Positions where) {
    V words[kBunchLines], values[kBunchLines];
    load_bunch<A>({lines.words + lane * sizeof(BFloat16), lines.pitch}, 0, kBunchLines, words);
    BARACUDA_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      BARACUDA_UNROLL
      for (int i = 0; i < kBunchLines; ++i)
        values[i] = V(odd ? Words(words[i]) & 0xffff0000 : Words(words[i]) << 16);
      const Position of_lanes =
          load_even(reinterpret_cast<const i32*>(where.of_lanes) + lane + odd, kEachLane);
      const i64 at = (lane + odd * kLanes<A>)*kWord;
      store_fields<V>(
          totals, at,
          absorbed(load_fields<Total, V>(totals, at), values, kBunchLines, of_lanes, where));
    }
  }

  template <bool kApart>
  static void reorder_pairs(Table totals, i64 lanes) {
    for (u32 field = 0; field < sizeof(Total) / sizeof(V); ++field) {
      for (i64 lane = 0; lane < lanes; lane += 2 * kLanes<A>)
        deal<kApart>(reinterpret_cast<u32*>(totals[field]) + lane, kEachLane);
    }
  }

  template <typename T>
  __attribute__((flatten)) static void absorb(Table totals, i64 lanes, Table lines, i64 count,
                                              Positions where, ReadAhead& given_ahead) {
    ReadAhead ahead = given_ahead;  // a vector store may alias the original
    constexpr bool kPairs = kSame<T, BFloat16>;
    const i64 paired = kPairs && count >= 4 * kBunchLines ? lanes & -2 * kLanes<A> : 0;
    V values[kBunchLines];
    const auto positions_at = [&where](i64 lane) {
      return load<Position>(where.of_lanes + lane * kWord);
    };
    if constexpr (kPairs) reorder_pairs<true>(totals, paired);
    for (; count >= kBunchLines; count -= kBunchLines) {
      if constexpr (kPairs) {
        for (i64 lane = 0; lane < paired; lane += 2 * kLanes<A>) {
          ahead.pass(kBunchLines * kVectorBytes);
          absorb_pairs(totals, lines, lane, where);
        }
      }
      for (i64 lane = paired; lane < lanes; lane += kLanes<A>) {
        ahead.pass(kBunchLines * least<i64>(lanes - lane, kLanes<A>) * sizeof(T));
        load_bunch<T>(lines, lane, kBunchLines, values);
        const Total before = load_fields<Total, V>(totals, lane * kWord);
        store_fields<V>(totals, lane * kWord,
                        absorbed(before, values, kBunchLines, positions_at(lane), where));
      }
      lines = lines.from_row(kBunchLines);
      where.first += kBunchLines * where.step;
    }
    if constexpr (kPairs) reorder_pairs<false>(totals, paired);
    for (i64 lane = 0; count > 0 && lane < lanes; lane += kLanes<A>) {
      ahead.pass(count * least<i64>(lanes - lane, kLanes<A>) * sizeof(T));
      using Record = Fields<V, sizeof(Total) / sizeof(V)>;
      Record fields = load_fields<Record, V>(totals, lane * kWord);
      load_bunch<T>(lines, lane, count, values);
      const auto after = bit_cast<Record>(
          absorbed(bit_cast<Total>(fields), values, count, positions_at(lane), where));
      const auto is_own = lane_numbers<Position>() < Lane<Position>(lanes - lane);
      BARACUDA_UNROLL
      for (u32 i = 0; i < sizeof fields / sizeof(V); ++i) {
        fields.at[i] = select(is_own, after.at[i], fields.at[i]);
      }
      store_fields<V>(totals, lane * kWord, fields);
    }
    given_ahead = ahead;
  }

  static bool convert_quick(Table totals, i64 lanes) {
    Position again{};
    for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
      const Total total = Total::from(load_fields<FastOf<Total>, V>(totals, lane * kWord));
      store_fields<V>(totals, lane * kWord, total);
      again |= total.needs_slow_path() & (lane_numbers<Position>() < Lane<Position>(lanes - lane));
    }
    return any(again);
  }

  // Each lane chooses for itself, so that its bits do not depend on its neighbours.
  static void take_careful(Table totals, i64 lanes, Table careful) {
    for (i64 at = 0; at < lanes * kWord; at += sizeof(V)) {
      const Position is_needed = load_fields<Total, V>(totals, at).needs_slow_path();
      for (u32 i = 0; i < sizeof(Total) / sizeof(V); ++i) {
        store(totals[i] + at, select(is_needed, load<V>(careful[i] + at), load<V>(totals[i] + at)));
      }
    }
  }

  static void merge(Table totals, i64 lanes, Table others) {
    for (i64 at = 0; at < lanes * kWord; at += sizeof(V)) {
      Total total = load_fields<Total, V>(totals, at);
      total.merge(load_fields<Total, V>(others, at));
      store_fields<V>(totals, at, total);
    }
  }
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
