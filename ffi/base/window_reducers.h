// A reducer lifts each element, combines the lifted values, and finishes their total. Backward, an
// element sums one term for each window on it, and multiplies that sum by its own slope.
// `p` is the order of a norm; other reducers ignore it.
#pragma once

#include "base/combiners.h"

namespace baracuda {

template <typename TheCombiner>
struct PlainReducer : TheCombiner {
  using Combiner = TheCombiner;
  static constexpr bool kAverages = false;
  static constexpr bool kHasSlope = false;  // backward reads x
  static constexpr bool kScales = false;    // backward reads norms, and forward may need a retry

  // The element of type T that changes no result.
  template <typename T>
  BARACUDA_INLINE static double identity() {
    return 0;
  }

  template <typename V>
  BARACUDA_INLINE static V lift(V x, double) {
    return x;
  }

  template <typename V>
  BARACUDA_INLINE static V finish(V total, double) {
    return total;
  }
};

template <typename Order>
struct Max : PlainReducer<Order> {
  template <typename T>
  BARACUDA_INLINE static double identity() {
    return lowest<T>();
  }
};

template <typename Order>
struct Min : PlainReducer<Order> {
  template <typename T>
  BARACUDA_INLINE static double identity() {
    return highest<T>();
  }

  template <typename V>
  BARACUDA_INLINE static V lift(V x, double) {
    return negated(x);
  }

  template <typename V>
  BARACUDA_INLINE static V finish(V total, double) {
    return negated(total);
  }
};

template <typename Combiner>
struct OfMagnitudes : PlainReducer<Combiner> {
  static constexpr bool kHasSlope = true;

  template <typename V>
  BARACUDA_INLINE static V lift(V x, double) {
    return magnitude(x);
  }

  template <typename V>
  BARACUDA_INLINE static V with_slope(V sum, V x) {
    return select(x == V{}, V{}, select(x < V{}, V{} - sum, sum));
  }
};

template <typename Order>
using AbsMax = OfMagnitudes<Order>;
using Norm1 = OfMagnitudes<Addition>;

// A sum is an average with the divisor 1.
struct Average : PlainReducer<Addition> {
  static constexpr bool kAverages = true;
};

struct SumSquares : PlainReducer<Addition> {
  static constexpr bool kHasSlope = true;

  template <typename V>
  BARACUDA_INLINE static V lift(V x, double) {
    return x * x;
  }

  // An infinite or NaN element may lie in no window.
  template <typename V>
  BARACUDA_INLINE static V with_slope(V sum, V x) {
    return select(sum == V{}, V{}, x * (sum + sum));
  }
};

// What a window of a norm gives to each of its elements' terms.
template <typename V>
struct NormCoefficients {
  V factor, scale;
};

// Sums plain powers, which is fast and nearly always safe. A window whose sum left the safe range
// is reduced again by `norm_with_scaling`.
struct ScaledNorm : OfMagnitudes<Addition> {
  static constexpr bool kScales = true;

  // Keeps an underflow from passing for a window of zeros.
  template <typename V>
  BARACUDA_INLINE static V at_least_tiny(V power, V size) {
    const V tiny = constant<V>(kSame<Lane<V>, float> ? 0x1p-126 : 0x1p-1022);
    return power + select(size < tiny, size, tiny);
  }

  // The root of a small order magnifies the sum's rounding error.
  template <typename V>
  BARACUDA_INLINE static auto needs_retry(V total, double p) {
    const double safe = p < 0x1p-4 ? infinity() : kSame<Lane<V>, float> ? 0x1p-70 : 0x1p-936;
    return total > V{} && (total < constant<V>(safe) || total == constant<V>(infinity()));
  }
};

struct Norm2 : ScaledNorm {
  template <typename V>
  BARACUDA_INLINE static V lift(V x, double) {
    return at_least_tiny(x * x, magnitude(x));
  }

  template <typename V>
  BARACUDA_INLINE static V finish(V total, double) {
    return square_root(total);
  }

  // dy and 1 / norm, with a power of two moved between them where the reciprocal would not fit.
  template <typename V>
  BARACUDA_INLINE static NormCoefficients<V> coefficients(V dy, V norm, double) {
    const V boost =
        select(norm < constant<V>(0x1p-100), constant<V>(0x1p60),
               select(norm > constant<V>(0x1p100), constant<V>(0x1p-2), constant<V>(1)));
    return {dy * boost, select(norm == V{}, V{}, inverse(norm * boost))};
  }

