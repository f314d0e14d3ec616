// What a reduction's forward and backward passes have in common on a CPU.
#pragma once

#include "cpu/path.h"
#include "ops/reduce/cpu/loops.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

class ReducePass {
 protected:
  explicit ReducePass(const ReduceCall& call)
      : call_(call),
        axes_(call.axes),
        loops_(BARACUDA_FOR_THIS_CPU(reduce_loops)(call)),
        facts_(reducer_facts(call)),
        word_(byte_width(call.accumulator)),
        element_bytes_(byte_width(call.input_type)),
        elements_(call.input_elements()) {}

  // Bytes for an array of words, and for a loop's overrun. They keep vectors aligned.
  i64 padded_bytes(i64 words) const {
    return (round_up(words, kWidestVector) + kWidestVector) * word_;
  }

  char* x_at(i64 element) const { return at(call_.x, call_.input_type, element); }
  static char* at(const void* array, ElementType type, i64 element) {
    return static_cast<char*>(const_cast<void*>(array)) + element * byte_width(type);
  }

  const ReduceCall& call_;
  const CollapsedAxes<>& axes_;
  const ReduceLoops loops_;
  const ReducerFacts facts_;
  const i64 word_, element_bytes_, elements_;
};

// Where an argmax also writes the elements that it found, if anywhere.
struct Maxima {
  void* array = nullptr;
  ElementType type{};
};

void reduce_forward(const ReduceCall& call, Maxima maxima, xla::ffi::ThreadPool& threads);
void reduce_backward(const ReduceCall& call, xla::ffi::ThreadPool& threads);
Path reduce_backward_path(const ReduceCall& call);

}  // namespace baracuda::cpu
