// The total of each reduction in an expression, and the fields that kField reads from it. V is a
// word, or a CPU vector of them.
#pragma once

#include "base/axis_reducers.h"
#include "expression/operations.h"

namespace baracuda {

struct BitwiseXor {
  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return a ^ b;
  }
};

template <Op kOp, typename V>
BARACUDA_INLINE auto empty_total() {
  if constexpr (kOp == Op::kReduceSum || kOp == Op::kSumAcross) {
    return PlainTotal<V, Addition, 0>::empty();
  } else if constexpr (kOp == Op::kReduceProduct) {
    return If<kIsInteger<Lane<V>>, PlainTotal<V, Multiplication, 1>, ProductTotal<V>>::empty();
  } else if constexpr (kOp == Op::kReduceMax || kOp == Op::kReduceMin) {
    return ExtremeTotal<V, kOp == Op::kReduceMin>::empty();
  } else if constexpr (kOp == Op::kReduceAnd) {
    return PlainTotal<V, BitwiseAnd, -1>::empty();
  } else if constexpr (kOp == Op::kReduceOr || kOp == Op::kReduceXor) {
    return PlainTotal<V, If<kOp == Op::kReduceOr, BitwiseOr, BitwiseXor>, 0>::empty();
  } else if constexpr (kOp == Op::kReduceSquares) {
    return SquaresTotal<V>::empty();
  } else if constexpr (has_moments(kOp)) {
    return MomentsTotal<V, kOp == Op::kReduceNanMoments>::empty();
  } else {
    return ExponentialsTotal<V>::empty();
  }
}

template <Op kOp, typename V>
using TotalOf = decltype(empty_total<kOp, V>());

BARACUDA_INLINE constexpr int total_words(Op reduction, bool of_floats) {
  return field_count(reduction, of_floats) + (reduction == Op::kReduceMoments);
}

template <typename V, typename Combiner, int kIdentity>
BARACUDA_INLINE Fields<V, 1> fields_of(PlainTotal<V, Combiner, kIdentity> total) {
  return {total.value};
}

template <typename V, bool kReversed>
BARACUDA_INLINE Fields<V, 1> fields_of(ExtremeTotal<V, kReversed> total) {
  return {ranked<kReversed>(total.rank)};
}

template <typename V>
BARACUDA_INLINE Fields<V, 5> fields_of(ProductTotal<V> total) {
  return {total.mantissa, total.exponent, total.zeros, total.infinities, total.nans};
}

// A power of two, and the sum of squares in units of its square.
template <typename V>
BARACUDA_INLINE Fields<V, 2> fields_of(SquaresTotal<V> total) {
  return {total.unit, total.squares};
}

// A power of two, and in that unit the mean, as a centre and a remainder, and the biased variance.
template <typename V>
BARACUDA_INLINE Fields<V, 4> fields_of(MomentsTotal<V> total) {
  const auto [count, centre, offsets, squares] = total.moments;
  const V remainder = offsets / count, variance = (squares - offsets * remainder) / count;
  return {total.unit, centre, remainder, select(variance < V{}, V{}, variance)};
}

// The same for the elements that are not NaN, and then their count.
template <typename V>
BARACUDA_INLINE Fields<V, 5> fields_of(MomentsTotal<V, true> total) {
  const auto [count, centre, offsets, squares] = total.moments;
  const MomentsTotal<V> plain{total.unit,
                              {maximum(count, constant<V>(1)), centre, offsets, squares}};
  const auto fields = fields_of(plain);
  return {fields.at[0], fields.at[1], fields.at[2], fields.at[3], count};
}

// A finite peak, and the sum of exp(x - peak), less 1.
template <typename V>
BARACUDA_INLINE Fields<V, 2> fields_of(ExponentialsTotal<V> total) {
  return {total.peak, total.rest};
}

}  // namespace baracuda
