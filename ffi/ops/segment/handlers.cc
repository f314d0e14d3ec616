// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the targets.
#include <algorithm>

#include "expression/reader.h"
#include "ops/segment/cpu/run.h"
#include "ops/segment/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

constexpr i64 kMostMovedBytes = 32;  // of a row that is sorted itself

// The axes before the last few.
Shape batch_of(const Array& array, size_t core_rank) {
  require(array.shape.size() >= core_rank, "an array has too few axes");
  return {array.shape.begin(), array.shape.end() - core_rank};
}

Shape extended(Shape batch, const Shape& core) {
  batch.insert(batch.end(), core.begin(), core.end());
  return batch;
}

RowNumbers read_row_numbers(const char* name, const Array& array, const Shape& shape, i64 rows) {
  require_shape(name, array, shape);
  require(array.type == ElementType::kI64 || (array.type == ElementType::kI32 && rows <= INT32_MAX),
          "numbers of rows must be i64, or i32 if they fit");
  return {array.data, array.type == ElementType::kI64};
}

void check_segments(i64 segments) {
  require(0 <= segments && segments <= INT32_MAX, "there must be from 0 to 2^31 - 1 segments");
}

const i32* read_ids(const Array& ids, const Shape& shape, i64 segments) {
  require_shape("ids", ids, shape);
  require(ids.type == ElementType::kI32, "ids must be i32");
  check_segments(segments);
  return static_cast<const i32*>(ids.data);
}

GroupCall read_group(Request& request) {
  GroupCall call{};
  const Array &ids = request.operands.take(), &starts = request.results.take();
  const Shape batch = batch_of(starts, 1);
  require(batch_of(ids, 1) == batch, "the ids and the starts must have the same batch");
  call.batch = product(batch);
  call.rows = ids.shape.back();
  call.segments = starts.shape.back() - 1;
  call.ids = read_ids(ids, ids.shape, call.segments);
  call.starts = read_row_numbers("starts", starts, starts.shape, call.rows);
  if (request.operands.left() > 0) {
    const Array &values = request.operands.take(), &sorted = request.results.take();
    require(batch_of(values, 1) == ids.shape, "values must have a row for each id");
    require_shape("sorted values", sorted, values.shape);
    require(sorted.type == values.type, "sorting must keep the type of the values");
    call.row_bytes = product({values.shape.back(), byte_width(values.type)});
    require(call.row_bytes <= kMostMovedBytes, "a row of values may have at most 32 bytes");
    call.values = values.data;
    call.sorted = sorted.data;
  } else if (request.results.left() > 0) {
    const Array& order = request.results.take();
    require(order.type == starts.type, "the order and the starts must have the same type");
    call.sorted = read_row_numbers("order", order, ids.shape, call.rows).data;
    call.row_bytes = byte_width(order.type);
  }
  if (request.results.left() > 0) {
    call.scratch_bytes = read_scratch_words(request.results.take(), call.batch, call.scratch);
  }
  request.require_all_taken();
  return call;
}

ElementType accumulator_of(const ReduceCall& call) {
  const ElementType input = call.input_type, output = call.output_type;
  if (is_float(input)) {
    const ElementType wide = ordered_accumulator(input, false);
    require(output == input || output == wide, "y must have the type of x, or f32 for a half type");
    return wide;
  }
  require(input == output && byte_width(input) >= 4, "integers must keep a type of 32 or 64 bits");
  if (is_one_of(call.op, ReduceOp::kMax, ReduceOp::kMin)) return input;
  require(is_one_of(call.op, ReduceOp::kSum, ReduceOp::kProduct), "this op takes only floats");
  return wrapping_accumulator(input);
}

ReduceOp read_op(const Request& request) {
  const ReduceOp op = request.attributes.choice("op", kReduceOps);
  require(is_one_of(request.attributes.text("op"), "sum", "mean", "prod", "max", "min", "logsumexp",
                    "var", "std"),
          "segments have no such op");
  return op;
}

