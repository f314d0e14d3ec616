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

template <typename T, typename A, typename Reducer>
__attribute__((noinline, cold)) A retry_with_scaling(const PoolCall& call, i64 output) {
  const auto& [d, h, w] = call.windows;
  const i64 channels = call.channels, pixel = output / channels, row = pixel / w.outputs;
  const i64 sample = row / h.outputs / d.outputs;
  const T* const x = static_cast<const T*>(call.source) +
                     sample * call.windows.inputs() * channels + output % channels;
  return norm_with_scaling<Reducer>(call.p, [&](auto visit) {
    call.windows.for_each_index(
        row / call.windows.h.outputs % call.windows.d.outputs, row % call.windows.h.outputs,
        pixel % call.windows.w.outputs,
        [&](i64 index) { visit(load_last<A>(x + index * channels, 1)[0]); });
  });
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
      const auto unsafe = Reducer::needs_retry(total, p);
      for (i64 lane = 0; any(unsafe) && lane < least<i64>(kLanes<A>, count - i); ++lane) {
        if (unsafe[lane]) value[lane] = retry_with_scaling<T, A, Reducer>(call, at + i + lane);
      }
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

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
