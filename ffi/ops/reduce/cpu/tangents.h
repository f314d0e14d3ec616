// The loops that read x together with its tangent.
#pragma once

#include "ops/reduce/cpu/totals.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A, typename T, typename Reducer>
__attribute__((flatten)) void absorb_tangents(TangentLines lines, i64 count, i64 lanes,
                                              Table coefficients, Table totals,
                                              ReadAhead& given_ahead) {
  using V = Vector<A>;
  using Position = IntegersLike<V>;
  constexpr i64 kLines = kUnrolledLines / 2;  // of each array
  const T *const x = static_cast<const T*>(lines.x), *const t = static_cast<const T*>(lines.t);
  const bool skips = kHasSparseGradient<Reducer> && lines.is_long;  // t, wherever it has no part
  ReadAhead ahead = given_ahead, of_t = ahead.beside(x, t);
  for (i64 line = 0; line < count; line += kLines) {
    const i64 taken = least(count - line, kLines);
    for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
      const i64 bytes = taken * least<i64>(lanes - lane, kLanes<A>) * sizeof(T);
      ahead.advance(bytes);
      if (!skips) of_t.advance(bytes);
      const i64 word = lane * sizeof(A), first = line * lines.stride + lane;
      const auto own = load_fields<typename Reducer::template Outcome<V>, V>(coefficients, word);
      const V centre =
          kCentresTangent<Reducer> ? load<V>(coefficients[1 + Reducer::kStats] + word) : V{};
      const auto term = [&](V element, V tangent) {
        return tangent_term<Reducer>(own, element,
                                     kCentresTangent<Reducer> ? tangent - centre : tangent);
      };
      V sum{};
      if (taken == kLines && first + (kLines - 1) * lines.stride + kLanes<A> <= lines.readable) {
        if (skips) {
          V weights{};
          BARACUDA_UNROLL
          for (i64 i = 0, at = first; i < kLines; ++i, at += lines.stride)
            weights += Reducer::template gradient<V>(own, load_widened<A>(x + at));
          if (!holds_in_any_lane(weights != V{})) continue;
        }
        BARACUDA_UNROLL
        for (i64 i = 0, at = first; i < kLines; ++i, at += lines.stride)
          sum += term(load_widened<A>(x + at), load_widened<A>(t + at));
      } else {
        for (i64 i = 0, at = first; i < taken; ++i, at += lines.stride) {
          sum += term(load_widened<A>(x + at, x + lines.readable),
                      load_widened<A>(t + at, t + lines.readable));
        }
      }
      if (lanes - lane < kLanes<A>)
        sum = select(lane_numbers<Position>() < Lane<Position>(lanes - lane), sum, V{});
      store(totals[0] + word, load<V>(totals[0] + word) + sum);
    }
  }
  given_ahead = ahead;
}

template <typename A, typename T>
void find_centres(const void* t, i64 stride, i64 last, i64 outputs, void* to) {
  constexpr i64 kAtOnce = 64;
  T firsts[kAtOnce] = {}, lasts[kAtOnce] = {};
  const T* own = static_cast<const T*>(t);
  for (i64 done = 0; done < outputs; done += kAtOnce) {
    const i64 count = least(kAtOnce, outputs - done);
    for (i64 i = 0; i < count; ++i, own += stride) firsts[i] = *own, lasts[i] = own[last];
    for (i64 i = 0; i < count; i += kLanes<A>) {
      store(static_cast<A*>(to) + done + i,
            tangent_centre(load_widened<A>(firsts + i), load_widened<A>(lasts + i)));
    }
  }
}

template <typename A, typename Reducer>
TangentLoops tangent_loops(ElementType type) {
  TangentLoops loops{nullptr, absorb_tangents<A, A, Reducer>, nullptr};
  with_element(type, [&](auto element) {
    using T = decltype(element);
    if constexpr (!kIsInteger<T> && sizeof(T) <= sizeof(A)) {
      loops.absorb = absorb_tangents<A, T, Reducer>;
      if (kCentresTangent<Reducer>) loops.find_centres = find_centres<A, T>;
    }
  });
  return loops;
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
