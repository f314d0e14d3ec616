// The reducers of whole axes. Each names its Total, and finishes that into results followed by
// stats. Backward, share() is given their cotangents followed by the same stats, once for each
// output, and gradient() turns that share and an element of x into the element of dx.
#pragma once

#include "common/reducers.h"
#include "common/totals.h"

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

template <int kStatCount, int kResultCount = 1>
struct AxisReducer {
  static constexpr int kResults = kResultCount,
                       kStats = kStatCount;  // with stats, backward reads x
  static constexpr bool kFindsPosition = false;

  template <typename V>
  using Outcome = Fields<V, kResults + kStats>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> share(Outcome<V> given, Counts) {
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

struct Mean : Combined<Addition, 0> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    return {total.value / constant<V>(counts.divisor)};
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> share(Outcome<V> given, Counts counts) {
    return finish<V>({given.at[0]}, counts);
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> share, V) {
    return share.at[0];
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
  BARACUDA_INLINE static Outcome<V> share(Outcome<V> given, Counts) {
    const auto [dy, extreme, ties] = given.at;
    const V part = dy / ties;
    return {part, extreme, part - part};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> share, V x) {
    return select(x == share.at[1], share.at[0], share.at[2]);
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
  BARACUDA_INLINE static V gradient(Outcome<V> share, V x) {
    const auto [dy, mantissa, exponent, zeros, infinities, nans] = share.at;
    const Total<V> total{mantissa, exponent, zeros, infinities, nans};
    return dy * total.without(Total<V>::of(x)).value();
  }
};

// Stats: the norm before it is rounded.
struct EuclideanNorm : AxisReducer<1> {
  template <typename V>
  using Total = SquaresTotal<V>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    const V norm = Norm2::finish(total.squares, 2) * total.unit;
    return {norm, norm};
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> share(Outcome<V> given, Counts) {
    const auto [factor, scale] = Norm2::share(given.at[0], given.at[1], 2);
    return {factor, scale};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> share, V x) {
    return share.at[0] * (x * share.at[1]);
  }
};

// Stats: the peak, and one over the sum, or 0 for a sum of 0. The result alone would not do: its
// rounding error is absolute, and grows with the peak.
struct LogSumExp : AxisReducer<2> {
  template <typename V>
  using Total = ExponentialsTotal<V>;

  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts) {
    const auto [peak, sum] = total;
    return {peak + logarithm(sum), peak, select(sum == V{}, V{}, inverse(sum))};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> share, V x) {
    const auto [dy, peak, weight] = share.at;
    return (dy * weight) * exponential(x - peak);
  }
};

// Stats start with the mean, as a centre and a remainder.
template <int kStatCount, int kResultCount = 1>
struct OfMoments : AxisReducer<kStatCount, kResultCount> {
  template <typename V>
  using Total = MomentsTotal<V>;

  // The mean, the variance, the centre and the remainder, which is NaN for an infinite mean.
  template <typename V>
  BARACUDA_INLINE static Fields<V, 4> spread_of(Total<V> total, Counts counts) {
    const V remainder = total.offsets * constant<V>(1 / counts.divisor);
    V squares = total.squares - total.offsets * remainder;
    squares = select(squares < V{}, V{}, squares);
    // Squares that overflowed have since been subtracted from.
    squares =
        select(is_finite(remainder) && !is_finite(total.squares), constant<V>(infinity()), squares);
    return {total.centre + remainder, squares / constant<V>(counts.degrees_of_freedom()),
            total.centre, select(is_finite(remainder), remainder, constant<V>(not_a_number()))};
  }
};

struct Variance : OfMoments<2> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    const auto [mean, variance, centre, remainder] = spread_of(total, counts).at;
    return {variance, centre, remainder};
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> share(Outcome<V> given, Counts counts) {
    given.at[0] *= constant<V>(2 / counts.degrees_of_freedom());
    return given;
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> share, V x) {
    const auto [factor, centre, remainder] = share.at;
    return factor * (x - centre - remainder);
  }
};

// The last stat is the derivative by a deviation from the mean, or 0 for a constant.
struct StandardDeviation : OfMoments<3> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    const auto [mean, variance, centre, remainder] = spread_of(total, counts).at;
    const V root = square_root(variance);
    const V slope = constant<V>(1 / counts.degrees_of_freedom()) / root;
    return {root, centre, remainder, select(root == V{}, V{}, slope)};
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> share, V x) {
    const auto [dy, centre, remainder, slope] = share.at;
    return Variance::gradient<V>({dy * slope, centre, remainder}, x);
  }
};

struct MeanAndVariance : OfMoments<2, 2> {
  template <typename V>
  BARACUDA_INLINE static Outcome<V> finish(Total<V> total, Counts counts) {
    return spread_of(total, counts);
  }

  template <typename V>
  BARACUDA_INLINE static Outcome<V> share(Outcome<V> given, Counts counts) {
    given.at[0] *= constant<V>(1 / counts.divisor);
    given.at[1] *= constant<V>(2 / counts.degrees_of_freedom());
    return given;
  }

  template <typename V>
  BARACUDA_INLINE static V gradient(Outcome<V> share, V x) {
    const auto [of_mean, factor, centre, remainder] = share.at;
    return of_mean + Variance::gradient<V>({factor, centre, remainder}, x);
  }
};

}  // namespace baracuda
