// The loops of a chain, compiled for each instruction set. Each runs on one thread's tile, and
// lanes hold neighbouring words of it.
#include "expression/cpu/chain_loops.h"

#include "cpu/simd/conversions.h"
#include "cpu/simd/isa.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

using Wide = Vector<i64>;

constexpr i32 kLongShift = 34;

// Calls body(T{}) for an integer type that an accumulator holds.
template <typename Body>
BARACUDA_INLINE void with_integer(ElementType type, Body body) {
  if (type == ElementType::kI32) return body(i32{});
  if (type == ElementType::kI8) return body(i8{});
  if (type == ElementType::kU8) return body(u8{});
  if (type == ElementType::kI16) return body(i16{});
  body(u16{});
}

// The compiler vectorises this better than it does a vector's conversion.
template <typename To, typename From, typename Convert>
BARACUDA_INLINE void convert(const From* __restrict from, i64 count, To* __restrict to,
                             Convert converted) {
  for (i64 i = 0; i < count; ++i) to[i] = converted(from[i]);
}

template <typename A>
void widen(ElementType type, const void* from, i64 count, void* to) {
  if constexpr (kIsInteger<A>) {
    with_integer(type, [=](auto element) {
      convert(static_cast<const decltype(element)*>(from), count, static_cast<i32*>(to),
              [](i32 value) { return value; });
    });
  } else {
    read_widened(type, from, count, 0, count, static_cast<A*>(to));
  }
}

template <typename A>
void narrow(ElementType type, bool wraps, const void* from, i64 count, void* to) {
  if constexpr (kIsInteger<A>) {
    with_integer(type, [=](auto element) {
      using T = decltype(element);
      const auto* const words = static_cast<const i32*>(from);
      if (wraps) return convert(words, count, static_cast<T*>(to), [](i32 word) { return word; });
      convert(words, count, static_cast<T*>(to), [](i32 word) { return clamped<T>(word); });
    });
  } else {
    write_narrowed(type, to, 0, count, static_cast<const A*>(from));
  }
}

template <typename A>
void repeat(ElementType type, const void* from, i64 count, void* to) {
  if (byte_width(type) != sizeof(A)) {
    widen<A>(type, from, 1, to);
    from = to;
  }
  fill(static_cast<A*>(to), count, load<A>(from));
}

template <typename A>
struct Accumulators {
  const A* from;
  A* to;
  i64 count;
  ReadAhead& ahead;

  Accumulators(StepWords words, ReadAhead& ahead)
      : from(reinterpret_cast<const A*>(words.from)),
        to(reinterpret_cast<A*>(words.to)),
        count(words.count),
        ahead(ahead) {}
};

// Replaces each vector of acc with update(vector, values, index of its first word).
template <typename A, int kValues, typename Update>
BARACUDA_INLINE void update_all(const StepValue* given, Accumulators<A> acc, Update update) {
  Vector<A> values[kValues];
  const A* from[kValues];
  i64 stride[kValues], varies = 0;
  for (int v = 0; v < kValues; ++v) {
    from[v] = reinterpret_cast<const A*>(given[v].words);
    values[v] = load_at(from[v]);
    varies |= stride[v] = !given[v].is_uniform;
  }
  ReadAhead ahead = acc.ahead;
  const auto run = [&](auto reload) __attribute__((always_inline)) {
    constexpr i64 kUnrolled = 4 * kLanes<A>;
    const auto update_at = [&](i64 i) __attribute__((always_inline)) {
      reload(i);
      store(acc.to + i, update(load_at(acc.from + i), values, i));
    };
    i64 i = 0;
    for (; i + kUnrolled <= acc.count; i += kUnrolled) {
      ahead.advance(kUnrolled * sizeof(A));
      BARACUDA_UNROLL
      for (i64 j = 0; j < kUnrolled; j += kLanes<A>) update_at(i + j);
    }
    for (; i < acc.count; i += kLanes<A>) update_at(i);
  };
  if (varies) {
    run([&](i64 i) {
      for (int v = 0; v < kValues; ++v) values[v] = load_at(from[v] + i * stride[v]);
    });
  } else {  // what follows from the values alone is then worked out once
    run([](i64) {});
  }
  acc.ahead = ahead;
}

template <StepOp kOp, typename A>
void arithmetic(const StepValue* given, Accumulators<A> acc) {
  update_all<A, value_count(kOp, 0)>(given, acc, [](Vector<A> acc, const Vector<A>* values, i64) {
    return after_step<kOp>(acc, values);
  });
}

