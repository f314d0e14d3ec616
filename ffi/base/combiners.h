// How lifted values combine, for any value type V: a scalar, a CPU vector or a GPU pair of halves.
#pragma once

#include "base/values.h"

namespace baracuda {

// Strict order with NaN on top.
template <typename V>
BARACUDA_INLINE auto exceeds(V a, V b) {
  return !(a <= b) && b == b;
}

template <typename V>
BARACUDA_INLINE V larger(V a, V b) {
  return select(exceeds(b, a), b, a);
}

struct Largest {
  static constexpr bool kSelects = true, kSkipsNan = false;

  template <typename V>
  BARACUDA_INLINE static auto beats(V a, V b) {
    return exceeds(a, b);
  }

  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return larger(a, b);
  }
};

// NaN is at the bottom of the order, and stands for padding too.
struct LargestNumber {
  static constexpr bool kSelects = true, kSkipsNan = true;

  template <typename V>
  BARACUDA_INLINE static auto beats(V a, V b) {
    return !(a <= b) && a == a;
  }

  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return select(beats(b, a), b, a);
  }
};

struct Addition {
  static constexpr bool kSelects = false, kSkipsNan = false;

  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return a + b;
  }
};

struct Multiplication {
  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return a * b;
  }
};

struct BitwiseAnd {
  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return a & b;
  }
};

struct BitwiseOr {
  template <typename V>
  BARACUDA_INLINE static V combine(V a, V b) {
    return a | b;
  }
};

// Some of a window's taps, reduced. `tap` names the winner if the combiner selects one.
template <typename V, typename Tap>
struct Partial {
  V value;
  Tap tap;
};

// For parts where every tap of `earlier` comes before every tap of `later`.
template <typename Combiner, typename V, typename Tap>
BARACUDA_INLINE Partial<V, Tap> merge_in_order(Partial<V, Tap> earlier, Partial<V, Tap> later) {
  if constexpr (Combiner::kSelects) {
    earlier.tap = select(Combiner::beats(later.value, earlier.value), later.tap, earlier.tap);
  }
  return {Combiner::combine(earlier.value, later.value), earlier.tap};
}

// For parts whose taps interleave: a tie goes to the lower tap.
template <typename Combiner, typename V, typename Tap>
BARACUDA_INLINE Partial<V, Tap> merge(Partial<V, Tap> a, Partial<V, Tap> b) {
  if constexpr (Combiner::kSelects) {
    a.tap = select(Combiner::beats(a.value, b.value), a.tap, select(b.tap < a.tap, b.tap, a.tap));
  }
  return merge_in_order<Combiner>(a, b);
}

}  // namespace baracuda
