// The loops of forward pooling that depend on the reducer and the element type. The kernel calls
// them through pointers, so it is compiled only once for each combiner.
#pragma once

#include "ops/pool/cpu/divisors.h"
#include "ops/pool/cpu/rows.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A, bool kOffsets>
struct ForwardLoops {
  A padding;  // as an accumulator
  SweepFunction<Line<A, kOffsets>> sweep;
  // Writes `count` elements of y, from element `at` on, and their norms if those are saved.
  void (*finish)(const PoolCall&, const A* totals, Divisors<DivisorOf<A>>, i64 at, i64 count,
                 A* staging);
};

// Computes one norm, or its tangent, tap by tap.
template <typename T, typename A, typename Reducer>
__attribute__((noinline, cold)) A retry_with_scaling(const PoolCall& call, i64 output) {
  const Windows<i64>& windows = call.windows;
  const i64 channels = call.channels, pixel = output / channels, row = pixel / windows.w.outputs;
  const i64 first = pixel / windows.outputs() * windows.inputs() * channels + output % channels;
  const auto read = [&](const void* array, i64 index) -> double {
    return load_last<A>(static_cast<const T*>(array) + first + index * channels, 1)[0];
  };
  const auto for_each_index = [&](auto visit) {
    windows.for_each_index(row / windows.h.outputs % windows.d.outputs, row % windows.h.outputs,
                           pixel % windows.w.outputs, visit);
  };
  if (!call.is_tangent) {
    return norm_with_scaling<Reducer>(call.p, [&](auto visit) {
      for_each_index([&](i64 index) { visit(read(call.source, index)); });
    });
  }
  const double norm = static_cast<const A*>(call.saved)[output];
  double sum = 0;
  for_each_index([&](i64 index) {
    sum += times_derivative<Reducer>(read(call.source, index), norm, read(call.x, index), call.p);
  });
  return sum;
}

// `values` start at element `at` of the result, and `count` of them are wanted.
template <typename T, typename A, typename Reducer, typename Mask>
BARACUDA_INLINE Vector<A> retried(const PoolCall& call, Vector<A> values, Mask is_unsafe, i64 at,
                                  i64 count) {
  for (i64 lane = 0; any(is_unsafe) && lane < least<i64>(kLanes<A>, count); ++lane) {
    if (is_unsafe[lane]) values[lane] = retry_with_scaling<T, A, Reducer>(call, at + lane);
  }
  return values;
}

template <typename T, typename A, typename Reducer>
__attribute__((flatten)) void finish(const PoolCall& call, const A* totals,
                                     Divisors<DivisorOf<A>> divisors, i64 at, i64 count,
                                     A* staging) {
  const double p = call.p;
  const auto divided = divisors.division();
  const auto finished = [&](i64 i) {
    const Vector<A> total = load_at(totals + i);
    Vector<A> value = Reducer::finish(total, p);
    if constexpr (Reducer::kAverages) value = divided(total, i);
    if constexpr (Reducer::kSkipsNan) {
      value = total == total ? value : splat<A>(Reducer::template identity<T>());
    }
    if constexpr (Reducer::kScales) {
      value =
          retried<T, A, Reducer>(call, value, Reducer::needs_retry(total, p), at + i, count - i);
    }
    return value;
  };
  if constexpr (kSame<A, float> && !kIsInteger<T> && !kSame<Reducer, NormP>) {
    if (call.output_type == call.input_type && call.saves != Saved::kNorms) {
      return write_elements(static_cast<T*>(call.result) + at, count, [&](i64 i) {
        // A selected element needs no rounding.
        if constexpr (Reducer::kSelects && kSame<T, BFloat16>)
          return high_halves(Words(finished(i)));
        return narrowed<T>(finished(i));
      });
    }
  }
  for (i64 i = 0; i < count; i += kLanes<A>) store(staging + i, finished(i));
  write_narrowed(call.output_type, call.result, at, count, staging);
  if (call.saves == Saved::kNorms) write_narrowed(call.saved_type, call.saved, at, count, staging);
}

template <typename T, typename A, typename Reducer, bool kOffsets>
ForwardLoops<A, kOffsets> loops_of() {
  const A outside = padding<Reducer, T>();
  return {Reducer::kSelects ? Reducer::lift(splat(outside), 0)[0] : outside,
          sweep_rows<T, Reducer, Line<A, kOffsets>>, finish<T, A, Reducer>};
}

template <typename T, typename A, typename Reducer>
void finish_tangent(const PoolCall& call, const A* totals, Divisors<DivisorOf<A>>, i64 at,
                    i64 count, A* staging) {
  if constexpr (Reducer::kScales) {
    const A* const norms = static_cast<const A*>(call.saved) + at;
    const double p = call.p;
    for (i64 i = 0; i < count; i += kLanes<A>) {
      const Vector<A> values = separable_coefficient<Reducer>(
          load_at(totals + i), load_widened<A>(norms + i, norms + count), p);
      store(staging + i,
            retried<T, A, Reducer>(call, values, !is_finite(values), at + i, count - i));
    }
  }
  write_narrowed(call.output_type, call.result, at, count, Reducer::kScales ? staging : totals);
}

template <typename T, typename A, typename Reducer>
ForwardLoops<A, false> tangent_loops_of() {
  return {0, sweep_rows<T, PlainReducer<Addition>, Line<A, false>, TangentTerms<Reducer>>,
          finish_tangent<T, A, Reducer>};
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
