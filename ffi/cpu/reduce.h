// What the two passes of a reduction share on a CPU.
#pragma once

#include "cpu/kernels.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

class ReducePass {
 protected:
  explicit ReducePass(const ReduceCall& call)
      : call_(call),
        axes_(call.axes),
        steps_(kernels().reduce_steps(call)),
        facts_(reducer_facts(call)),
        word_(byte_width(call.accumulator)),
        elements_(call.input_elements()) {}

  // Bytes for an array of words, with room for a step's reach. They keep vectors aligned.
  i64 room_for(i64 words) const { return (round_up(words, kReach) + kReach) * word_; }

  char* x_at(i64 element) const { return at(call_.x, call_.input_type, element); }
  static char* at(const void* array, ElementType type, i64 element) {
    return static_cast<char*>(const_cast<void*>(array)) + element * byte_width(type);
  }

  // Whether steps can use an array of the input's type in place, up to that element.
  bool serves_as_words(i64 end) const {
    return call_.input_type == call_.accumulator && !call_.tests_nonzero &&
           end + kReach <= elements_;
  }

  // Elements of x as words: in place, or else in `staging`.
  char* words_of_x(i64 first, i64 count, char* staging) const {
    if (serves_as_words(first + count)) return x_at(first);
    steps_.widen_x(x_at(first), count, staging);
    return staging;
  }

  const ReduceCall& call_;
  const FoldedAxes<>& axes_;
  const ReduceSteps steps_;
  const ReducerFacts facts_;
  const i64 word_, elements_;
};

void reduce_backward(const ReduceCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
