// A reduction whose buffers and attributes agree: what a handler gives to a backend.
#pragma once

#include "base/element_type.h"
#include "base/pass.h"
#include "base/skipping_reducers.h"
#include "ops/reduce/collapsed_axes.h"

namespace baracuda {

enum class ReduceOp {
  kSum,
  kMean,
  kProduct,
  kMax,
  kMin,
  kNorm2,
  kLogSumExp,
  kVariance,
  kDeviation,
  kMoments,
  kArgMax,
  kArgMin,
  kAnd,
  kOr
};

// The values of the attribute `op`. The first name of each op also goes into its kernels' names.
inline constexpr Named<ReduceOp> kReduceOps[] = {{"sum", ReduceOp::kSum},
                                                 {"mean", ReduceOp::kMean},
                                                 {"prod", ReduceOp::kProduct},
                                                 {"max", ReduceOp::kMax},
                                                 {"min", ReduceOp::kMin},
                                                 {"norm2", ReduceOp::kNorm2},
                                                 {"logsumexp", ReduceOp::kLogSumExp},
                                                 {"var", ReduceOp::kVariance},
                                                 {"std", ReduceOp::kDeviation},
                                                 {"moments", ReduceOp::kMoments},
                                                 {"argmax", ReduceOp::kArgMax},
                                                 {"argmin", ReduceOp::kArgMin},
                                                 {"and", ReduceOp::kAnd},
                                                 {"or", ReduceOp::kOr},
                                                 {"all", ReduceOp::kAnd},
                                                 {"any", ReduceOp::kOr},
                                                 {"count_nonzero", ReduceOp::kSum}};

// An accumulator that keeps the order of the elements.
constexpr ElementType ordered_accumulator(ElementType type, bool is_wide) {
  using Type = ElementType;
  if (byte_width(type) == 8) return type;
  if (is_float(type)) return is_wide ? Type::kF64 : Type::kF32;
  return is_wide ? Type::kI64 : type == Type::kU32 ? type : Type::kI32;
}

// One for the sums and products of integers.
constexpr ElementType wrapping_accumulator(ElementType result) {
  return byte_width(result) == 8 ? ElementType::kU64 : ElementType::kU32;
}

struct ReduceCall {
  ReduceOp op;
  Pass pass;
  i64 batch;
  CollapsedAxes<> axes;

  ElementType input_type, output_type;  // of x and dx, and of y or dy
  ElementType accumulator;              // of 4 or 8 bytes
  bool tests_nonzero = false;           // an element stands for 1 or 0
  bool skips_nan = false, has_mask = false;
  double ddof = 0;
  // A tangent is a forward sum, whose terms come from t, x and the stats of this op.
  ReduceOp primal_op = ReduceOp::kSum;

  const void *x = nullptr, *t = nullptr;
  const u8* mask = nullptr;  // shaped as x
  void* y[2] = {};           // backward, their cotangents
  bool has_stats = false;
  void* stats = nullptr;  // accumulators, those of an output side by side
  void* dx = nullptr;

  i64 scratch_bytes = 0;  // for each sample, on a GPU
  void* scratch = nullptr;

  BARACUDA_INLINE bool is_forward() const { return pass == Pass::kForward; }
  BARACUDA_INLINE bool is_tangent() const { return primal_op != ReduceOp::kSum; }
  BARACUDA_INLINE bool is_spread() const {
    return is_one_of(op, ReduceOp::kVariance, ReduceOp::kDeviation);
  }
  BARACUDA_INLINE i64 input_elements() const { return batch * axes.elements(); }
  BARACUDA_INLINE i64 output_elements() const { return batch * axes.outputs(); }
  BARACUDA_INLINE i64 result_elements() const {
    return is_forward() ? output_elements() : input_elements();
  }
  BARACUDA_INLINE Counts counts() const {
    return {op == ReduceOp::kSum ? 1.0 : axes.reduced(), ddof};
  }

