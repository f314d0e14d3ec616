// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the targets.
#include <cmath>
#include <utility>

#include "ops/reduce/cpu/run.h"
#include "ops/reduce/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

// Kernels number some positions past the end of an axis too.
constexpr i64 kNarrowPositions = (1LL << 31) - (1 << 24);

bool finds_position(ReduceOp op) { return op == ReduceOp::kArgMax || op == ReduceOp::kArgMin; }
bool is_bitwise(ReduceOp op) { return op == ReduceOp::kAnd || op == ReduceOp::kOr; }

void read_op(const Attributes& attributes, ReduceCall& call) {
  call.op = attributes.choice("op", kReduceOps);
  call.tests_nonzero = is_one_of(attributes.text("op"), "all", "any", "count_nonzero");
  if (is_one_of(call.op, ReduceOp::kVariance, ReduceOp::kDeviation, ReduceOp::kMoments)) {
    call.ddof = attributes.real("ddof");
    require(std::isfinite(call.ddof), "ddof must be finite");
  }
}

// Returns the shape of a result, in which reduced axes have size 1.
Shape read_axes(const Attributes& attributes, const Shape& shape, ReduceCall& call) {
  const i64 rank = shape.size();
  std::vector<bool> is_reduced(rank);
  Shape kept = shape;
  for (const i64 axis : attributes.integers("axes")) {
    require(-rank <= axis && axis < 0, "axes must count back from the end of the input's shape");
    require(!is_reduced[rank + axis], "axes must be distinct");
    is_reduced[rank + axis] = true;
    kept[rank + axis] = 1;
  }

  CollapsedAxes<>& axes = call.axes = {1, 0, {}};
  if (product(shape) == 0) {
    require(product(kept) == 0 || !call.is_forward(), "a reduced axis must not be empty");
    call.batch = 0;
    return kept;
  }
  call.batch = 1;  // the kept extent since the last reduced axis
  for (i64 axis = rank - 1; axis >= 0; --axis) {
    if (!is_reduced[axis] || shape[axis] == 1) {
      call.batch *= shape[axis];
      continue;
    }
    if (call.batch > 1) axes.pair[axes.pairs++] = {1, std::exchange(call.batch, 1)};
    (axes.pairs ? axes.pair[axes.pairs - 1].reduced : axes.inner) *= shape[axis];
  }
  return kept;
}

ElementType accumulator_of(const ReduceCall& call) {
  const ElementType input = call.input_type, output = call.output_type;
  const ElementType wrapping = wrapping_accumulator(output);
  const i64 reduced = call.axes.reduced();
  if (finds_position(call.op) || (call.tests_nonzero && call.op == ReduceOp::kSum)) {
    require(can_index(output), "indices and counts must be i32 or i64");
    require(output == ElementType::kI64 || reduced - !call.tests_nonzero <= INT32_MAX,
            "an index or a count would not fit in i32");
    if (call.tests_nonzero) return reduced <= UINT32_MAX ? ElementType::kU32 : wrapping;
    require(call.axes.pairs + (call.axes.inner > 1) <= 1, "an index needs neighbouring axes");
    return ordered_accumulator(input, reduced > kNarrowPositions);
  }
  if (call.tests_nonzero) {
    require(output == ElementType::kBool, "the result of any and all must be bool");
    return wrapping;
  }
  if (call.op == ReduceOp::kMax || call.op == ReduceOp::kMin || is_bitwise(call.op)) {
    require(input == output, "the input and the output must have the same element type");
    require(!is_bitwise(call.op) || !is_float(input), "bitwise ops take no floats");
    return is_bitwise(call.op) ? wrapping : ordered_accumulator(input, false);
  }
  if (is_float(output)) {
    require(input != ElementType::kF64 || input == output, "an f64 input needs an f64 output");
    return output == ElementType::kF64 ? output : ElementType::kF32;
  }
  const bool wraps = call.op == ReduceOp::kSum || call.op == ReduceOp::kProduct;
  require(wraps && !is_float(input) && output != ElementType::kBool,
          "the output must be a float, or an integer for a sum or a product of integers");
  return wrapping;
}

void read_outputs(Arrays& arrays, const Shape& shape, ReduceCall& call) {
  for (int i = 0; i < (call.op == ReduceOp::kMoments ? 2 : 1); ++i) {
    const Array& y = arrays.take();
    require_shape("output", y, shape);
    require(i == 0 || y.type == call.output_type, "both outputs must have one element type");
    call.output_type = y.type;
    call.y[i] = y.data;
  }
  call.accumulator = accumulator_of(call);
}

void read_stats(const Array& stats, Shape shape, ReduceCall& call) {
  call.has_stats = true;
  const int count = reducer_facts(call).stats;
  require(count > 0 && is_float(call.input_type), "this reduction has no stats");
  shape.push_back(count);
  require_shape("stats", stats, shape);
  require(stats.type == call.accumulator, "stats must have the accumulator's type");
  call.stats = stats.data;
}

