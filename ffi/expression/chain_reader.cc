#include "expression/chain_reader.h"

#include <algorithm>

namespace baracuda {
namespace {

using Type = ElementType;

constexpr Named<Type> kAccumulators[] = {
    {"int32", Type::kU32}, {"float32", Type::kF32}, {"float64", Type::kF64}};

bool is_byte(Type type) { return type == Type::kI8 || type == Type::kU8; }

bool fits(Type type, Type accumulator) {
  if (is_float(accumulator)) return is_float(type) && byte_width(type) <= byte_width(accumulator);
  return is_byte(type) || type == Type::kI16 || type == Type::kU16 || type == Type::kI32;
}

}  // namespace

ChainReader::ChainReader(Request& request, ChainCall& call) : request_(request), call_(call) {
  require(request.operands.left() <= kMostOperands, "too many operands");
  call.operands.reserve(request.operands.left());
  const Array& result = request.results.take();
  require(!result.shape.empty(), "the result must have an axis");
  leading_.assign(result.shape.begin(), result.shape.end() - 1);
  call.rows = product(leading_);
  call.columns = result.shape.back();
  call.result = result.data;
  call.output_type = result.type;
  call.accumulator = word_ = request.attributes.choice("accumulator", kAccumulators);
  call.wraps = request.attributes.flag("wrap");
}

int ChainReader::take_value() {
  const Array& array = take_array(1);
  const i64 size = array.shape.back();
  require(size <= call_.columns || call_.columns == 0, "an operand is longer than the result");
  require(size > 0 || call_.columns == 0, "an operand is empty");
  call_.operands.back().column_stride = size == call_.columns;
  return last();
}

Factors ChainReader::take_product() {
  const Array &a = take_array(1), &b = take_array(2);
  const i64 depth = a.shape.back();
  require(b.shape.end()[-2] == depth, "a and b must have the same inner size");
  require(b.shape.back() == call_.columns, "b must have as many columns as the result");
  require(is_float(call_.accumulator) || (is_byte(a.type) && is_byte(b.type)),
          "integer factors must be i8 or u8");
  return {last() - 1, last(), depth, {}, {}};
}

void ChainReader::take_steps(std::vector<Factors>* products) {
  const Shape ops = request_.attributes.integers("steps"),
              ties = request_.attributes.integers("ties");
  require(ops.size() == ties.size(), "steps and ties must have the same length");
  call_.steps.reserve(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    require(0 <= ops[i] && ops[i] / kOverflowUnit <= int(Overflow::kKeep), "unknown step");
    const StepOp op = StepOp(ops[i] % kOverflowUnit);
    const Overflow overflow = Overflow(ops[i] / kOverflowUnit);
    const bool wraps = overflow == Overflow::kWrap;
    const bool can_multiply = products && word_ == call_.accumulator;
    require(op <= StepOp::kAddScaled && (op != StepOp::kAddMatMul || can_multiply) &&
                (op != StepOp::kScaleTiny || !wraps) && (op != StepOp::kAddScaled || wraps),
            "unknown step");
    require(wraps || !is_float(word_), "only steps on integers can saturate");
    require(0 <= ties[i] && ties[i] <= (scales(op) ? kTiesInLastValue : 0), "unknown tie rule");
    const bool takes_integers = scales(op) || scales_in_f32(op);
    require(!takes_integers || !is_float(word_), "fixed-point steps take no floats");
    Step step{op, overflow, int(ties[i]), last() + 1};
    if (op == StepOp::kAddMatMul) {
      step.first = products->size();
      products->push_back(take_product());
    } else if (is_float_scale(op)) {
      word_ = Type::kF32;
      require(call_.operands[take_value()].type == word_, "a float scale must be f32");
      if (op == StepOp::kFloatScale) word_ = call_.accumulator;
    } else {
      for (int value = 0; value < step.values(); ++value) take_value();
    }
    call_.steps.push_back(step);
  }
  const Type widest = word_ == call_.accumulator ? word_ : Type::kF64;
  require(fits(call_.output_type, widest), "the accumulator must hold the result's type");
  request_.require_all_taken();
  collapse_rows();
}

const Array& ChainReader::take_array(size_t own_axes, size_t replaced) {
  const Array& array = request_.operands.take();
  require(array.shape.size() == leading_.size() + own_axes && replaced <= leading_.size(),
          "an operand has the wrong rank");
  require(fits(array.type, word_), "the accumulator must hold every operand's type");
  Shape strides(leading_.size());
  const size_t shared = leading_.size() - replaced;
  const i64 elements = product(array.shape);
  i64 stride = elements > 0;
  for (size_t axis = shared; axis < array.shape.size(); ++axis) stride *= array.shape[axis];
  for (size_t axis = shared; axis-- > 0 && call_.rows > 0;) {
    const i64 size = array.shape[axis];
    require(size <= leading_[axis], "an operand is longer than the result");
    require(size > 0, "an operand is empty");
    strides[axis] = size == leading_[axis] ? stride : 0;
    stride *= size;
  }
  call_.operands.push_back({array.type, array.data, elements, std::move(strides), 1});
  return array;
}

// Drops axes of size 1, and joins neighbours that every operand walks as one.
void ChainReader::collapse_rows() {
  Shape& extents = call_.row_extents;
  for (size_t axis = 0; axis < leading_.size(); ++axis) {
    const i64 size = leading_[axis];
    if (size == 1) continue;
    const auto continues = [&](const Operand& operand) {
      return operand.row_strides[extents.size() - 1] == operand.row_strides[axis] * size;
    };
    if (extents.empty() || !std::all_of(call_.operands.begin(), call_.operands.end(), continues)) {
      extents.push_back(1);
    }
    extents.back() *= size;
    for (Operand& each : call_.operands) {
      each.row_strides[extents.size() - 1] = each.row_strides[axis];
    }
  }
  require(call_.rows == 0 || extents.size() < 31, "the result has too many axes");
  for (Operand& operand : call_.operands) operand.row_strides.resize(extents.size());
}

}  // namespace baracuda
