// A roller is the arithmetic of a rolling window. It absorbs one position's inputs into a total,
// and finishes a window's total into results. Totals only ever merge, so a value that has left the
// window leaves no trace. V is a scalar, or a CPU vector whose lanes are separate windows.
#pragma once

#include "base/axis_reducers.h"
#include "ops/rolling/totals.h"

namespace baracuda {

inline constexpr int kMostRollingArrays = 4;  // of inputs, and of results

struct RollingSettings {
  double min_count, ddof;  // a window with fewer values gives NaN
  bool takes_root;
  bool is_rough = false;  // results are halves, so their last bits do not matter

  template <typename V>
  BARACUDA_INLINE V if_enough(V count, V result) const {
    return select(count >= constant<V>(min_count), result, constant<V>(not_a_number()));
  }
};

template <int kInputCount, int kResultCount, bool kSkipsNanInputs>
struct Roller {
  static constexpr int kInputs = kInputCount, kResults = kResultCount;
  static constexpr bool kSkipsNan = kSkipsNanInputs;  // if not, 0 stands outside the array
  // A bit for each input that `Scaled` divides by its unit, and whether tiny inputs need that.
  static constexpr int kScaledInputs = 0;
  static constexpr bool kScalesTiny = false;

  // Comes before the total absorbs line(0) to line(count - 1), in that order.
  template <typename Total, typename Line>
  BARACUDA_INLINE static void prepare(Total&, int, Line) {}
};

// For derivatives, in which a NaN must spread.
struct RollingPlainSum : Roller<1, 1, false> {
  template <typename V>
  using Total = PlainTotal<V, Addition, 0>;

  template <typename V>
  BARACUDA_INLINE static void absorb(Total<V>& total, Fields<V, 1> x) {
    total.value += x.at[0];
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 1> finish(Total<V> total, RollingSettings) {
    return {total.value};
  }
};

// Results: the sum, and the count.
struct RollingSum : Roller<1, 2, true> {
  template <typename V>
  using Total = CountedSum<V>;

  template <typename V>
  BARACUDA_INLINE static void absorb(Total<V>& total, Fields<V, 1> x) {
    const auto is_there = x.at[0] == x.at[0];
    total = {plus_if(is_there, total.count, constant<V>(1)), plus_if(is_there, total.sum, x.at[0])};
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 2> finish(Total<V> total, RollingSettings settings) {
    return {settings.if_enough(total.count, total.sum), total.count};
  }
};

struct RollingMean : RollingSum {
  static constexpr int kScaledInputs = 1;

  template <typename V>
  BARACUDA_INLINE static Fields<V, 2> finish(Total<V> total, RollingSettings settings) {
    const auto [count, sum] = total;
    const V mean = settings.is_rough ? sum * inverse(count) : divided_by_count(sum, count);
    return {settings.if_enough(count, mean), count};
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 2> unscaled(Fields<V, 2> results, V unit, RollingSettings) {
    return {within_range(results.at[0], unit), results.at[1]};
  }
};

template <bool kReversed>
struct RollingExtreme : Roller<1, 1, true> {
  template <typename V>
  using Total = CountedRank<V>;

  template <typename V>
  BARACUDA_INLINE static void absorb(Total<V>& total, Fields<V, 1> x) {
    total = {plus_if(x.at[0] == x.at[0], total.count, constant<V>(1)),
             maximum(total.rank, ranked<kReversed>(x.at[0]))};
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 1> finish(Total<V> total, RollingSettings settings) {
    return {settings.if_enough(total.count, ranked<kReversed>(total.rank))};
  }
};

// Results: the variance or its root, the count, and the mean as a centre and a remainder.
struct RollingSpread : Roller<1, 4, true> {
  static constexpr int kScaledInputs = 1;
  static constexpr bool kScalesTiny = true;

  template <typename V>
  using Total = CountedMoments<V>;

  // An empty total takes the first number as its centre. That is nearly always among the first two.
  template <typename V, typename Line>
  BARACUDA_INLINE static void prepare(Total<V>& total, int count, Line line) {
    if (count == 0) return;
    const V first = line(0).at[0];
    V centre = select(first == first, first, line(count > 1).at[0]);
    centre = select(total.count == V{}, centre, total.centre);
    if (__builtin_expect(holds_in_any_lane(centre != centre), 0)) {
      BARACUDA_UNROLL
      for (int i = 2; i < count; ++i) centre = select(centre == centre, centre, line(i).at[0]);
      centre = select(centre == centre, centre, V{});
    }
    total.centre = centre;
  }

  template <typename V>
  BARACUDA_INLINE static void absorb(Total<V>& total, Fields<V, 1> x) {
    total.absorb(x.at[0]);
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 4> finish(Total<V> total, RollingSettings settings) {
    const V share = inverse(total.count), remainder = total.offsets * share;
    const V squares = multiply_add(-total.offsets, remainder, total.squares);
    const V variance =
        larger(squares, V{}) *
        (settings.ddof == 0 ? share : inverse(total.count - constant<V>(settings.ddof)));
    return {settings.if_enough(total.count, settings.takes_root ? fast_root(variance) : variance),
            total.count, total.centre, remainder};
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 4> unscaled(Fields<V, 4> results, V unit,
                                               RollingSettings settings) {
    const auto [spread, count, centre, remainder] = results.at;
    return {settings.takes_root ? spread * unit : spread * unit * unit, count,
            within_range(centre, unit), remainder * unit};
  }
};

// Each position is a group of values, given as the results of a biased standard deviation.
struct RollingSpreadOfGroups : RollingSpread {
  static constexpr int kInputs = 4, kScaledInputs = 0b1101;
  static constexpr bool kSkipsNan = false;

  template <typename Total, typename Line>
  BARACUDA_INLINE static void prepare(Total&, int, Line) {}

  template <typename V>
  BARACUDA_INLINE static void absorb(Total<V>& total, Fields<V, 4> group) {
    const auto [deviation, count, centre, remainder] = group.at;
    const V squares = multiply_add(deviation, deviation, remainder * remainder);
    total.merge({count, centre, select(count == V{}, V{}, count * remainder),
                 select(count == V{}, V{}, count * squares)});
  }
};

// For the derivatives of a variance. Both inputs and results are offsets, weights and a centre.
struct RollingOffsets : Roller<3, 3, false> {
  template <typename V>
  using Total = WeightedOffsets<V>;

  template <typename V>
  BARACUDA_INLINE static void absorb(Total<V>& total, Fields<V, 3> inputs) {
    const auto [offsets, weights, centre] = inputs.at;
    total.merge({magnitude(weights), centre, weights, offsets});
  }

  template <typename V>
  BARACUDA_INLINE static Fields<V, 3> finish(Total<V> total, RollingSettings) {
    return {total.offsets, total.weights, total.centre};
  }
};

}  // namespace baracuda