  template <typename V>
  BARACUDA_INLINE static V term(NormCoefficients<V> of_window, V x, double) {
    return select(of_window.factor == V{}, V{},
                  of_window.factor * (magnitude(x) * of_window.scale));
  }
};

struct NormP : ScaledNorm {
  template <typename V>
  BARACUDA_INLINE static V lift(V x, double p) {
    return at_least_tiny(power(magnitude(x), p), magnitude(x));
  }

  template <typename V>
  BARACUDA_INLINE static V finish(V total, double p) {
    return power(total, 1 / Lane<V>(p));
  }

  // A weight is (|x| / norm)^(p - 1). Below order 2, that ratio may underflow where the weight
  // fits, so each side is raised alone.
  BARACUDA_INLINE static bool raises_first(double p) { return p < 2; }

  template <typename V>
  BARACUDA_INLINE static NormCoefficients<V> coefficients(V dy, V norm, double p) {
    return {select(norm == V{}, V{}, dy), raises_first(p) ? power(norm, Lane<V>(p - 1)) : norm};
  }

  // Rounding may leave a norm just below its largest element, which a high order would magnify.
  template <typename V>
  BARACUDA_INLINE static V term(NormCoefficients<V> of_window, V x, double p) {
    const V size = magnitude(x), one = constant<V>(1);
    const V ratio = size / of_window.scale;
    const V raised =
        power(raises_first(p) ? size : select(ratio > one, one, ratio), Lane<V>(p - 1));
    const V weight = raises_first(p) ? raised / of_window.scale : raised;
    return select(of_window.factor == V{}, V{}, of_window.factor * weight);
  }
};

// The gradient of a norm is also separable: an element adds up dy / norm^(p - 1) over its windows,
// and multiplies by its own power. That costs the same for any window, but its factors may not fit
// where their product does. The result is then not finite, and the caller must add up
// times_derivative() instead.
BARACUDA_INLINE constexpr bool has_separable_gradient(double p) { return 0.25 <= p && p <= 16; }

template <typename Reducer, typename V>
BARACUDA_INLINE V to_power_below(V size, double p) {
  if constexpr (kSame<Reducer, Norm2>) return size;
  return power(size, Lane<V>(p - 1));
}

template <typename V>
BARACUDA_INLINE V nan_if_tiny(V factor) {
  const V tiny = constant<V>(kSame<Lane<V>, float> ? 0x1p-120 : 0x1p-1000);
  return select(magnitude(factor) < tiny, constant<V>(not_a_number()), factor);
}

template <typename Reducer, typename V>
BARACUDA_INLINE V separable_coefficient(V dy, V norm, double p) {
  const V coefficient = nan_if_tiny(dy * inverse(to_power_below<Reducer>(norm, p)));
  return select(dy == V{} || norm == V{}, V{}, coefficient);
}

template <typename Reducer, typename V>
BARACUDA_INLINE V separable_gradient(V sum, V x, double p) {
  if constexpr (kSame<Reducer, Norm2>) return sum * x;
  const V product = sum * nan_if_tiny(to_power_below<Reducer>(magnitude(x), p));
  return ScaledNorm::with_slope(select(sum == V{}, V{}, product), x);
}

// The tangent of a pool that sums is the same product in the other order: a window adds up these
// terms, and then divides by the power of its norm.
template <typename Reducer, typename V>
BARACUDA_INLINE V separable_term(V t, V x, double p) {
  if constexpr (Reducer::kScales) {
    return select(t == V{} || x == V{}, V{}, nan_if_tiny(separable_gradient<Reducer>(t, x, p)));
  } else {
    return Reducer::with_slope(t, x);
  }
}

// `factor` times the derivative of a norm by one element, for factors of any size.
template <typename Reducer, typename V>
BARACUDA_INLINE V times_derivative(V factor, V norm, V x, double p) {
  return Reducer::with_slope(Reducer::term(Reducer::coefficients(factor, norm, p), x, p), x);
}

// The element that stands outside an array of T.
template <typename Reducer, typename T>
BARACUDA_INLINE double padding() {
  return Reducer::kSkipsNan ? not_a_number() : Reducer::template identity<T>();
}

// A norm scaled by its largest element. for_each(visit) calls visit(element) over the window.
template <typename Reducer, typename ForEach>
BARACUDA_INLINE double norm_with_scaling(double p, ForEach for_each) {
  double largest = 0, total = 0;
  for_each([&](double x) { largest = greatest(largest, magnitude(x)); });
  if (largest == 0 || largest == infinity()) return largest;
  for_each([&](double x) { total += Reducer::lift(x / largest, p); });
  return largest * Reducer::finish(total, p);
}

}  // namespace baracuda
