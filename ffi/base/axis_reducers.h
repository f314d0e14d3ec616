// The reducers of whole axes. Each names its Total, and finishes that into results followed by
// stats. Backward, coefficients() is given their cotangents followed by the same stats, once for
// each output, and gradient() turns its result and an element of x into the element of dx.
#pragma once

#include "base/scaled_totals.h"
#include "base/window_reducers.h"

namespace baracuda {

template <typename V, int kCount>
struct Fields {
  V at[kCount];
};

struct Counts {
  double divisor;  // the number of elements, or 1 for a sum
  double ddof;

  BARACUDA_INLINE double degrees_of_freedom() const {
    return divisor > ddof ? divisor - ddof : not_a_number();
  }
};

// mean * unit. A mean lies among its elements, so only rounding could make a finite one overflow.
template <typename V>
BARACUDA_INLINE V within_range(V mean, V unit) {
  const V largest = constant<V>(FloatFormat<V>::kLargest);
  return select(is_finite(mean), minimum(maximum(mean * unit, -largest), largest), mean);
}

template <int kStatCount, int kResultCount = 1>
struct AxisReducer {
  static constexpr int kResults = kResultCount,
                       kStats = kStatCount;  // with stats, backward reads x
  static constexpr bool kFindsPosition = false;

  template <typename V>
  using Outcome = Fields<V, kResults + kStats>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> coefficients(Outcome<V> given, Counts) {
    return given;
  }
};

template <typename Combiner, int kIdentity>
struct Combined : AxisReducer<0> {
  template <typename V>
  using Total = PlainTotal<V, Combiner, kIdentity>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    return {total.value};
  }
};

using IntegerSum = Combined<Addition, 0>;
using IntegerProduct = Combined<Multiplication, 1>;
using AllBits = Combined<BitwiseAnd, -1>;
using AnyBits = Combined<BitwiseOr, 0>;

struct PlainSum : Combined<Addition, 0> {};  // of floats

// For a sum, and for elements whose sum cannot overflow.
struct PlainMean : Combined<Addition, 0> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    return {total.value / constant<V>(counts.divisor)};
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> coefficients(Outcome<V> given, Counts counts) {
    return finish<V>({given.at[0]}, counts);
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V) {
    return of_output.at[0];
  }
};

// Forward only.
struct Mean : AxisReducer<0> {
  template <typename V>
  using Total = SumTotal<V>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    return {of(total, constant<V>(counts.divisor))};
  }

  template <typename V>
  BARACUDA_INLINE static V of(Total<V> total, V count) {
    constexpr double kHuge = Total<V>::kHuge;
    const auto is_plain = total.huge == V{};
    const V sum = select(is_plain, total.plain, total.huge + total.plain * constant<V>(1 / kHuge));
    const V mean = sum / count;
    return select(is_plain, mean, within_range(mean, constant<V>(kHuge)));
  }
};

template <bool kReversed>
struct Extreme : AxisReducer<0> {
  template <typename V>
  using Total = ExtremeTotal<V, kReversed>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    return {ranked<kReversed>(total.rank)};
  }
};

// Stats: the extreme, and how many elements equal it.
template <bool kReversed>
struct TiedExtreme : AxisReducer<2> {
  template <typename V>
  using Total = TiedTotal<V, kReversed>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    const V extreme = ranked<kReversed>(total.rank);
    return {extreme, extreme, total.ties};
  }

  // What a tied element gets, the extreme, and what the others get: 0, or NaN if none ties.
  template <typename V>
  BARACUDA_INLINE static Outcome<V> coefficients(Outcome<V> given, Counts) {
    const auto [dy, extreme, ties] = given.at;
    const V part = dy / ties;
    return {part, extreme, part - part};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V x) {
    return select(x == of_output.at[1], of_output.at[0], of_output.at[2]);
  }
};

// The result holds the bits of an integer.
template <bool kReversed>
struct ArgExtreme : AxisReducer<0> {
  static constexpr bool kFindsPosition = true;