// It skips NaN, unless it has a mask.
void read_skipping(Request& request, const Array& x, ReduceCall& call) {
  require(is_float(x.type) && !call.tests_nonzero, "only floats can be skipped");
  call.skips_nan = request.operands.left() == 0;
  if (call.skips_nan) {
    // A position of -1 must be as wide as the result.
    if (call.output_type == ElementType::kI64) call.accumulator = ElementType::kF64;
    return require(!is_one_of(call.op, ReduceOp::kNorm2, ReduceOp::kLogSumExp, ReduceOp::kMoments),
                   "this op does not skip NaN");
  }
  const Array& mask = request.operands.take();
  require_shape("mask", mask, x.shape);
  require(mask.type == ElementType::kBool, "the mask must be bool");
  call.mask = static_cast<const u8*>(mask.data);
  call.has_mask = true;
  require(with_axis_reducer(
              call, [](auto reducer, const char*) { return kTakesMask<decltype(reducer)>; }),
          "this op takes no mask");
}

void read_optional_scratch(Arrays& results, ReduceCall& call) {
  if (results.left() == 0) return;
  call.scratch_bytes = read_scratch_words(results.take(), call.batch, call.scratch);
}

template <bool kSkips>
ReduceCall read_forward(Request& request) {
  ReduceCall call{};
  call.pass = Pass::kForward;
  read_op(request.attributes, call);
  const Array& x = request.operands.take();
  call.x = x.data;
  call.input_type = x.type;
  const Shape kept = read_axes(request.attributes, x.shape, call);
  read_outputs(request.results, kept, call);
  if (kSkips) read_skipping(request, x, call);
  if (!kSkips && request.attributes.flag("stats")) read_stats(request.results.take(), kept, call);
  read_optional_scratch(request.results, call);
  request.require_all_taken();
  return call;
}

// `like` is a tangent or a gradient of x.
void read_residuals(Arrays& operands, const Array& like, const Shape& kept, ReduceCall& call) {
  const Array& x = operands.take();
  require_shape("input", x, like.shape);
  require(x.type == like.type, "the input and its derivative must have the same element type");
  call.x = x.data;
  read_stats(operands.take(), kept, call);
}

ReduceCall read_tangent(Request& request) {
  ReduceCall call{};
  call.pass = Pass::kForward;
  read_op(request.attributes, call);
  const Array& t = request.operands.take();
  call.t = t.data;
  call.input_type = t.type;
  require(is_float(t.type) && !call.tests_nonzero && call.op != ReduceOp::kMoments,
          "this reduction has no tangent call");
  const Shape kept = read_axes(request.attributes, t.shape, call);
  const ReduceOp op = std::exchange(call.op, ReduceOp::kSum);
  read_outputs(request.results, kept, call);
  ReduceCall primal = call;
  primal.op = op;
  read_residuals(request.operands, t, kept, primal);
  call.primal_op = op;
  call.x = primal.x;
  call.stats = primal.stats;
  read_optional_scratch(request.results, call);
  request.require_all_taken();
  return call;
}

ReduceCall read_backward(Request& request) {
  ReduceCall call{};
  call.pass = Pass::kBackward;
  read_op(request.attributes, call);
  const Array& dx = request.results.take();
  call.dx = dx.data;
  call.input_type = dx.type;
  require(
      !finds_position(call.op) && !is_bitwise(call.op) && !call.tests_nonzero && is_float(dx.type),
      "this reduction has no gradient");
  const Shape kept = read_axes(request.attributes, dx.shape, call);
  read_outputs(request.operands, kept, call);
  if (!is_one_of(call.op, ReduceOp::kSum, ReduceOp::kMean)) {
    read_residuals(request.operands, dx, kept, call);
  }
  request.require_all_taken();
  return call;
}

}  // namespace

ReducerFacts reducer_facts(const ReduceCall& call) {
  return with_axis_reducer(call, [](auto reducer, const char* name) {
    using Reducer = decltype(reducer);
    constexpr int kWords = sizeof(typename Reducer::template Total<float>) / sizeof(float);
    return ReducerFacts{name, Reducer::kResults, Reducer::kStats, kWords};
  });
}

std::vector<Target> reduce_targets() {
  return {target<read_forward<false>, cpu::run_reduce, cpu::reduce_path, cuda::ReduceBackend>(
              "baracuda_reduce_v1"),
          target<read_forward<true>, cpu::run_reduce, cpu::reduce_path, cuda::ReduceBackend>(
              "baracuda_skipping_reduce_v1"),
          target<read_tangent, cpu::run_reduce, cpu::reduce_path, cuda::ReduceBackend>(
              "baracuda_reduce_tangent_v1"),
          target<read_backward, cpu::run_reduce, cpu::reduce_path, cuda::ReduceBackend>(
              "baracuda_reduce_backward_v1")};
}

}  // namespace baracuda