SegmentCall read_arrays(ReduceOp op, Pass pass, const Array& x, const Array& y) {
  SegmentCall call{};
  ReduceCall& reduction = call.reduction;
  reduction.pass = pass;
  reduction.op = op;
  const Shape batch = batch_of(x, 2);
  require(batch_of(y, 2) == batch, "the input and the output must have the same batch");
  call.batch = product(batch);
  call.rows = x.shape.end()[-2];
  call.segments = y.shape.end()[-2];
  call.width = x.shape.back();
  require_shape("output", y, extended(batch, {call.segments, call.width}));
  reduction.input_type = x.type;
  reduction.output_type = y.type;
  reduction.accumulator = accumulator_of(reduction);
  reduction.y[0] = y.data;
  return call;
}

void read_stats(Arrays& arrays, const Array& y, SegmentCall& call) {
  call.reduction.has_stats = true;
  const int count = reducer_facts(call.reduction).stats;
  require(0 < count && count <= kMostSegmentStats && is_float(y.type), "this op has no stats");
  // A caller that has divided dy by the sum of exponentials leaves out that stat.
  const bool is_divided = !call.reduction.is_forward() &&
                          call.reduction.op == ReduceOp::kLogSumExp && arrays.left() == 1;
  call.stat_count = count - is_divided;
  for (int i = 0; i < call.stat_count; ++i) {
    const Array& stat = arrays.take();
    require_shape("stat", stat, y.shape);
    require(stat.type == call.reduction.accumulator, "stats must have the accumulator's type");
    call.stats[i] = stat.data;
  }
}

// `order` is null for sorted rows. It takes all that is left of the request.
void read_places(Request& request, const Array& x, const Array& starts, const Array* order,
                 SegmentCall& call) {
  check_segments(call.segments);
  call.reduction.x = x.data;
  call.starts =
      read_row_numbers("starts", starts, extended(batch_of(x, 2), {call.segments + 1}), call.rows);
  call.is_sorted = !order;
  if (order) {
    require(order->type == starts.type, "the order and the starts must have the same type");
    call.order = read_row_numbers("order", *order, batch_of(x, 1), call.rows);
  }
  if (request.results.left() > 0) {
    call.reduction.scratch_bytes =
        read_scratch_words(request.results.take(), call.batch, call.reduction.scratch);
  }
  request.require_all_taken();
}

SegmentCall read_grouped(Request& request, const Array& x, const Array& starts,
                         const Array* order) {
  const Array& y = request.results.take();
  SegmentCall call = read_arrays(read_op(request), Pass::kForward, x, y);
  if (request.attributes.flag("stats")) read_stats(request.results, y, call);
  read_places(request, x, starts, order, call);
  return call;
}

SoftmaxCall read_softmax(Request& request) {
  const Array &x = request.operands.take(), &y = request.results.take();
  require(is_float(x.type), "a softmax takes only floats");
  const auto like_x = [&x](const char* name, const Array& array) {
    require_shape(name, array, x.shape);
    require(array.type == x.type, "the arrays of a softmax must have one type");
    return array.data;
  };
  like_x("output", y);
  SoftmaxCall call{read_arrays(ReduceOp::kLogSumExp, Pass::kForward, x, y), nullptr, 1};
  if (request.attributes.flag("gradient")) {
    call.dy = like_x("dy", request.operands.take());
    call.inputs = 2;
  }
  const Array& starts = request.operands.take();
  require(batch_of(starts, 1) == batch_of(x, 2),
          "the input and the starts must have the same batch");
  call.segments = starts.shape.back() - 1;
  read_places(request, x, starts, request.operands.left() > 0 ? &request.operands.take() : nullptr,
              call);
  return call;
}

