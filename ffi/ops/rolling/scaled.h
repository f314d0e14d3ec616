// Guards a roller against overflow and underflow. That is slow and seldom needed, so a kernel uses
// it only for a tile that has an unusual input. Scaling is exact, so other windows keep their bits.
#pragma once

#include "ops/rolling/rollers.h"

namespace baracuda {

// Notes whether any input is so large or so small that the plain roller may not take it.
template <typename Plain, typename V>
class UnusualInputs {
  using F = FloatFormat<V>;

 public:
  BARACUDA_INLINE void note(V x) {
    most_ = maximum(most_, magnitude(x));
    if (Plain::kScalesTiny) least_ = minimum(least_, select(x == V{}, least_, magnitude(x)));
  }

  BARACUDA_INLINE auto found() const {
    return most_ > constant<V>(F::kSingle ? 0x1p46 : 0x1p400) ||
           least_ < constant<V>(F::kSingle ? 0x1p-30 : 0x1p-400);
  }

 private:
  V most_{}, least_ = constant<V>(1);
};

template <typename Plain>
struct Scaled : Plain {
  template <typename V>
  using Inner = typename Plain::template Total<V>;
  template <typename V>
  using Total = InUnits<V, Inner<V>>;

  // A later line may have another unit, so each is prepared for as it comes.
  template <typename V, typename Line>
  BARACUDA_INLINE static void prepare(Total<V>&, int, Line) {}

  template <typename V>
  BARACUDA_INLINE static void absorb(Total<V>& total, Fields<V, Plain::kInputs> inputs) {
    V size{};
    BARACUDA_UNROLL
    for (int i = 0; i < Plain::kInputs; ++i) {
      if (Plain::kScaledInputs >> i & 1) size = maximum(size, magnitude(inputs.at[i]));
    }
    const V scale = total.make_room_for(size);
    BARACUDA_UNROLL
    for (int i = 0; i < Plain::kInputs; ++i) {
      if (Plain::kScaledInputs >> i & 1) inputs.at[i] *= scale;
    }
    Plain::prepare(total.inner, 1, [&](int) { return inputs; });
    Plain::absorb(total.inner, inputs);
  }

  template <typename V>
  BARACUDA_INLINE static auto finish(Total<V> total, RollingSettings settings) {
    return Plain::unscaled(Plain::finish(total.inner, settings), total.unit, settings);
  }
};

template <typename Plain>
inline constexpr bool kMayScale = Plain::kScaledInputs != 0;

// The roller that takes any input. Totals that outlive a tile are of its kind.
template <typename Plain>
using SafeOf = If<kMayScale<Plain>, Scaled<Plain>, Plain>;

template <typename Plain, typename V>
BARACUDA_INLINE auto as_safe(typename Plain::template Total<V> total) {
  if constexpr (kMayScale<Plain>) {
    return InUnits<V, decltype(total)>::from(total);
  } else {
    return total;
  }
}

// Converts a safe total for the roller `Used`. If it cannot be plain, `note_total` has said so.
template <typename Used, typename V, typename Safe>
BARACUDA_INLINE auto as_used(Safe total) {
  if constexpr (kSame<Safe, typename Used::template Total<V>>) {
    return total;
  } else {
    total.inner.rescale(total.unit);
    return total.inner;
  }
}

template <typename Plain, typename V, typename Safe>
BARACUDA_INLINE void note_total(UnusualInputs<Plain, V>& unusual, Safe total) {
  if constexpr (kMayScale<Plain>) unusual.note(select(total.inner.is_zero(), V{}, total.unit));
}

}  // namespace baracuda