// Inline, because a call in a loop would make it spill its vectors.
BARACUDA_INLINE Overflowed* list_overflows(Words before, Words overflows, u32 first,
                                           Overflowed* to) {
#pragma GCC unroll 1
  for (u32 lane = 0; lane < kLanes<u32>; ++lane) {
    if (overflows[lane] >> 31) *to++ = {first + lane, i32(before[lane])};
  }
  return to;
}

// A vector is scaled as two of 64-bit lanes: its even words, and its odd ones.
template <StepOp kOp, int kTies>
void scale_with(const StepValue* given, Accumulators<u32> acc) {
  constexpr int kValues = value_count(kOp, kTies);
  update_all<u32, kValues>(given, acc, [&](Words acc, const Words* values, i64) {
    Vector<u64> halves[2];
    BARACUDA_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      const auto half = [odd](Words words) { return Wide(Vector<u64>(words) >> 32 * odd); };
      Wide wide[kValues];
      for (int v = 0; v < kValues; ++v) wide[v] = half(values[v]);
      const Wide ties = kTies == kTiesInLastValue ? wide[kValues - 1] : splat<i64>(kTies);
      halves[odd] = Vector<u64>(after_scaling<kOp>(half(acc), wide, ties, word_product));
    }
    return Words((halves[0] & 0xffffffff) | halves[1] << 32);
  });
}

// A shift of kLongShift or more drops the product's low word and two more bits. So only the high
// word is rounded, with its last bit set if the low word is not 0 (a sticky bit).
template <int kTies>
void scale_high_words(const StepValue* multipliers, i32 shift, Accumulators<u32> acc) {
  update_all<u32, 1>(multipliers, acc, [shift](Words acc, const Words* multiplier, i64) {
    const Vector<i32> product = high_product(acc, *multiplier) | ((acc * *multiplier == 0) + 1);
    return Words(rounded_shift(product, splat(shift - 32), splat(kTies)));
  });
}

template <StepOp kOp, int kTies = 0>
void scale(int ties, const StepValue* given, Accumulators<u32> acc) {
  if constexpr (kTies < kTiesInLastValue) {
    if (ties != kTies) return scale<kOp, kTies + 1>(ties, given, acc);
    const i32 shift = load<i32>(given[1].words);
    if (kOp == StepOp::kScaleWrapping && given[1].is_uniform && shift >= kLongShift) {
      return scale_high_words<kTies>(given, shift, acc);
    }
  }
  scale_with<kOp, kTies>(given, acc);
}

template <typename A, StepOp kOp = StepOp::kAdd>
void step(StepOp op, int ties, const StepValue* values, StepWords words, ReadAhead& ahead) {
  if (op != kOp) {
    if constexpr (kOp < StepOp::kScaleSaturating) {
      constexpr StepOp kNext{int(kOp) + 1};
      step<A, kNext>(op, ties, values, words, ahead);
    }
  } else if constexpr (!scales(kOp)) {
    arithmetic<kOp, A>(values, {words, ahead});
  } else if constexpr (kIsInteger<A>) {
    scale<kOp>(ties, values, {words, ahead});
  }
}

template <StepOp kOp>
i64 run_checked(const StepValue* given, Accumulators<u32> acc, Overflowed* const list) {
  Overflowed* end = list;
  update_all<u32, value_count(kOp, 0)>(
      given, acc, [&end](Words acc, const Words* values, i64 first) {
        const Words result = scales(kOp) ? acc : after_step<kOp>(acc, values);
        // An unoptimised build cannot inline through a pointer to a function.
        const auto high = [](Words a, Words b) { return high_product(a, b); };
        const Words overflows = overflow_of<kOp>(acc, values, result, high);
        if (__builtin_expect(any(overflows), 0)) {
          end = list_overflows(acc, overflows, first, end);
        }
        return result;
      });
  return end - list;
}

template <StepOp kOp = StepOp::kAdd>
i64 checked_step(StepOp op, const StepValue* values, StepWords words, ReadAhead& ahead,
                 Overflowed* list) {
  if constexpr (kOp < StepOp::kScaleTiny) {
    constexpr StepOp kNext{int(kOp) + 1};
    if (op != kOp) return checked_step<kNext>(op, values, words, ahead, list);
  }
  if constexpr (is_checked(kOp, Overflow::kKeep) && kOp != StepOp::kAddMatMul) {
    return run_checked<kOp>(values, {words, ahead}, list);
  }
  return 0;
}

template <typename A>
constexpr ChainLoops kLoops{widen<A>, narrow<A>, repeat<A>, step<A>, checked_step<>};

}  // namespace

ChainLoops chain_loops(ElementType accumulator) {
  if (accumulator == ElementType::kU32) return kLoops<u32>;
  return accumulator == ElementType::kF32 ? kLoops<float> : kLoops<double>;
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
