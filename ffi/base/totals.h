// A total is what a reduction knows of some of its elements. It starts empty(), absorbs a few
// Inputs at a time, and merges with the total of other elements. V is a scalar, or a CPU vector
// whose lanes are separate totals. Every field is as wide as V, so kernels may move a total as
// words. A total that a scan uses can also be made `of` one element.
#pragma once

#include "base/combiners.h"
#include "base/floats.h"

namespace baracuda {

// Elements in order of position. Where has(i) fails, values[i] is arbitrary; if any is there, the
// first is. Element i is at first_position + distance(i).
template <typename V, int kSize, typename Has, typename Distance>
struct Inputs {
  static constexpr int kCount = kSize;
  const V (&values)[kSize];
  int present;
  Has has;
  IntegersLike<V> first_position;
  Distance distance;

  // Combines term(element) pairwise. `absent` stands for a missing term.
  template <typename Combiner, int kBegin = 0, int kEnd = kSize, typename Term>
  BARACUDA_INLINE V reduce(V absent, Term term) const {
    if constexpr (kEnd - kBegin == 1) {
      const V value = term(values[kBegin]);
      return has(kBegin) ? value : absent;
    } else {
      constexpr int kMiddle = (kBegin + kEnd) / 2;
      return Combiner::combine(reduce<Combiner, kBegin, kMiddle>(absent, term),
                               reduce<Combiner, kMiddle, kEnd>(absent, term));
    }
  }

  template <typename Term>
  BARACUDA_INLINE V sum(Term term) const {
    return reduce<Addition>(V{}, term);
  }

  struct FirstFew {
    static constexpr int kCount = least(kSize, 8);
    const Inputs& all;

    template <typename Combiner, typename Term>
    BARACUDA_INLINE V reduce(V absent, Term term) const {
      return all.template reduce<Combiner, 0, kCount>(absent, term);
    }
  };
  BARACUDA_INLINE FirstFew first_few() const { return {*this}; }

  // Pairwise, down to short chains of multiply-adds.
  template <int kBegin = 0, int kEnd = kSize, typename Term>
  BARACUDA_INLINE V sum_of_squares(Term term) const {
    if constexpr (kEnd - kBegin > 4) {
      constexpr int kMiddle = (kBegin + kEnd) / 2;
      return sum_of_squares<kBegin, kMiddle>(term) + sum_of_squares<kMiddle, kEnd>(term);
    } else {
      const V first = reduce<Addition, kBegin, kBegin + 1>(V{}, term);
      if constexpr (kEnd - kBegin == 1) {
        return first * first;
      } else {
        return multiply_add(first, first, sum_of_squares<kBegin + 1, kEnd>(term));
      }
    }
  }
};

template <typename V, int kSize, typename Has, typename Distance>
BARACUDA_INLINE Inputs<V, kSize, Has, Distance> inputs_of(const V (&values)[kSize], int present,
                                                          Has has, IntegersLike<V> first_position,
                                                          Distance distance) {
  return {values, present, has, first_position, distance};
}

// The same elements, less those that are NaN.
template <typename V, typename All>
struct WithoutNan {
  static constexpr int kCount = All::kCount;
  const All& all;

  template <typename Combiner, typename Term>
  BARACUDA_INLINE V reduce(V absent, Term term) const {
    return all.template reduce<Combiner>(absent,
                                         [=](V x) { return select(x == x, term(x), absent); });
  }

  template <typename Term>
  BARACUDA_INLINE V sum(Term term) const {
    return reduce<Addition>(V{}, term);
  }

  template <typename Term>
  BARACUDA_INLINE V sum_of_squares(Term term) const {
    return all.sum_of_squares([=](V x) { return select(x == x, term(x), V{}); });
  }

  BARACUDA_INLINE V count() const {
    return sum([](V) { return constant<V>(1); });
  }
};

template <typename V, typename Combiner, int kIdentity>
struct PlainTotal {
  V value;

  BARACUDA_INLINE static PlainTotal empty() { return {V{} + Lane<V>(kIdentity)}; }
  BARACUDA_INLINE static PlainTotal of(V x) { return {x}; }
  BARACUDA_INLINE void merge(PlainTotal other) { value = Combiner::combine(value, other.value); }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    merge({inputs.template reduce<Combiner>(empty().value, [](V x) { return x; })});
  }
};

// A minimum is a maximum in the reverse order. Negation would overflow on the lowest integer.
template <bool kReversed, typename V>
BARACUDA_INLINE V ranked(V x) {
  if constexpr (!kReversed) {
    return x;
  } else if constexpr (kIsInteger<Lane<V>>) {
    return ~x;
  } else {
    return -x;
  }
}

template <typename V>
BARACUDA_INLINE V lowest_rank() {
  using L = Lane<V>;
  if constexpr (kIsInteger<L>) {
    // The lanes of IntegersLike may be `long`, which is not i64.
    return V{} + L(L(-1) < 0 ? 1ULL << (8 * sizeof(L) - 1) : 0);
  } else {
    return constant<V>(-infinity());
  }
}

