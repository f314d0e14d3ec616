// What a reduction's forward and backward passes have in common on a CPU.
#pragma once

#include <cstring>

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
        elements_(call.input_elements()),
        stats_(reducer_facts(call.primal()).stats),
        fields_(facts_.results + stats_ + bool(loops_.tangent.find_centres)) {}

  // The outputs whose runs lie side by side.
  i64 neighbours() const { return axes_.pairs ? axes_.pair[0].kept : call_.batch; }

  // Bytes for an array of words, and for a loop's overrun. They keep vectors aligned.
  i64 padded_bytes(i64 words) const {
    return (round_up(words, kWidestVector) + kWidestVector) * word_;
  }

  char* x_at(i64 element) const { return at(call_.x, call_.input_type, element); }
  static char* at(const void* array, ElementType type, i64 element) {
    return static_cast<char*>(const_cast<void*>(array)) + element * byte_width(type);
  }

  // Neighbouring outputs that each serve `run` lanes, less `skipped` for the first. The lanes
  // repeat with a period.
  struct LaneOutputs {
    i64 first, run, skipped, period;
  };

  // Fills `count` lanes with the coefficients of a derivative. Both tables have `fields_` rows.
  void broadcast_coefficients(LaneOutputs lanes, i64 count, Table coefficients,
                              Table staging) const {
    const auto [output, run, skipped, period] = lanes;
    const i64 once = least(count, period), outputs = ceil_div(skipped + once, run);
    const Table given = run == 1 ? coefficients : staging;
    for (int i = 0; i < facts_.results && !call_.is_tangent(); ++i) {
      loops_.widen_dy(at(call_.y[i], call_.output_type, output), outputs, given[i]);
    }
    with_bits(word_, [&, output = output](auto bits) {
      const auto* const stats = static_cast<const decltype(bits)*>(call_.stats) + output * stats_;
      for (i64 i = 0, stride = stats_; i < stride; ++i) {
        char* const words = given[facts_.results + i];
        for (i64 o = 0; o < outputs; ++o) {
          std::memcpy(words + o * sizeof bits, stats + o * stride + i, sizeof bits);
        }
      }
    });
    loops_.to_coefficients(given, outputs, call_.primal().counts());
    if (loops_.tangent.find_centres) {
      loops_.tangent.find_centres(at(call_.t, call_.input_type, axes_.first_element_of(output)),
                                  axes_.inner, axes_.offset_of_last(), outputs, given[fields_ - 1]);
    }
    for (int i = 0; i < fields_; ++i) {
      if (run > 1) loops_.repeat(given[i], run, skipped, once, coefficients[i]);
      for (i64 done = once; done < count; done *= 2) {
        std::memcpy(coefficients[i] + done * word_, coefficients[i],
                    least(done, count - done) * word_);
      }
    }
  }

  const ReduceCall& call_;
  const CollapsedAxes<>& axes_;
  const ReduceLoops loops_;
  const ReducerFacts facts_;
  const i64 word_, element_bytes_, elements_;
  const i64 stats_, fields_;  // of a derivative, for each output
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