  // The call whose stats this one reads or writes.
  BARACUDA_INLINE ReduceCall primal() const {
    ReduceCall call = *this;
    if (is_tangent()) call.op = primal_op, call.has_stats = true, call.primal_op = ReduceOp::kSum;
    return call;
  }
};

// Calls body(Reducer{}, its name).
template <typename Body>
BARACUDA_INLINE auto with_axis_reducer(const ReduceCall& call, Body body) {
#define BARACUDA_REDUCER(Reducer) body(Reducer{}, #Reducer)
  if (call.has_mask && call.op == ReduceOp::kMean) return BARACUDA_REDUCER(CountingMean<false>);
  if (call.skips_nan || (call.has_mask && call.is_spread())) {
    if (call.op == ReduceOp::kSum) return BARACUDA_REDUCER(SkippingNan<PlainSum>);
    if (call.op == ReduceOp::kMean) return BARACUDA_REDUCER(CountingMean<true>);
    if (call.op == ReduceOp::kProduct) return BARACUDA_REDUCER(SkippingNan<Product>);
    if (call.op == ReduceOp::kMax) return BARACUDA_REDUCER(NanExtreme<false>);
    if (call.op == ReduceOp::kMin) return BARACUDA_REDUCER(NanExtreme<true>);
    if (call.op == ReduceOp::kArgMax) return BARACUDA_REDUCER(NanArgExtreme<false>);
    if (call.op == ReduceOp::kArgMin) return BARACUDA_REDUCER(NanArgExtreme<true>);
    if (call.op == ReduceOp::kVariance) return BARACUDA_REDUCER(NanSpread<false>);
    return BARACUDA_REDUCER(NanSpread<true>);
  }
  const bool floats = is_float(call.accumulator), tied = call.has_stats;
  const bool may_overflow =
      call.is_forward() && is_float(call.input_type) && call.input_type != ElementType::kF16;
  switch (call.op) {
    case ReduceOp::kSum:
      return floats ? BARACUDA_REDUCER(PlainMean) : BARACUDA_REDUCER(IntegerSum);
    case ReduceOp::kMean:
      return may_overflow ? BARACUDA_REDUCER(Mean) : BARACUDA_REDUCER(PlainMean);
    case ReduceOp::kProduct:
      return floats ? BARACUDA_REDUCER(Product) : BARACUDA_REDUCER(IntegerProduct);
    case ReduceOp::kMax:
      return tied ? BARACUDA_REDUCER(TiedExtreme<false>) : BARACUDA_REDUCER(Extreme<false>);
    case ReduceOp::kMin:
      return tied ? BARACUDA_REDUCER(TiedExtreme<true>) : BARACUDA_REDUCER(Extreme<true>);
    case ReduceOp::kNorm2:
      return BARACUDA_REDUCER(EuclideanNorm);
    case ReduceOp::kLogSumExp:
      return BARACUDA_REDUCER(LogSumExp);
    case ReduceOp::kVariance:
      return BARACUDA_REDUCER(Variance);
    case ReduceOp::kDeviation:
      return BARACUDA_REDUCER(StandardDeviation);
    case ReduceOp::kMoments:
      return BARACUDA_REDUCER(MeanAndVariance);
    case ReduceOp::kArgMax:
      return BARACUDA_REDUCER(ArgExtreme<false>);
    case ReduceOp::kArgMin:
      return BARACUDA_REDUCER(ArgExtreme<true>);
    case ReduceOp::kAnd:
      return BARACUDA_REDUCER(AllBits);
    case ReduceOp::kOr:
      return BARACUDA_REDUCER(AnyBits);
  }
  __builtin_unreachable();
#undef BARACUDA_REDUCER
}

struct ReducerFacts {
  const char* name;
  int results, stats, total_words;
};

ReducerFacts reducer_facts(const ReduceCall& call);

}  // namespace baracuda
