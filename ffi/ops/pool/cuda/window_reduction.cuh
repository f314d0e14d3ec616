// A Config's reducer, applied to its element types. Every pooling kernel goes through this.
#pragma once

#include "cuda/device/fragment.cuh"
#include "ops/pool/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Config>
struct WindowReduction {
  using Reducer = typename Config::Reducer;
  using Input = typename Config::Input;
  using Output = typename Config::Output;
  using SavedElement = typename Config::SavedElement;
  using A = typename Config::Accumulator;
  using Index = typename Config::Index;
  using Part = Partial<A, u32>;

  // The element that stands outside x.
  BARACUDA_INLINE static Input outside() { return narrowed<Input>(A(padding<Reducer, Input>())); }

  BARACUDA_INLINE static A lifted(Input element, double p) {
    return Reducer::lift(widened<A>(element), p);
  }

  BARACUDA_INLINE static A lifted(Input tangent, Input x, double p) {
    return separable_term<Reducer>(widened<A>(tangent), widened<A>(x), p);
  }

  // Element i of a tangent, from the sum of its terms. Only a norm reads `saved`, or needs a retry.
  template <typename SavedFragment>
  BARACUDA_INLINE static A tangent(A sum, const SavedFragment& saved, int i, double p,
                                   bool& needs_retry) {
    if constexpr (Reducer::kScales) sum = separable_coefficient<Reducer>(sum, saved.get(i), p);
    needs_retry = Reducer::kScales && !is_finite(sum);
    return sum;
  }

  // The total of no taps.
  BARACUDA_INLINE static A nothing() {
    return Reducer::kSelects ? Reducer::lift(A(padding<Reducer, Input>()), 0) : 0;
  }

  BARACUDA_INLINE static DivisorOf<A> divisor(const Windows<Index>& windows, Index od, Index oh,
                                              Index ow) {
    if constexpr (Config::kDivisor != 0) {
      return Config::kDivisor;
    } else {
      return windows.d.counted_taps(od, Config::kCountPadding) *
             windows.h.counted_taps(oh, Config::kCountPadding) *
             windows.w.counted_taps(ow, Config::kCountPadding);
    }
  }

  // A full division costs more than the rest of a small window.
  template <bool kExact, typename Sum>
  BARACUDA_INLINE static Sum averaged(Sum sum, DivisorOf<A> divisor) {
    constexpr double kGiven = Config::kDivisor;
    constexpr bool kIsCount = kGiven == 0 || (1 <= kGiven && kGiven < 0x1p40);
    if constexpr (!kSame<Sum, float> || kIsInteger<Output> || !kIsCount) {
      return quotient(sum, divisor);
    } else {
      const float reciprocal = kGiven == 0 ? inverse(divisor) : 1 / divisor;
      const float estimate = sum * reciprocal;
      if (!kExact || (kGiven == i64(kGiven) && is_power_of_two(i64(kGiven)))) return estimate;
      return corrected_quotient<float>(sum, divisor, reciprocal);
    }
  }

  template <typename Sum>
  BARACUDA_INLINE static Part finished(Partial<Sum, u32> total, const Windows<Index>& windows,
                                       Index od, Index oh, Index ow, double p) {
    if constexpr (Reducer::kAverages) {
      return {A(averaged<true>(total.value, divisor(windows, od, oh, ow))), 0};
    } else if constexpr (kSame<Reducer, Norm2> && kIsHalf<Output> && kSame<A, float>) {
      return {approximate_root(total.value), 0};
    } else {
      if (Reducer::kSkipsNan && total.value != total.value) {
        return {A(Reducer::template identity<Input>()), kNoTap};
      }
      return {Reducer::finish(A(total.value), p), total.tap};
    }
  }

  BARACUDA_INLINE static SavedElement saved(Part finished) {
    if constexpr (Config::kSaves == Saved::kNorms) {
      return finished.value;
    } else {
      return finished.tap;
    }
  }

