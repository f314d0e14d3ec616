// The only loop of separable pooling that reads the source. One call, a *sweep*, converts a few
// rows to accumulators and merges them into a line. Lanes hold neighbouring elements of a row,
// which is contiguous in either layout.
#pragma once

#include "base/window_reducers.h"
#include "cpu/read_ahead.h"
#include "cpu/simd/conversions.h"
#include "ops/pool/cpu/lines.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Positions and strides are in elements of the source, or in words of the line.
struct Sweep {
  const void* source;
  i64 elements;  // of the whole source
  i64 first, length;
  Taps rows;
  i64 copies, copy_stride, line_stride;  // repeats of the sweep, further on
  i64 fresh_rows;                        // that no earlier sweep has read
  double p, weight;                      // an average's rows are multiplied by the weight
  const void* beside;  // the source of a derivative: x for a tangent, and else the norms
};

template <typename Line>
using SweepFunction = void (*)(const Sweep&, Line with, Line into, ReadAhead);

// Where some vectors lie, in the source's first row and in the line.
struct Offsets {
  i64 first, gap, at, line_gap;
};

// Merges kVectors vectors of each row. load(pointer) reads one.
template <typename T, typename Reducer, int kVectors, typename Line, typename Load>
BARACUDA_INLINE void sweep_vectors(const Sweep& sweep, Offsets offsets, Line with, Line into,
                                   Load load) {
  using Part = typename Line::Part;
  using Tap = typename Line::Tap;
  const Taps& rows = sweep.rows;
  const T* from = static_cast<const T*>(sweep.source) + offsets.first;
  Vector<Tap> tap = splat<Tap>(rows.first);
  const auto part_at = [&](int v) {
    return Part{Reducer::lift(load(from + v * offsets.gap), sweep.p), tap};
  };
  Part parts[kVectors];
  BARACUDA_UNROLL
  for (int v = 0; v < kVectors; ++v) parts[v] = part_at(v);
  for (i64 row = 1; row < rows.count; ++row) {
    from += rows.stride;
    tap += Tap(rows.unit);
    BARACUDA_UNROLL
    for (int v = 0; v < kVectors; ++v) parts[v] = merge_in_order<Reducer>(parts[v], part_at(v));
  }
  BARACUDA_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    if constexpr (Reducer::kAverages && !kIsInteger<T>)
      parts[v].value *= typename Line::Word(sweep.weight);
    if (with) parts[v] = merge<Reducer>(with.get(offsets.at + v * offsets.line_gap), parts[v]);
    into.set(offsets.at + v * offsets.line_gap, parts[v]);
  }
}

// These turn `values` of the source, which start at element `at`, into the terms of a derivative.
struct PlainTerms {
  template <typename T, typename V>
  BARACUDA_INLINE static V of(V values, const Sweep&, i64) {
    return values;
  }
};

template <typename Norm>
struct GradientTerms {
  template <typename T, typename V>
  BARACUDA_INLINE static V of(V dy, const Sweep& sweep, i64 at) {
    const auto* const norms = static_cast<const Lane<V>*>(sweep.beside);
    return separable_coefficient<Norm>(
        dy, load_widened<Lane<V>>(norms + at, norms + sweep.elements), sweep.p);
  }
};

template <typename Reducer>
struct TangentTerms {
  template <typename T, typename V>
  BARACUDA_INLINE static V of(V t, const Sweep& sweep, i64 at) {
    const T* const x = static_cast<const T*>(sweep.beside);
    return separable_term<Reducer>(t, load_widened<Lane<V>>(x + at, x + sweep.elements), sweep.p);
  }
};

// For the end of the source, where a whole vector would read past it.
template <typename T, typename Reducer, typename Terms, typename Line>
__attribute__((noinline, cold)) void sweep_last(const Sweep& sweep, Offsets offsets, Line with,
                                                Line into) {
  sweep_vectors<T, Reducer, 1>(sweep, offsets, with, into, [&](const T* from) {
    const T* const source = static_cast<const T*>(sweep.source);
    return Terms::template of<T>(load_widened<typename Line::Word>(from, source + sweep.elements),
                                 sweep, from - source);
  });
}

// `with`, if there is one, is merged in too, and may be `into`.
template <typename T, typename Reducer, typename Line, typename Terms = PlainTerms>
__attribute__((flatten)) void sweep_rows(const Sweep& given, Line with, Line into,
                                         ReadAhead ahead) {
  using A = typename Line::Word;
  constexpr i64 kWidth = Line::kWidth, kShortRow = 8 * kWidth;
  constexpr int kMany = kSame<Reducer, NormP> || !kSame<Terms, PlainTerms> || Reducer::kSkipsNan ||
                                kIsInteger<T> || sizeof(A) > 4
                            ? 1
                            : 4;
  const Sweep sweep = given;  // a vector store may alias the original
  const i64 readable = sweep.elements - (sweep.rows.count - 1) * sweep.rows.stride - kWidth;
  const i64 fresh_bytes = sweep.fresh_rows * sizeof(T), length = sweep.length;
  const auto load = [&](const T* from) {
    return Terms::template of<T>(load_widened<A>(from), sweep,
                                 from - static_cast<const T*>(sweep.source));
  };
  const auto offsets_of = [&](i64 copy, i64 i) -> Offsets {
    return {sweep.first + copy * sweep.copy_stride + i, kWidth, copy * sweep.line_stride + i,
            kWidth};
  };
  i64 copy = 0;
  // Short rows go several at a time.
  for (; kMany > 1 && length < kShortRow && copy + kMany <= sweep.copies &&
         offsets_of(copy + kMany - 1, length).first <= readable;
       copy += kMany) {
    ahead.advance(kMany * length * fresh_bytes);
    for (i64 i = 0; i < length; i += kWidth) {
      const Offsets first = offsets_of(copy, i);
      sweep_vectors<T, Reducer, kMany>(
          sweep, {first.first, sweep.copy_stride, first.at, sweep.line_stride}, with, into, load);
    }
  }
  for (; copy < sweep.copies; ++copy) {
    const i64 safe = least(length, readable - offsets_of(copy, 0).first);
    i64 i = 0;
    for (; kMany > 1 && i + kMany * kWidth <= safe; i += kMany * kWidth) {
      ahead.advance(kMany * kWidth * fresh_bytes);
      sweep_vectors<T, Reducer, kMany>(sweep, offsets_of(copy, i), with, into, load);
    }
    for (; i < safe; i += kWidth) {
      ahead.advance(least(length - i, kWidth) * fresh_bytes);
      sweep_vectors<T, Reducer, 1>(sweep, offsets_of(copy, i), with, into, load);
    }
    for (; i < length; i += kWidth)
      sweep_last<T, Reducer, Terms>(given, offsets_of(copy, i), with, into);
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
