// The totals of statistics, which scale their elements so that nothing overflows or underflows on
// the way to an answer that fits. totals.h says what a total is.
//
// A total may name a `Fast` one, which is nearly always right. Kernels absorb into that, and
// convert it with `from`. If `needs_slow_path` then holds, they give the same elements to the total
// itself.
#pragma once

#include "base/totals.h"

namespace baracuda {

// The largest of some numbers, where a NaN among them reaches the result another way.
struct Peak {
  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return maximum(a, b);
  }
};

// Squares in units of a power of two near the largest element. The scaling is exact.
template <typename V>
struct SquaresTotal {
  V unit, squares;

  static constexpr double kSmallestUnit = FloatFormat<V>::kSmallestNormal;

  BARACUDA_INLINE static SquaresTotal empty() { return {constant<V>(kSmallestUnit), V{}}; }

  BARACUDA_INLINE void raise_to(V other_unit) {
    const V raised = maximum(unit, other_unit), ratio = unit * inverse_of_binade(raised);
    *this = {raised, squares * ratio * ratio};
  }

  BARACUDA_INLINE void merge(SquaresTotal other) {
    raise_to(other.unit);
    other.raise_to(unit);
    squares += other.squares;
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    if constexpr (!kIsVector<V>) {  // a scalar can branch, and plain squares are nearly always safe
      const V plain = inputs.sum_of_squares([](V x) { return x; });
      if (V(0x1p-70) < plain && plain < V(0x1p70)) return merge({1, plain});
    }
    const V size = inputs.template reduce<Peak>(V{}, [](V x) { return magnitude(x); });
    raise_to(minimum(binade_of(size), constant<V>(1 / kSmallestUnit)));
    const V scale = inverse_of_binade(unit);
    squares += inputs.sum_of_squares([scale](V x) { return x * scale; });
  }
};

// A sum whose huge terms are added apart, in units of kHuge. Neither part can overflow.
template <typename V>
struct SumTotal {
  V plain, huge;

  static constexpr double kHuge = FloatFormat<V>::kHuge;

  BARACUDA_INLINE static SumTotal empty() { return {V{}, V{}}; }
  BARACUDA_INLINE void merge(SumTotal other) { *this = {plain + other.plain, huge + other.huge}; }

  using Fast = PlainTotal<V, Addition, 0>;
  BARACUDA_INLINE static SumTotal from(Fast fast) { return {fast.value, V{}}; }
  BARACUDA_INLINE auto needs_slow_path() const { return !(magnitude(plain) < constant<V>(kHuge)); }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    huge += inputs.sum([](V x) { return x * constant<V>(1 / kHuge); });
  }
};

// The sum of exp(x - peak). The peak stays finite, so infinite elements need no case of their own.
template <typename V>
struct Exponentials {
  V peak, sum;

  static constexpr double kLargest = FloatFormat<V>::kLargest;

  BARACUDA_INLINE static Exponentials empty() { return {constant<V>(-kLargest), V{}}; }

  template <typename Inputs>
  BARACUDA_INLINE V peak_with(const Inputs& inputs) const {
    const V top = inputs.template reduce<Peak>(peak, [](V x) { return x; });
    return maximum(peak, select(top > constant<V>(kLargest), constant<V>(kLargest), top));
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    const V raised = peak_with(inputs);
    sum = sum * exponential(peak - raised) +
          inputs.sum([raised](V x) { return exponential(x - raised); });
    peak = raised;
  }
};

// That sum is 1 + rest. With the peak's own term left out, a small rest keeps its digits, which
// matters where the peak is near 0 too.
template <typename V>
struct ExponentialsTotal {
  V peak, rest;

  using Fast = Exponentials<V>;
  BARACUDA_INLINE static ExponentialsTotal from(Fast fast) {
    return {fast.peak, fast.sum - constant<V>(1)};
  }
  BARACUDA_INLINE auto needs_slow_path() const {
    return magnitude(peak) + rest < constant<V>(0.125);
  }

  BARACUDA_INLINE static ExponentialsTotal empty() { return from(Fast::empty()); }

  BARACUDA_INLINE static ExponentialsTotal of(V x) {
    const V largest = constant<V>(Fast::kLargest);
    const V peak = select(x > -largest, select(x < largest, x, largest), -largest);
    return {peak, select(x == peak, V{}, select(x < peak, constant<V>(-1), x))};
  }

  BARACUDA_INLINE void merge(ExponentialsTotal other) {
    const auto wins = other.peak > peak;
    const V lower = select(wins, rest, other.rest) + constant<V>(1);
    *this = {maximum(peak, other.peak),
             multiply_add(lower, exponential(-magnitude(peak - other.peak)),
                          select(wins, other.rest, rest))};
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    const V top = Fast::empty().peak_with(inputs);
    const V ties = inputs.sum([top](V x) { return one_if(x == top, x); });
    const V others = inputs.sum([top](V x) { return select(x == top, V{}, exponential(x - top)); });
    merge({top, others + (ties - constant<V>(1))});
  }
};

// The sums of x - centre and of its square. The centre follows the mean, as in Welford's and Chan's
// updates, and `offsets` keeps what rounding takes from it. So a large mean costs no digits.
template <typename V, bool kSkipsNan = false>
struct Moments {
  V count, centre, offsets, squares;

  BARACUDA_INLINE static Moments empty() { return {V{}, V{}, V{}, V{}}; }

  // The centre stays finite, so an infinite element gives an infinite mean.
  BARACUDA_INLINE void move_to(V wanted) {
    wanted = select(is_finite(wanted), wanted, centre);
    const V shift = wanted - centre, moved = multiply_add(-count, shift, offsets);
    *this = {count, wanted, moved, multiply_add(-shift, offsets + moved, squares)};
  }