  template <typename V>
  using Total = WinnerTotal<V, kReversed>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    return {bit_cast<V>(total.winner.tap)};
  }
};

// Stats: the fields of the total.
struct Product : AxisReducer<5> {
  template <typename V>
  using Total = ProductTotal<V>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    const auto [mantissa, exponent, zeros, infinities, nans] = total;
    return {total.value(), mantissa, exponent, zeros, infinities, nans};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V x) {
    const auto [dy, mantissa, exponent, zeros, infinities, nans] = of_output.at;
    const Total<V> total{mantissa, exponent, zeros, infinities, nans};
    return dy * total.without(Total<V>::of(x)).value();
  }
};

// Stats: the norm before it is rounded, or if that overflows, minus the norm in units of kHuge.
struct EuclideanNorm : AxisReducer<1> {
  template <typename V>
  using Total = SquaresTotal<V>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    const V root = Norm2::finish(total.squares, 2), norm = root * total.unit;
    const V huge_unit = total.unit * constant<V>(1 / FloatFormat<V>::kHuge);
    return {norm, select(norm == constant<V>(infinity()), -root * huge_unit, norm)};
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> coefficients(Outcome<V> given, Counts) {
    const auto [dy, norm] = given.at;
    const auto [factor, scale] = Norm2::coefficients(dy, magnitude(norm), 2);
    return {select(norm < V{}, factor * constant<V>(1 / FloatFormat<V>::kHuge), factor), scale};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V x) {
    return of_output.at[0] * (x * of_output.at[1]);
  }
};

// Stats: the peak, and one over the sum, or 0 for a sum of 0. The result alone would not do: its
// rounding error is absolute, and grows with the peak.
struct LogSumExp : AxisReducer<2> {
  template <typename V>
  using Total = ExponentialsTotal<V>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    const auto [peak, rest] = total;
    const V sum = rest + constant<V>(1);
    return {peak + logarithm_of_one_plus(rest), peak, select(sum == V{}, V{}, inverse(sum))};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V x) {
    const auto [dy, peak, weight] = of_output.at;
    return (dy * weight) * exponential(x - peak);
  }
};

// Stats start with the mean, as a centre and a remainder.
template <int kStatCount, int kResultCount = 1>
struct OfMoments : AxisReducer<kStatCount, kResultCount> {
  template <typename V>
  using Total = MomentsTotal<V>;

  // The mean, the centre, the remainder, which is NaN for an infinite mean, and in the total's
  // units the sum of squared deviations.
  template <typename V>
  BARACUDA_INLINE static Fields<V, 4> spread_of(Total<V> total, Counts counts) {
    const auto [count, centre, offsets, about_centre] = total.moments;
    const V remainder = offsets * constant<V>(1 / counts.divisor);
    const V squares = about_centre - offsets * remainder;
    return {within_range(centre + remainder, total.unit), within_range(centre, total.unit),
            select(is_finite(remainder), remainder * total.unit, constant<V>(not_a_number())),
            select(squares < V{}, V{}, squares)};
  }

  template <typename V>
  BARACUDA_INLINE static V variance_of(V squares, V unit, Counts counts) {
    return squares / constant<V>(counts.degrees_of_freedom()) * unit * unit;
  }

  // (x - mean) * scale, from a centre and a remainder that are scaled already.
  template <typename V>
  BARACUDA_INLINE static V deviation(V x, V scale, V centre, V remainder) {
    return multiply_add(x, scale, -centre) - remainder;
  }
};

// The gradient takes half of each deviation, which cannot overflow.
struct Variance : OfMoments<2> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    const auto [mean, centre, remainder, squares] = spread_of(total, counts).at;
    return {variance_of(squares, total.unit, counts), centre, remainder};
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> coefficients(Outcome<V> given, Counts counts) {
    const auto [dy, centre, remainder] = given.at;
    const V half = constant<V>(0.5);
    return {dy * constant<V>(4 / counts.degrees_of_freedom()), centre * half, remainder * half};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V x) {
    const auto [factor, centre, remainder] = of_output.at;
    return factor * deviation(x, constant<V>(0.5), centre, remainder);
  }
};

