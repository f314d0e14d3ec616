// The loops that read x together with a mask.
#pragma once

#include "ops/reduce/cpu/totals.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A, typename T, typename Reducer>
struct Masked {
  using V = Vector<A>;
  using Shown = If<sizeof(A) == 4, i32, i64>;
  using Total = FastOf<typename Reducer::template Total<V>>;

  BARACUDA_INLINE static V load_masked(const T* x, const u8* mask) {
    return masked<Reducer>(load_widened<Shown>(mask) != 0, load_widened<A>(x));
  }

  __attribute__((flatten)) static void widen(MaskedLines lines, i64 count, i64 lanes, Table to,
                                             ReadAhead& ahead) {
    const T* x = static_cast<const T*>(lines.x);
    const u8* mask = lines.mask;
    for (i64 line = 0; line < count; ++line, x += lines.stride, mask += lines.stride) {
      A* const words = reinterpret_cast<A*>(to[line]);
      ahead.advance(lanes * sizeof(T));
      i64 i = 0;
      for (; i + kLanes<A> <= lanes; i += kLanes<A>) store(words + i, load_masked(x + i, mask + i));
      if (i == lanes) continue;
      store(words + i, masked<Reducer>(load_last<Shown>(mask + i, lanes - i) != 0,
                                       load_last<A>(x + i, lanes - i)));
    }
  }

  __attribute__((flatten)) static void absorb(MaskedLines lines, i64 count, i64 lanes, Table totals,
                                              ReadAhead& given_ahead) {
    ReadAhead ahead = given_ahead;  // a vector store may alias the original
    const i64 stride = lines.stride, distance = greatest<i64>(kUnrolledLines * stride, 2048);
    for (i64 line = 0; line < count; line += kUnrolledLines) {
      for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
        ahead.advance(kUnrolledLines * least<i64>(lanes - lane, kLanes<A>) * sizeof(T));
        i64 at = line * stride + lane;
        __builtin_prefetch(reinterpret_cast<const void*>(
            address(lines.mask + at) + distance + lane / kLanes<A> % kUnrolledLines * stride));
        V values[kUnrolledLines];
        BARACUDA_UNROLL
        for (V& value : values) {
          value = load_masked(static_cast<const T*>(lines.x) + at, lines.mask + at);
          at = opaque(at) + stride;
        }
        const Total before = load_fields<Total, V>(totals, lane * sizeof(A));
        store_fields<V>(totals, lane * sizeof(A),
                        TotalLoops<A, Total>::absorbed(before, values, IntegersLike<V>{}, {}));
      }
    }
    given_ahead = ahead;
  }
};

template <typename A, typename Reducer>
MaskedLoops masked_loops(ElementType type) {
  MaskedLoops loops{};
  with_element(type, [&](auto element) {
    using T = decltype(element);
    if constexpr (!kIsInteger<T> && sizeof(T) <= sizeof(A)) {
      loops.widen = Masked<A, T, Reducer>::widen;
      if constexpr (kSame<A, float> || kSame<A, T>) loops.absorb = Masked<A, T, Reducer>::absorb;
    }
  });
  return loops;
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