template <bool kReversed, typename V, typename Inputs>
BARACUDA_INLINE V top_rank(const Inputs& inputs) {
  return inputs.template reduce<Largest>(lowest_rank<V>(),
                                         [](V x) { return ranked<kReversed>(x); });
}

template <typename V, bool kReversed>
struct ExtremeTotal {
  V rank;

  BARACUDA_INLINE static ExtremeTotal empty() { return {lowest_rank<V>()}; }
  BARACUDA_INLINE static ExtremeTotal of(V x) { return {ranked<kReversed>(x)}; }
  BARACUDA_INLINE void merge(ExtremeTotal other) { rank = larger(rank, other.rank); }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    merge({top_rank<kReversed, V>(inputs)});
  }
};

// No element ties with NaN.
template <typename V, bool kReversed>
struct TiedTotal {
  V rank, ties;

  BARACUDA_INLINE static TiedTotal empty() { return {lowest_rank<V>(), V{}}; }

  BARACUDA_INLINE void merge(TiedTotal other) {
    const V top = larger(rank, other.rank);
    *this = {top, select(rank == top, ties, V{}) + select(other.rank == top, other.ties, V{})};
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    const V top = top_rank<kReversed, V>(inputs);
    merge({top, inputs.sum([top](V x) { return one_if(ranked<kReversed>(x) == top, x); })});
  }
};

template <typename V, bool kReversed>
struct WinnerTotal {
  using Position = IntegersLike<V>;
  Partial<V, Position> winner;

  BARACUDA_INLINE static WinnerTotal empty() {
    return {{lowest_rank<V>(), ~lowest_rank<Position>()}};
  }

  BARACUDA_INLINE void merge(WinnerTotal other) {
    winner = baracuda::merge<Largest>(winner, other.winner);
  }

  // A missing element may be chosen only if all are missing, and then lies past the last one.
  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    const auto candidate = [&inputs](int i) {
      const V rank = ranked<kReversed>(inputs.values[i]);
      return Partial<V, Position>{inputs.has(i) ? rank : lowest_rank<V>(),
                                  Position{} + Lane<Position>(inputs.distance(i))};
    };
    Partial<V, Position> best{top_rank<kReversed, V>(inputs), Position{}};
    // Without a NaN, one test of each element will do. Only a scalar can branch on that.
    if (!kIsVector<V> && first_lane(best.value) == first_lane(best.value)) {
      BARACUDA_UNROLL
      for (int i = Inputs::kCount - 1; i >= 0; --i) {
        best.tap =
            select(ranked<kReversed>(inputs.values[i]) == best.value, candidate(i).tap, best.tap);
      }
    } else {
      best = candidate(0);
      BARACUDA_UNROLL
      for (int i = 1; i < Inputs::kCount; ++i) best = merge_in_order<Largest>(best, candidate(i));
    }
    merge({{best.value, inputs.first_position + best.tap}});
  }
};

// Counts the factors that have no mantissa apart, so that any one factor can be divided out.
// Nothing overflows on the way.
template <typename V>
struct ProductTotal {
  V mantissa, exponent, zeros, infinities, nans;

  BARACUDA_INLINE static ProductTotal empty() { return {constant<V>(1), V{}, V{}, V{}, V{}}; }

  BARACUDA_INLINE static ProductTotal of(V x) {
    return {mantissa_of(x), exponent_of(x),
            one_if(magnitude(x) < constant<V>(FloatFormat<V>::kSmallestNormal), x),
            one_if(magnitude(x) == constant<V>(infinity()), x), one_if(x != x, x)};
  }

  BARACUDA_INLINE void merge(ProductTotal other) {
    const V product = mantissa * other.mantissa;
    *this = {mantissa_of(product), exponent + other.exponent + exponent_of(product),
             zeros + other.zeros, infinities + other.infinities, nans + other.nans};
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    static_assert(Inputs::kCount < FloatFormat<V>::kBias);
    merge(
        {inputs.template reduce<Multiplication>(constant<V>(1), [](V x) { return of(x).mantissa; }),
         inputs.sum([](V x) { return of(x).exponent; }),
         inputs.sum([](V x) { return of(x).zeros; }),
         inputs.sum([](V x) { return of(x).infinities; }),
         inputs.sum([](V x) { return of(x).nans; })});
  }

  BARACUDA_INLINE ProductTotal without(ProductTotal factor) const {
    return {mantissa / factor.mantissa, exponent - factor.exponent, zeros - factor.zeros,
            infinities - factor.infinities, nans - factor.nans};
  }

  BARACUDA_INLINE V value() const {
    V product = select(zeros + infinities > V{}, mantissa, from_parts(mantissa, exponent));
    product = select(zeros > V{}, product * V{}, product);
    product = select(infinities > V{}, product * constant<V>(infinity()), product);
    return select(nans > V{}, constant<V>(not_a_number()), product);
  }
};

}  // namespace baracuda