// The last stat is the derivative by a deviation from the mean, or 0 for a constant. Where that may
// not fit, it is minus the root of the mean squared deviation instead, which always does.
struct StandardDeviation : OfMoments<3> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    const auto [mean, centre, remainder, squares] = spread_of(total, counts).at;
    const V root = square_root(squares / constant<V>(counts.degrees_of_freedom()));
    const V biased = root * square_root(constant<V>(counts.degrees_of_freedom() / counts.divisor));
    const V slope = select(root == V{}, V{}, constant<V>(1 / counts.degrees_of_freedom()) / root);
    return {root * total.unit, centre, remainder,
            select(total.unit == constant<V>(1), slope, -within_range(biased, total.unit))};
  }

  // A factor, the scaled centre and remainder, and the scale: a power of two near 1 / root.
  template <typename V>
  BARACUDA_INLINE static Outcome<V> coefficients(Outcome<V> given, Counts counts) {
    const auto [dy, centre, remainder, last] = given.at;
    const V tiny = constant<V>(FloatFormat<V>::kSmallestNormal);
    const auto is_root = last <= -tiny;
    const V unit = minimum(binade_of(last), inverse_of_binade(tiny));
    const V scale = select(is_root, inverse_of_binade(unit), constant<V>(1));
    const V of_counts = square_root(constant<V>(1 / counts.degrees_of_freedom() / counts.divisor));
    const V slope = select(is_root, of_counts * inverse(-last * scale), last);
    return {dy * slope, centre * scale, remainder * scale, scale};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V x) {
    const auto [factor, centre, remainder, scale] = of_output.at;
    return factor * deviation(x, scale, centre, remainder);
  }
};

struct MeanAndVariance : OfMoments<2, 2> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    const auto [mean, centre, remainder, squares] = spread_of(total, counts).at;
    return {mean, variance_of(squares, total.unit, counts), centre, remainder};
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> coefficients(Outcome<V> given, Counts counts) {
    const auto [of_mean, of_variance, centre, remainder] = given.at;
    const auto rest = Variance::coefficients<V>({of_variance, centre, remainder}, counts);
    return {of_mean * constant<V>(1 / counts.divisor), rest.at[0], rest.at[1], rest.at[2]};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> of_output, V x) {
    const auto [of_mean, factor, centre, remainder] = of_output.at;
    return of_mean + Variance::gradient<V>({factor, centre, remainder}, x);
  }
};

// Whether most elements have no part in the result's derivative.
template <typename Reducer>
constexpr bool kHasSparseGradient =
    kSame<Reducer, TiedExtreme<false>> || kSame<Reducer, TiedExtreme<true>>;

// Whether the gradient adds up to 0, so that a constant may be taken from the tangent of x. Without
// that, the terms of a tangent with a large mean would cancel.
template <typename Reducer>
constexpr bool kCentresTangent = kSame<Reducer, Variance> || kSame<Reducer, StandardDeviation>;

// That constant, from an output's first and last tangents. One outlier does not move it.
template <typename V>
BARACUDA_INLINE V tangent_centre(V first, V last) {
  return maximum(minimum(first, last), minimum(maximum(first, last), V{}));  // their median with 0
}

// A tangent is the sum of these. The coefficients are those of a cotangent of 1.
template <typename Reducer, typename V>
BARACUDA_INLINE V tangent_term(typename Reducer::template Outcome<V> of_output, V x, V t) {
  const V weight = Reducer::template gradient<V>(of_output, x);
  if constexpr (kHasSparseGradient<Reducer>) {
    return select(weight == V{}, V{}, weight * t);  // another element's tangent may be infinite
  } else if constexpr (kSame<Reducer, Product>) {
    return select(t == V{} && weight == weight, V{}, weight * t);  // the weight may overflow
  }
  return weight * t;
}

}  // namespace baracuda
