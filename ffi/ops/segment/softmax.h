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

  template <typename V>
  struct Total {
    V peak, sums[kInputs];  // of exp(x - peak), and of that times dy

    BARACUDA_INLINE static Total empty() { return {Exponentials<V>::empty().peak, {}}; }

    // Its peak is at least `lowest`.
    template <int kRows>
    BARACUDA_INLINE static Total of(const Row<V> (&rows)[kRows], V lowest = empty().peak) {
      V x[kRows];
      BARACUDA_UNROLL
      for (int i = 0; i < kRows; ++i) x[i] = rows[i].at[0];
      const auto inputs =
          inputs_of(x, kRows, [](int) { return true; }, IntegersLike<V>{}, [](int) { return 0; });
      Total total{Exponentials<V>{lowest, V{}}.peak_with(inputs), {}};
      BARACUDA_UNROLL
      for (int i = 0; i < kRows; ++i) {
        x[i] = exponential(x[i] - total.peak);
        if constexpr (kInputs > 1) total.sums[1] = multiply_add(x[i], rows[i].at[1], total.sums[1]);
      }
      total.sums[0] = inputs.sum([](V power) { return power; });
      return total;
    }

    template <int kRows>
    BARACUDA_INLINE void absorb(const Row<V> (&rows)[kRows]) {
      put_under(of(rows, peak));
    }

    BARACUDA_INLINE void merge(Total other) {
      other.put_under({maximum(peak, other.peak), {}});
      put_under(other);
    }

    // Adds a total whose peak is no lower.
    BARACUDA_INLINE void put_under(Total higher) {
      const V scale = exponential(peak - higher.peak);
      peak = higher.peak;
      BARACUDA_UNROLL
      for (int i = 0; i < kInputs; ++i) sums[i] = multiply_add(sums[i], scale, higher.sums[i]);
    }
  };

  // What the rows of a whole segment need from its total.
  template <typename V>
  struct Coefficients {
    V peak, weight, mean;

    BARACUDA_INLINE static Coefficients of(Total<V> total) {
      const V weight = select(total.sums[0] == V{}, V{}, inverse(total.sums[0]));
      return {total.peak, weight, total.sums[kInputs - 1] * weight};
    }

    BARACUDA_INLINE V result(Row<V> row) const {
      const V y = weight * exponential(row.at[0] - peak);
      return kInputs == 1 ? y : y * (row.at[kInputs - 1] - mean);
    }
  };
};

}  // namespace baracuda