SegmentCall read_forward(Request& request) {
  const Array &x = request.operands.take(), &starts = request.operands.take();
  return read_grouped(request, x, starts,
                      request.operands.left() > 0 ? &request.operands.take() : nullptr);
}

void check_producer(const Expression& producer) {
  const AxisSet rows = producer.reduced;
  require(!producer.nodes.empty() && producer.nodes.back().op == Op::kReduceMax,
          "a producer must end in the reduce_max that marks its value");
  require(producer.across == 0 && ((rows + (rows & -rows)) & rows) == 0,
          "the rows of a producer must be neighbouring axes");
  require(std::none_of(producer.nodes.begin(), producer.nodes.end() - 1,
                       [](const Node& node) { return node.stage > 0; }),
          "a producer may have no other reduction");
  for (const View& view : producer.views) {
    require(view.gathers() || !view.overhangs, "only a gather may overhang in a producer");
  }
}

FusedSegmentCall read_fused(Request& request) {
  const Array& starts = request.operands.take();
  const Array* const order = request.attributes.flag("sorted") ? nullptr : &request.operands.take();
  FusedSegmentCall call{{}, read_expression(request, 0)};
  const Expression& producer = call.producer;
  check_producer(producer);
  Array x = starts;
  x.type = producer.nodes.back().type;
  x.shape = extended(batch_of(starts, 1),
                     {producer.size(producer.reduced), producer.size(call.column_axes())});
  x.data = nullptr;
  require(product(x.shape) == producer.result_elements(),
          "the producer and the starts must have the same batch");
  static_cast<SegmentCall&>(call) = read_grouped(request, x, starts, order);
  return call;
}

SegmentCall read_extremes(Request& request) {
  const Array &x = request.operands.take(), &y = request.results.take();
  SegmentCall call = read_arrays(read_op(request), Pass::kForward, x, y);
  require(is_one_of(call.reduction.op, ReduceOp::kMax, ReduceOp::kMin), "op must be max or min");
  require(byte_width(y.type) == 4, "y must have a type of 32 bits");
  call.reduction.x = x.data;
  call.ids = read_ids(request.operands.take(), batch_of(x, 1), call.segments);
  request.require_all_taken();
  return call;
}

SegmentCall read_backward(Request& request) {
  const Array &dy = request.operands.take(), &dx = request.results.take();
  SegmentCall call = read_arrays(read_op(request), Pass::kBackward, dx, dy);
  require(is_float(dx.type), "integers have no gradient");
  call.reduction.dx = dx.data;
  call.ids = read_ids(request.operands.take(), batch_of(dx, 1), call.segments);
  if (call.reduction.op != ReduceOp::kSum) {
    const Array& x = request.operands.take();
    require_shape("input", x, dx.shape);
    require(x.type == dx.type, "the input and its gradient must have the same element type");
    call.reduction.x = x.data;
    read_stats(request.operands, dy, call);
  }
  request.require_all_taken();
  return call;
}

}  // namespace

std::vector<Target> segment_targets() {
  using cuda::SegmentBackend;
  return {
      target<read_group, cpu::run_group, cpu::group_path, cuda::GroupBackend>("baracuda_group_v1"),
      target<read_forward, cpu::reduce_segments, cpu::segments_path, SegmentBackend>(
          "baracuda_segment_v1"),
      target<read_fused, cpu::reduce_fused_segments, cpu::fused_segments_path,
             cuda::FusedSegmentBackend>("baracuda_fused_segment_v1"),
      target<read_softmax, cpu::softmax_segments, cpu::softmax_path, cuda::SoftmaxBackend>(
          "baracuda_segment_softmax_v1"),
      target<read_extremes, cpu::find_extremes, cpu::extremes_path, cuda::ExtremesBackend>(
          "baracuda_segment_extremes_v1"),
      target<read_backward, cpu::spread_segments, cpu::spread_path, SegmentBackend>(
          "baracuda_segment_backward_v1")};
}

}  // namespace baracuda
