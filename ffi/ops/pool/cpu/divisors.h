// The divisors of an average, which vary from window to window where padding is not counted.
#pragma once

#include "base/rounding.h"
#include "cpu/simd/simd.h"
#include "ops/pool/cpu/tasks.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Word i of a line is divided by factor * words[i], or by the factor alone where there are no
// words.
template <typename D>
struct Divisors {
  const D* words;
  D factor;

  BARACUDA_INLINE Divisors operator+(i64 i) const { return {words ? words + i : words, factor}; }

  // Returns divided(sums, i), the average of the vector at word i.
  BARACUDA_INLINE auto division() const {
    const bool is_exact =
        !words && binade_of(factor) == factor && D(0x1p-64) < factor && factor < D(0x1p64);
    return
        [*this, is_exact, reciprocal = inverse_of_binade(is_exact ? factor : 1)](auto sums, i64 i) {
          if constexpr (!kIsInteger<Lane<decltype(sums)>>) {
            if (is_exact) return sums * reciprocal;
          }
          return quotient(sums, words ? load_at(words + i) * factor : splat(factor));
        };
  }
};

// The counts of a run of windows along w, one for each channel, kept from one row to the next.
template <typename D>
class CountsAlongRow {
 public:
  CountsAlongRow(const PoolCall& call, i64 channels, D* scratch)
      : call_(call),
        channels_(channels),
        whole_(uncut_windows(call.windows.w, call.count_padding)),
        counts_(scratch) {}

  // For a row whose windows count `taps` along the other axes.
  Divisors<D> divisors(Range<i64> run, i64 taps) {
    const WindowAxis<i64>& w = call_.windows.w;
    if (call_.divisor != 0) return {nullptr, D(call_.divisor)};
    if (run.begin != run_.begin || run.end != run_.end) {
      run_ = run;
      for (i64 ow = run.begin, alike; ow < run.end; ow += alike) {
        alike = whole_.holds(ow) ? least(whole_.end, run.end) - ow : 1;
        fill(counts_ + (ow - run.begin) * channels_, alike * channels_,
             D(w.counted_taps(ow, call_.count_padding)));
      }
    }
    return {counts_, D(taps)};
  }

 private:
  const PoolCall& call_;
  const i64 channels_;
  const Range<i64> whole_;
  D* const counts_;
  Range<i64> run_{0, 0};
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