  BARACUDA_INLINE void merge(Moments other) {
    const V excess = multiply_add(other.count, other.centre - centre, offsets + other.offsets);
    move_to(select(count == V{}, other.centre,
                   multiply_add(excess, inverse(count + other.count), centre)));
    other.move_to(centre);
    *this = {count + other.count, centre, offsets + other.offsets, squares + other.squares};
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    absorb(inputs, [](V x) { return x; });
  }

  template <typename Inputs, typename Scaled>
  BARACUDA_INLINE void absorb(const Inputs& inputs, Scaled scaled) {
    if constexpr (kSkipsNan) {
      const WithoutNan<V, Inputs> numbers{inputs};
      V mean = multiply_add(offsets, inverse(count), centre);
      if (holds_in_any_lane(count == V{})) {
        mean = select(count == V{}, mean_of_numbers(inputs.first_few(), scaled), mean);
        if (holds_in_any_lane(mean != mean)) {
          mean = select(count == V{} && mean != mean, mean_of_numbers(inputs, scaled), mean);
        }
      }
      move_to(mean);
      add(numbers, scaled, numbers.count());
    } else {  // either all lanes are empty or none is
      const V present = V{} + Lane<V>(inputs.present);
      if (first_lane(count) == 0) {
        const V mean = mean_of(inputs, scaled, scaled(inputs.values[0]), present);
        centre = select(is_finite(mean), mean, V{});
      } else {
        move_to(multiply_add(offsets, inverse(count), centre));
      }
      add(inputs, scaled, present);
    }
  }

  // `one` is an element, so the mean of equal ones is exact.
  template <typename Inputs, typename Scaled>
  BARACUDA_INLINE static V mean_of(const Inputs& inputs, Scaled scaled, V one, V present) {
    return one + inputs.sum([=](V x) { return scaled(x) - one; }) * inverse(present);
  }

  template <typename Inputs, typename Scaled>
  BARACUDA_INLINE static V mean_of_numbers(const Inputs& inputs, Scaled scaled) {
    const WithoutNan<V, Inputs> numbers{inputs};
    const V peak = numbers.template reduce<Peak>(lowest_rank<V>(), scaled);
    return mean_of(numbers, scaled, peak, numbers.count());
  }

  template <typename Inputs, typename Scaled>
  BARACUDA_INLINE void add(const Inputs& inputs, Scaled scaled, V present) {
    count += present;
    const auto offset = [scaled, centre = centre](V x) { return scaled(x) - centre; };
    offsets += inputs.sum(offset);
    squares += inputs.sum_of_squares(offset);
  }
};

// Moments in units of a power of two near the largest element, or of 1 if that is of a usual size.
// The largest deviation is 0 or at least an ulp of that element, so its square fits too.
template <typename V, bool kSkipsNan = false>
struct MomentsTotal {
  using Fast = Moments<V, kSkipsNan>;
  V unit;
  Fast moments;

  static constexpr double kSmallestUnit = FloatFormat<V>::kSmallestNormal;
  static constexpr double kLeastUsual = FloatFormat<V>::kSingle ? 0x1p-24 : 0x1p-400;
  static constexpr double kMostUsual = FloatFormat<V>::kSingle ? 0x1p38 : 0x1p400;

  BARACUDA_INLINE static MomentsTotal empty() {
    return {constant<V>(kSmallestUnit), Fast::empty()};
  }

  BARACUDA_INLINE void raise_to(V other_unit) {
    const V raised = maximum(unit, other_unit), ratio = unit * inverse_of_binade(raised);
    const auto [count, centre, offsets, squares] = moments;
    *this = {raised, {count, centre * ratio, offsets * ratio, squares * ratio * ratio}};
  }

  BARACUDA_INLINE void merge(MomentsTotal other) {
    if (kIsVector<V> || first_lane(unit) != first_lane(other.unit)) {
      raise_to(other.unit);
      other.raise_to(unit);
    }
    moments.merge(other.moments);
  }

  BARACUDA_INLINE static MomentsTotal from(Fast fast) {
    return {select(fast.count == V{}, empty().unit, constant<V>(1)), fast};
  }
  BARACUDA_INLINE auto needs_slow_path() const {
    const V size = multiply_add(moments.centre, moments.centre, moments.squares);
    return moments.count != V{} && !(constant<V>(kLeastUsual * kLeastUsual) < size &&
                                     size < constant<V>(kMostUsual * kMostUsual));
  }

  template <typename Inputs>
  BARACUDA_INLINE void absorb(const Inputs& inputs) {
    const V size = inputs.template reduce<Peak>(
        V{}, [](V x) { return kSkipsNan ? maximum(V{}, magnitude(x)) : magnitude(x); });
    raise_to(select(constant<V>(kLeastUsual) <= size && size < constant<V>(kMostUsual),
                    constant<V>(1), minimum(binade_of(size), constant<V>(1 / kSmallestUnit))));
    moments.absorb(inputs, [scale = inverse_of_binade(unit)](V x) { return x * scale; });
  }
};

template <typename Total, typename = void>
struct FirstTry {
  using Type = Total;
};
template <typename Total>
struct FirstTry<Total, decltype(void(typename Total::Fast{}))> {
  using Type = typename Total::Fast;
};
template <typename Total>
using FastOf = typename FirstTry<Total>::Type;
template <typename Total>
inline constexpr bool kHasFast = !kSame<FastOf<Total>, Total>;

}  // namespace baracuda
