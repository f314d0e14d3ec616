#pragma once

#include "cpu/simd.h"
#include "handlers/pool_call.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// The divisors of an average for a run of windows along w, one for each channel of each window.
// The factor along w is kept from one row to the next.
template <typename A>
class Divisors {
 public:
  Divisors(const PoolCall& call, A* scratch) : call_(call), along_w_(scratch) {}

  void move_to(i64 od, i64 oh, Range<i64> run) {
    const auto& [d, h, w] = call_.windows;
    const bool fixed = call_.divisor != 0, padding = call_.count_padding;
    of_row_ =
        fixed ? A(call_.divisor) : A(d.counted_taps(od, padding) * h.counted_taps(oh, padding));
    if (run.begin == run_.begin && run.end == run_.end) return;
    run_ = run;
    if (fixed) return fill(along_w_, run.size() * call_.channels, A(1));
    for (i64 ow = run.begin; ow < run.end; ++ow) {
      fill(along_w_ + (ow - run.begin) * call_.channels, call_.channels,
           A(w.counted_taps(ow, padding)));
    }
  }

  BARACUDA_INLINE Vector<A> at(i64 i) const { return load<Vector<A>>(along_w_ + i) * of_row_; }

 private:
  const PoolCall& call_;
  A* along_w_;
  A of_row_ = 1;
  Range<i64> run_{0, 0};
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
