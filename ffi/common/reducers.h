// Reducers, written for any value type V: a scalar, a CPU vector or a GPU pair of halves.
#pragma once

#include "common/basics.h"

namespace baracuda {

template <typename Mask, typename V>
BARACUDA_INLINE V select(Mask mask, V if_true, V if_false) {
  return mask ? if_true : if_false;
}

// Strict order with NaN on top.
template <typename V>
BARACUDA_INLINE auto exceeds(V a, V b) {
  return !(a <= b) && b == b;
}

template <typename V>
BARACUDA_INLINE V larger(V a, V b) {
  return select(exceeds(b, a), b, a);
}

struct Max {
  static constexpr bool kSelects = true;
  static constexpr bool kAverages = false;

  BARACUDA_INLINE static float identity() {
#ifdef __CUDACC__
    return __uint_as_float(0xff800000);
#else
    return -__builtin_inff();
#endif
  }

  template <typename V>
  BARACUDA_INLINE static auto beats(V a, V b) {
    return exceeds(a, b);
  }

  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return larger(a, b);
  }
};

struct Average {
  static constexpr bool kSelects = false;
  static constexpr bool kAverages = true;

  BARACUDA_INLINE static float identity() { return 0; }

  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return a + b;
  }
};

// Some of a window's taps, reduced. `tap` names the winner if the reducer selects one.
template <typename V, typename Tap>
struct Partial {
  V value;
  Tap tap;
};

// For parts where every tap of `earlier` comes before every tap of `later`.
template <typename Reducer, typename V, typename Tap>
BARACUDA_INLINE Partial<V, Tap> merge_in_order(Partial<V, Tap> earlier, Partial<V, Tap> later) {
  if constexpr (Reducer::kSelects) {
    earlier.tap = select(Reducer::beats(later.value, earlier.value), later.tap, earlier.tap);
  }
  return {Reducer::combine(earlier.value, later.value), earlier.tap};
}

// For parts whose taps interleave: a tie goes to the lower tap.
template <typename Reducer, typename V, typename Tap>
BARACUDA_INLINE Partial<V, Tap> merge(Partial<V, Tap> a, Partial<V, Tap> b) {
  if constexpr (Reducer::kSelects) {
    a.tap = select(Reducer::beats(a.value, b.value), a.tap, select(b.tap < a.tap, b.tap, a.tap));
  }
  return merge_in_order<Reducer>(a, b);
}

}  // namespace baracuda