  BARACUDA_INLINE static bool needs_retry(A total, double p) {
    if constexpr (Reducer::kScales) {
      return Reducer::needs_retry(total, p);
    } else {
      return false;
    }
  }

  // Reduces one window again, and overwrites its results. The window may lie outside y.
  BARACUDA_INLINE static void retry_with_scaling(const PoolArguments& arguments,
                                                 const Windows<Index>& windows, Index channels,
                                                 Index sample, Index od, Index oh, Index ow,
                                                 Index channel) {
    if constexpr (Reducer::kScales) {
      const auto& [d, h, w] = windows;
      if (oh >= h.outputs || ow >= w.outputs) return;
      const Index first = sample * windows.inputs() * channels + channel;
      const Index at =
          (((sample * d.outputs + od) * h.outputs + oh) * w.outputs + ow) * channels + channel;
      const auto read = [&](const void* array, Index i) {
        return widened<A>(static_cast<const Input*>(array)[first + i * channels]);
      };
      A* const norm = static_cast<A*>(arguments.saved) + at;
      double result = 0;
      if constexpr (Config::kIsTangent) {
        windows.for_each_index(od, oh, ow, [&](Index i) {
          result += times_derivative<Reducer>(read(arguments.source, i), *norm,
                                              read(arguments.x, i), arguments.p);
        });
      } else {
        result = norm_with_scaling<Reducer>(arguments.p, [&](auto visit) {
          windows.for_each_index(od, oh, ow, [&](Index i) { visit(read(arguments.source, i)); });
        });
        if constexpr (Config::kSaves == Saved::kNorms) *norm = result;
      }
      static_cast<Output*>(arguments.result)[at] = narrowed<Output>(A(result));
    }
  }

  // Backward: computes one element of a norm's dx again, window by window, and overwrites it.
  BARACUDA_INLINE static void retry_gradient(const PoolArguments& arguments,
                                             const Windows<Index>& windows, Index channels,
                                             Index sample, Index id, Index ih, Index iw,
                                             Index channel) {
    const Index at = (sample * windows.inputs() + windows.index(id, ih, iw)) * channels + channel;
    const A x = widened<A>(static_cast<const Input*>(arguments.x)[at]);
    double sum = 0;
    windows.for_each_window_on(id, ih, iw, [&](Index output) {
      const Index own = (sample * windows.outputs() + output) * channels + channel;
      const A dy = widened<A>(static_cast<const Output*>(arguments.source)[own]);
      const A norm = static_cast<const A*>(arguments.saved)[own];
      sum += times_derivative<Reducer>(dy, norm, x, arguments.p);
    });
    static_cast<Input*>(arguments.result)[at] = narrowed<Input>(A(sum));
  }

  // Backward: what one window passes to its elements. saved.get(i) is its norm, if it has one.
  template <typename SavedFragment>
  BARACUDA_INLINE static auto coefficients(Output dy, const SavedFragment& saved, int i,
                                           const Windows<Index>& windows, Index od, Index oh,
                                           Index ow, double p) {
    if constexpr (Reducer::kScales) {
      return Reducer::coefficients(widened<A>(dy), saved.get(i), p);
    } else if constexpr (Reducer::kAverages) {
      // A half over a count is no tie between halves, so the last bit of the float does not matter.
      return averaged<!kIsHalf<Input>>(widened<A>(dy), divisor(windows, od, oh, ow));
    } else {
      return widened<A>(dy);
    }
  }

  // Backward: element i of dx, from the sum of its terms. `x` is read only if there is a slope.
  template <typename Sum, typename InputFragment>
  BARACUDA_INLINE static Sum with_slope(Sum sum, const InputFragment& x, int i) {
    if constexpr (Reducer::kHasSlope) {
      return Reducer::with_slope(sum, widened<Sum>(x.get(i)));
    } else {
      return sum;
    }
  }
};

}  // namespace baracuda::cuda
