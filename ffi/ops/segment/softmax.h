// The arithmetic of a segment's softmax y, and of its gradient y * (dy - sum(y * dy)), for both
// backends. Each totals the rows of a segment, and then goes over them again.
#pragma once

#include "base/axis_reducers.h"

namespace baracuda {

// kInputs is 1 for the softmax, which reads x, and 2 for its gradient, which reads x and dy.
template <int kInputCount>
struct Softmax {
  static constexpr int kInputs = kInputCount;

  template <typename V>
  using Row = Fields<V, kInputs>;

  // 0 for a segment that is all -inf.
  template <typename V>
  BARACUDA_INLINE static V weight_of(V sum) {
    return select(sum == V{}, V{}, inverse(sum));
  }

  // It keeps the mean of dy, because a weighted sum could overflow where the gradient fits.
  template <typename V>
  struct Total {
    V peak, sums[kInputs];  // of exp(x - peak), and then of y * dy, were these all the rows

    BARACUDA_INLINE static Total empty() { return {Exponentials<V>::empty().peak, {}}; }

    // kIsEmpty saves an exponential.
    template <bool kIsEmpty = false, int kRows>
    BARACUDA_INLINE void absorb(const Row<V> (&rows)[kRows]) {
      V x[kRows], weighted{};
      BARACUDA_UNROLL
      for (int i = 0; i < kRows; ++i) x[i] = rows[i].at[0];
      const auto inputs =
          inputs_of(x, kRows, [](int) { return true; }, IntegersLike<V>{}, [](int) { return 0; });
      const V raised = Exponentials<V>{peak, V{}}.peak_with(inputs);
      BARACUDA_UNROLL
      for (int i = 0; i < kRows; ++i) {
        x[i] = exponential(x[i] - raised);
        weighted = multiply_add(x[i], rows[i].at[kInputs - 1], weighted);
      }
      const V kept = kIsEmpty ? V{} : sum_below(raised);
      peak = raised;
      sums[0] = kept + inputs.sum([](V power) { return power; });
      if constexpr (kInputs > 1) {
        const V weight = weight_of(sums[0]);
        sums[1] = multiply_add(sums[1], kept * weight, weighted * weight);
      }
    }

    BARACUDA_INLINE void merge(Total other) {
      const V raised = maximum(peak, other.peak);
      const V kept = sum_below(raised), added = other.sum_below(raised);
      peak = raised;
      sums[0] = kept + added;
      if constexpr (kInputs > 1) {
        const V weight = weight_of(sums[0]);
        sums[1] = multiply_add(sums[1], kept * weight, other.sums[1] * (added * weight));
      }
    }

    BARACUDA_INLINE V sum_below(V raised) const { return sums[0] * exponential(peak - raised); }
  };

  // What the rows of a whole segment need from its total.
  template <typename V>
  struct Coefficients {
    V peak, weight, mean;

    BARACUDA_INLINE static Coefficients of(Total<V> total) {
      return {total.peak, weight_of(total.sums[0]), total.sums[kInputs - 1]};
    }

    BARACUDA_INLINE V result(Row<V> row) const {
      const V y = weight * exponential(row.at[0] - peak);
      return kInputs == 1 ? y : y * (row.at[kInputs - 1] - mean);
    }
  };
};

}  // namespace baracuda
