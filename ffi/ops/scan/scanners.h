// The arithmetic of scans, for both backends. A *scanner* lifts the inputs at one position to a
// total. It emits that position's results from them, from the total of all earlier positions, and
// from the total through this one. Merging need not commute: `other` is always the later total.
#pragma once

#include "base/axis_reducers.h"

namespace baracuda {

inline constexpr int kMostScanInputs = 4, kMostScanResults = 3;

template <typename Total>
BARACUDA_INLINE Total joined(Total earlier, Total later) {
  earlier.merge(later);
  return earlier;
}

// Input: x. Results: y, and perhaps the reducer's stats.
template <typename TheReducer, bool kHasStats = false>
struct Cumulative {
  using Reducer = TheReducer;
  static constexpr int kInputs = 1, kResults = kHasStats ? 1 + Reducer::kStats : 1;

  template <typename V>
  using Total = typename Reducer::template Total<V>;

  template <typename V>
  BARACUDA_INLINE static Total<V> lift(Fields<V, kInputs> inputs) {
    return Total<V>::of(inputs.at[0]);
  }

  template <typename V>
  BARACUDA_INLINE static auto emit(Fields<V, kInputs>, Total<V>, Total<V> through) {
    return Reducer::template finish<V>(through, {1, 0});
  }
};

using LogSumExpWithStats = Cumulative<LogSumExp, true>;

// The gradients scan against the direction of the forward pass.

// Inputs: dy, and 1 where x sets a new extreme. Such an element takes the sum since the last one.
struct ExtremeGradient {
  static constexpr int kInputs = 2, kResults = 1;

  template <typename V>
  struct Total {
    V sum, is_open;  // 0 once an element has taken a sum

    BARACUDA_INLINE static Total empty() { return {V{}, constant<V>(1)}; }
    BARACUDA_INLINE void merge(Total other) {
      *this = {select(other.is_open == V{}, other.sum, sum + other.sum), is_open * other.is_open};
    }
  };

  template <typename V>
  BARACUDA_INLINE static Total<V> lift(Fields<V, kInputs> inputs) {
    const auto [dy, is_new] = inputs.at;
    return {select(is_new == V{}, dy, V{}), one_if(is_new == V{}, dy)};
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 1> emit(Fields<V, kInputs> inputs, Total<V> before, Total<V>) {
    const auto [dy, is_new] = inputs.at;
    return {select(is_new == V{}, V{}, before.sum + dy)};
  }
};

// Inputs: dy, x, and the stats `peak` and `weight`. The total is the sum of
// dy * weight * exp(floor - peak), where `floor` is the lowest peak.
struct LogSumExpGradient {
  static constexpr int kInputs = 4, kResults = 1;

  template <typename V>
  struct Total {
    V floor, sum;

    BARACUDA_INLINE static Total empty() { return {constant<V>(FloatFormat<V>::kLargest), V{}}; }
    BARACUDA_INLINE void merge(Total other) {
      const auto is_lower = other.floor < floor;
      const V decay = exponential(-magnitude(floor - other.floor));
      *this = {
          select(is_lower, other.floor, floor),
          multiply_add(select(is_lower, sum, other.sum), decay, select(is_lower, other.sum, sum))};
    }
  };

  template <typename V>
  BARACUDA_INLINE static Total<V> lift(Fields<V, kInputs> inputs) {
    const auto [dy, x, peak, weight] = inputs.at;
    return {ExponentialsTotal<V>::of(peak).peak, dy * weight};  // a half type may make it infinite
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 1> emit(Fields<V, kInputs> inputs, Total<V>, Total<V> through) {
    return {through.sum * exponential(inputs.at[1] - through.floor)};
  }
};

}  // namespace baracuda
