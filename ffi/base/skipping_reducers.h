// Reducers that leave out some elements: those that are NaN, or those that a mask hides. They have
// no backward pass. axis_reducers.h says what a reducer is.
#pragma once

#include "base/axis_reducers.h"

namespace baracuda {

template <typename V, typename Inner>
struct OfNumbers {
  Inner inner;

  BARACUDA_INLINE static OfNumbers empty() { return {Inner::empty()}; }
  BARACUDA_INLINE void merge(OfNumbers other) { inner.merge(other.inner); }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    inner.absorb(WithoutNan<V, Inputs>{inputs});
  }
};

struct SkippingReducer : AxisReducer<0> {};

template <typename Plain>
struct SkippingNan : SkippingReducer {
  template <typename V>
  using Total = OfNumbers<V, typename Plain::template Total<V>>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    return {Plain::template finish<V>(total.inner, counts).at[0]};
  }
};

// What is left out is NaN, or else -0, which a sum need not skip.
template <typename V, typename Sum, bool kSkipsNan>
struct SumAndCount {
  Sum sum;
  V count;

  BARACUDA_INLINE static SumAndCount empty() { return {Sum::empty(), V{}}; }

  BARACUDA_INLINE void merge(SumAndCount other) {
    sum.merge(other.sum);
    count += other.count;
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    if constexpr (kSkipsNan) {
      sum.absorb(WithoutNan<V, Inputs>{inputs});
      count += WithoutNan<V, Inputs>{inputs}.count();
    } else {
      using Bits = IntegersLike<V>;
      sum.absorb(inputs);
      count += inputs.sum([](V x) { return one_if(bit_cast<Bits>(x) != lowest_rank<Bits>(), x); });
    }
  }
};

template <typename V, bool kSkipsNan>
struct MeanTotal : SumAndCount<V, SumTotal<V>, kSkipsNan> {
  using Fast = SumAndCount<V, FastOf<SumTotal<V>>, kSkipsNan>;

  BARACUDA_INLINE static MeanTotal empty() { return from(Fast::empty()); }
  BARACUDA_INLINE static MeanTotal from(Fast fast) {
    return {{SumTotal<V>::from(fast.sum), fast.count}};
  }
  BARACUDA_INLINE auto needs_slow_path() const { return this->sum.needs_slow_path(); }
};

template <bool kSkipsNan>
struct CountingMean : SkippingReducer {
  template <typename V>
  using Total = MeanTotal<V, kSkipsNan>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    return {Mean::of(total.sum, total.count)};
  }
};

template <bool kTakesRoot>
struct NanSpread : SkippingReducer {
  template <typename V>
  using Total = MomentsTotal<V, true>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    const auto [count, centre, offsets, about_centre] = total.moments;
    const V squares = about_centre - offsets * (offsets * inverse(count));
    const V freedom = count - constant<V>(counts.ddof);
    const V variance = select(squares < V{}, V{}, squares) /
                       select(freedom > V{}, freedom, constant<V>(not_a_number()));
    return {(kTakesRoot ? square_root(variance) : variance * total.unit) * total.unit};
  }
};

template <bool kReversed, typename V, typename Inputs>
BARACUDA_INLINE V top_rank_of_numbers(const Inputs& inputs) {
  return inputs.template reduce<Peak>(
      lowest_rank<V>(), [](V x) { return maximum(lowest_rank<V>(), ranked<kReversed>(x)); });
}

// The rank is NaN until there is a number.
template <typename V, bool kReversed>
struct NanExtremeTotal {
  V rank;

  BARACUDA_INLINE static NanExtremeTotal empty() { return {constant<V>(not_a_number())}; }
  BARACUDA_INLINE void merge(NanExtremeTotal other) {
    rank = LargestNumber::combine(rank, other.rank);
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    V top = top_rank_of_numbers<kReversed, V>(inputs);
    if (holds_in_any_lane(top == lowest_rank<V>())) {
      top = select(WithoutNan<V, Inputs>{inputs}.count() == V{}, empty().rank, top);
    }
    merge({top});
  }
};

template <bool kReversed>
struct NanExtreme : SkippingReducer {
  template <typename V>
  using Total = NanExtremeTotal<V, kReversed>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    return {ranked<kReversed>(total.rank)};
  }
};

template <typename V, bool kReversed>
struct NanWinnerTotal {
  using Position = IntegersLike<V>;
  Partial<V, Position> winner;

  BARACUDA_INLINE static NanWinnerTotal empty() {
    return {{constant<V>(not_a_number()), Position{}}};
  }
  BARACUDA_INLINE void merge(NanWinnerTotal other) {
    winner = baracuda::merge<LargestNumber>(winner, other.winner);
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    const V top = top_rank_of_numbers<kReversed, V>(inputs), wanted = ranked<kReversed>(top);
    Position distance = Position{} - 1;
    BARACUDA_UNROLL
    for (int i = Inputs::kCount - 1; i >= 0; --i) {
      if (!inputs.has(i)) continue;
      distance = select(inputs.values[i] == wanted, Position{} + Lane<Position>(inputs.distance(i)),
                        distance);
    }
    merge({{select(distance < 0, empty().winner.value, top), inputs.first_position + distance}});
  }
};

// The result holds the bits of an integer, which is -1 if all elements are NaN.
template <bool kReversed>
struct NanArgExtreme : SkippingReducer {
  static constexpr bool kFindsPosition = true;

  template <typename V>
  using Total = NanWinnerTotal<V, kReversed>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    const auto [rank, position] = total.winner;
    return {bit_cast<V>(select(rank == rank, position, IntegersLike<V>{} - 1))};
  }
};

template <typename Reducer>
inline constexpr bool kIsSpread =
    kSame<Reducer, NanSpread<false>> || kSame<Reducer, NanSpread<true>>;
template <typename Reducer>
inline constexpr bool kTakesMask =
    kIsSpread<Reducer> || kSame<Reducer, PlainMean> || kSame<Reducer, CountingMean<false>> ||
    kSame<Reducer, Product> || kSame<Reducer, LogSumExp> || kSame<Reducer, Extreme<false>> ||
    kSame<Reducer, Extreme<true>>;

// A kernel applies a mask as it loads. It replaces each hidden element by one that has no effect.
// For those that count, a -0 first becomes 0, or a NaN becomes an infinity, which makes a variance
// NaN all the same.
template <typename Reducer, typename Mask, typename V>
BARACUDA_INLINE V masked(Mask is_shown, V x) {
  static_assert(kTakesMask<Reducer>);
  const V top = constant<V>(infinity());
  if (kSame<Reducer, CountingMean<false>>) return select(is_shown, x + V{}, -V{});
  if (kIsSpread<Reducer>) return select(is_shown, minimum(top, x), constant<V>(not_a_number()));
  if (kSame<Reducer, PlainMean>) return select(is_shown, x, V{});
  if (kSame<Reducer, Product>) return select(is_shown, x, constant<V>(1));
  return select(is_shown, x, kSame<Reducer, Extreme<true>> ? top : -top);
}

}  // namespace baracuda
