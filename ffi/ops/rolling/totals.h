// The totals of rolling windows. Unlike those of reductions, they absorb one element at a time, and
// merge for every output, so both must be cheap. Those that skip NaN count their elements.
#pragma once

#include "base/totals.h"

namespace baracuda {

// A scalar skips the addition, and a vector adds 0.
template <typename Mask, typename V>
BARACUDA_INLINE V plus_if(Mask mask, V sum, V term) {
  if constexpr (kIsVector<V>) {
    return sum + select(mask, term, V{});
  } else {
    return mask ? sum + term : sum;
  }
}

template <typename V>
struct CountedSum {
  V count, sum;

  BARACUDA_INLINE static CountedSum empty() { return {V{}, V{}}; }
  BARACUDA_INLINE void merge(CountedSum other) { *this = {count + other.count, sum + other.sum}; }
  BARACUDA_INLINE void rescale(V ratio) { sum *= ratio; }
  BARACUDA_INLINE auto is_zero() const { return sum == V{}; }
};

template <typename V>
struct CountedRank {
  V count, rank;

  BARACUDA_INLINE static CountedRank empty() { return {V{}, lowest_rank<V>()}; }
  BARACUDA_INLINE void merge(CountedRank other) {
    *this = {count + other.count, maximum(rank, other.rank)};
  }
};

// The sums of x - centre and of its square. The centre starts as the first element, so equal
// elements have squares of exactly 0.
template <typename V>
struct CountedMoments {
  V count, centre, offsets, squares;

  BARACUDA_INLINE static CountedMoments empty() { return {V{}, V{}, V{}, V{}}; }

  BARACUDA_INLINE void absorb(V x) {
    if constexpr (kIsVector<V>) {
      const V offset = select(x == x, x - centre, V{});
      *this = {count + one_if(x == x, x), centre, offsets + offset, squares + offset * offset};
    } else if (x == x) {
      const V offset = x - centre;
      *this = {count + 1, centre, offsets + offset, multiply_add(offset, offset, squares)};
    }
  }

  // It keeps this centre, so it is most accurate if this total is the larger.
  BARACUDA_INLINE void merge(CountedMoments other) {
    centre = select(count == V{}, other.centre, centre);
    other.move_to(centre);
    *this = {count + other.count, centre, offsets + other.offsets, squares + other.squares};
  }

  BARACUDA_INLINE void move_to(V wanted) {
    const V shift = centre - wanted, moved = multiply_add(count, shift, offsets);
    *this = {count, wanted, moved, multiply_add(shift, offsets + moved, squares)};
  }

  BARACUDA_INLINE void rescale(V ratio) {
    *this = {count, centre * ratio, offsets * ratio, squares * ratio * ratio};
  }

  BARACUDA_INLINE auto is_zero() const { return centre == V{} && squares == V{}; }
};

// The sum of weight * (value - centre). The centre is the value of the largest weight, so a far
// value of small weight costs no digits.
template <typename V>
struct WeightedOffsets {
  V peak, centre, weights, offsets;

  BARACUDA_INLINE static WeightedOffsets empty() { return {V{}, V{}, V{}, V{}}; }

  BARACUDA_INLINE void merge(WeightedOffsets other) {
    const auto moves = other.peak > peak;
    const V shift = select(moves, -weights, other.weights) * (other.centre - centre);
    *this = {select(moves, other.peak, peak), select(moves, other.centre, centre),
             weights + other.weights, (offsets + other.offsets) + shift};
  }
};

// A total of elements in units of a power of two near the largest of them.
template <typename V, typename Inner>
struct InUnits {
  V unit;
  Inner inner;

  static constexpr double kSmallestUnit = FloatFormat<V>::kSmallestNormal;

  BARACUDA_INLINE static InUnits empty() { return {constant<V>(kSmallestUnit), Inner::empty()}; }

  // For a total of elements of a usual size.
  BARACUDA_INLINE static InUnits from(Inner plain) {
    return {select(plain.is_zero(), constant<V>(kSmallestUnit), constant<V>(1)), plain};
  }

  BARACUDA_INLINE void raise_to(V other_unit) {
    const V raised = maximum(unit, other_unit);
    inner.rescale(unit * inverse_of_binade(raised));
    unit = raised;
  }

  // Returns what an element of that magnitude must be multiplied by.
  BARACUDA_INLINE V make_room_for(V size) {
    raise_to(minimum(binade_of(size), constant<V>(1 / kSmallestUnit)));
    return inverse_of_binade(unit);
  }

  BARACUDA_INLINE void merge(InUnits other) {
    raise_to(other.unit);
    other.raise_to(unit);
    inner.merge(other.inner);
  }
};

// A slower merge, for large totals. One that has a centre gets the mean of both as its centre.
template <typename Total>
BARACUDA_INLINE Total centred_merge(Total a, Total b) {
  a.merge(b);
  return a;
}

template <typename V>
BARACUDA_INLINE CountedMoments<V> centred_merge(CountedMoments<V> a, CountedMoments<V> b) {
  const V count = a.count + b.count, start = select(a.count == V{}, b.centre, a.centre);
  const V excess = multiply_add(b.count, b.centre - start, a.offsets + b.offsets);
  const V mean = multiply_add(excess, inverse(maximum(count, constant<V>(1))), start);
  a.move_to(mean);
  b.move_to(mean);
  return {count, mean, a.offsets + b.offsets, a.squares + b.squares};
}

template <typename V, typename Inner>
BARACUDA_INLINE InUnits<V, Inner> centred_merge(InUnits<V, Inner> a, InUnits<V, Inner> b) {
  a.raise_to(b.unit);
  b.raise_to(a.unit);
  return {a.unit, centred_merge(a.inner, b.inner)};
}

}  // namespace baracuda
