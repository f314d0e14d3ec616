// The words of one row, as the Inputs of a total (base/totals.h). Every lane of a result holds the
// same number: that of the whole row.
#pragma once

#include "cpu/simd/simd.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// On every instruction set, a row is dealt out to the lanes of 128 bytes, which then merge by
// halves.
// Without kIsUnrolled it is slower, but gives the same bits and compiles far sooner.
template <typename A, bool kIsUnrolled, bool kHasFactors = false>
struct RowInputs {
  using V = Vector<A>;
  static constexpr int kVectors = 128 / kVectorBytes;
  static constexpr int kCount = 64;  // the most that a product may be given at once

  const A *words, *factors;
  i64 present;
  V values[1];  // the first word

  BARACUDA_INLINE RowInputs(const A* words, i64 count, const A* factors = nullptr)
      : words(words), factors(factors), present(count), values{splat(load<A>(words))} {}

  BARACUDA_INLINE RowInputs first_few() const { return *this; }

  BARACUDA_INLINE V at(i64 i) const {
    return kHasFactors ? load_at(words + i) * load_at(factors + i) : load_at(words + i);
  }

  template <typename Combiner, size_t kHalf, size_t... kLane>
  BARACUDA_INLINE static V merge_lanes(V part, std::index_sequence<kLane...> lanes) {
    if constexpr (kHalf == 0) {
      return shuffled<0 * kLane...>(part, part);
    } else {
      return merge_lanes<Combiner, kHalf / 2>(
          Combiner::combine(part, shuffled<(kLane ^ kHalf)...>(part, part)), lanes);
    }
  }

  template <typename Combiner>
  BARACUDA_INLINE static V merged(V (&parts)[kVectors]) {
    BARACUDA_UNROLL
    for (int half = kVectors / 2; half > 0; half /= 2) {
      BARACUDA_UNROLL
      for (int k = 0; k < half; ++k) parts[k] = Combiner::combine(parts[k], parts[k + half]);
    }
    return merge_lanes<Combiner, kLanes<A> / 2>(parts[0], std::make_index_sequence<kLanes<A>>{});
  }

  template <typename Combiner, typename Term>
  BARACUDA_INLINE V reduce(V absent, Term term) const {
    V parts[kVectors];
    BARACUDA_UNROLL
    for (V& part : parts) part = absent;
    const auto absorb_last = [&](V& part, i64 i) __attribute__((always_inline)) {
      using Position = IntegersLike<V>;
      part = select(lane_numbers<Position>() < Lane<Position>(present - i),
                    Combiner::combine(part, term(at(i))), part);
    };
    i64 i = 0;
    if constexpr (kIsUnrolled) {
      for (; i + kVectors * kLanes<A> <= present; i += kVectors * kLanes<A>) {
        BARACUDA_UNROLL
        for (int k = 0; k < kVectors; ++k) {
          parts[k] = Combiner::combine(parts[k], term(at(i + k * kLanes<A>)));
        }
      }
      BARACUDA_UNROLL
      for (int k = 0; k < kVectors; ++k, i += kLanes<A>) {
        if (i < present) absorb_last(parts[k], i);
      }
    } else {
#pragma GCC unroll 1
      for (; i < present; i += kLanes<A>) absorb_last(parts[u64(i) / kLanes<A> % kVectors], i);
    }
    return merged<Combiner>(parts);
  }

  template <typename Term>
  BARACUDA_INLINE V sum(Term term) const {
    return reduce<Addition>(V{}, term);
  }

  template <typename Term>
  BARACUDA_INLINE V sum_of_squares(Term term) const {
    return sum([term](V x) { return term(x) * term(x); });
  }
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
