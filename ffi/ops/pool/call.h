// A pool whose buffers and attributes agree: what the handler gives to a backend.
// Arrays are (batch, d, h, w, channels). With channels first, they are part of the batch.
#pragma once

#include "base/element_type.h"
#include "base/pass.h"
#include "base/window_reducers.h"
#include "ops/pool/window.h"

namespace baracuda {

enum class PoolOp { kMax, kMin, kAbsMax, kAverage, kSumSquares, kNorm1, kNorm2, kNormP };

// Calls body(Reducer{}, its name). Order is Largest or LargestNumber, for the ops that select.
template <typename Order, typename Body>
BARACUDA_INLINE constexpr auto with_window_reducer(PoolOp op, Body body) {
  switch (op) {
    case PoolOp::kMax:
      return body(Max<Order>{}, "Max");
    case PoolOp::kMin:
      return body(Min<Order>{}, "Min");
    case PoolOp::kAbsMax:
      return body(AbsMax<Order>{}, "AbsMax");
    case PoolOp::kAverage:
      return body(Average{}, "Average");
    case PoolOp::kSumSquares:
      return body(SumSquares{}, "SumSquares");
    case PoolOp::kNorm1:
      return body(Norm1{}, "Norm1");
    case PoolOp::kNorm2:
      return body(Norm2{}, "Norm2");
    case PoolOp::kNormP:
      return body(NormP{}, "NormP");
  }
  __builtin_unreachable();
}

// What a window reducer says of itself, for code that has only a PoolOp.
struct PoolOpFacts {
  const char* reducer;
  bool selects, scales, has_slope;

  struct Of {
    template <typename Reducer>
    BARACUDA_INLINE constexpr PoolOpFacts operator()(Reducer, const char* name) const {
      return {name, Reducer::kSelects, Reducer::kScales, Reducer::kHasSlope};
    }
  };
};

inline constexpr i64 kPartialBytes = 16;  // of an entry of GPU scratch
inline constexpr i64 kMostPieces = 1024;

struct PoolCall {
  PoolOp op;
  Pass pass;
  i64 batch, channels;
  Windows<i64> windows;

  ElementType input_type, output_type;  // of x or dx, and of y or dy
  ElementType accumulator;              // f32, f64 or i64

  bool skips_nan = false;
  bool count_padding = false;
  double divisor = 0;  // 0: each window divides by its own count
  double p = 0;

  bool is_tangent = false;  // it runs forward, and reads what a backward pass reads

  const void* source = nullptr;    // x or its tangent, or dy
  void* result = nullptr;          // y or its tangent, or dx
  const void* x = nullptr;         // for a derivative, where the reducer has a slope
  const float* samples = nullptr;  // (batch, channels, fractional axes)

  Saved saves = Saved::kNothing;
  ElementType saved_type = ElementType::kU8;
  void* saved = nullptr;  // shaped as y; a derivative reads it

  i64 pieces = 1;  // into which a GPU cuts each window
  void* partials = nullptr;

  BARACUDA_INLINE bool is_forward() const { return pass == Pass::kForward; }
  BARACUDA_INLINE bool is_derivative() const { return is_tangent || !is_forward(); }
  BARACUDA_INLINE PoolOpFacts facts() const {
    return with_window_reducer<Largest>(op, PoolOpFacts::Of{});
  }
  BARACUDA_INLINE bool selects() const { return facts().selects; }
  BARACUDA_INLINE bool scales() const { return facts().scales; }
  BARACUDA_INLINE bool reads_x() const { return is_derivative() && facts().has_slope; }

  BARACUDA_INLINE i64 input_elements() const { return batch * channels * windows.inputs(); }
  BARACUDA_INLINE i64 output_elements() const { return batch * channels * windows.outputs(); }
  BARACUDA_INLINE i64 result_elements() const {
    return is_forward() ? output_elements() : input_elements();
  }
};

}  // namespace baracuda
