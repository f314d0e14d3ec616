// Steps on integers run in 32 bits. If one of them does not wrap and may overflow, it is checked,
// and the whole chain is lowered a second time, in 64 bits, after a kExactly.
#include "expression/chain_lowering.h"

#include <algorithm>

namespace baracuda {
namespace {

using Type = ElementType;

constexpr i64 kLowestWord = -(1LL << 31), kHighestWord = ~kLowestWord;

// A scale never needs checking: the wrapping form is given only where no int32 can overflow it.
bool needs_checking(const Step& step) {
  return step.overflow != Overflow::kWrap &&
         !is_one_of(step.op, StepOp::kMin, StepOp::kMax, StepOp::kScaleWrapping,
                    StepOp::kScaleSaturating, StepOp::kFloatScale, StepOp::kScaleToFloat);
}

class Lowering {
 public:
  Lowering(const ChainCall& chain, bool is_on_product)
      : chain_(chain),
        is_on_product_(is_on_product),
        word_(is_float(chain.accumulator) ? chain.accumulator : Type::kI32) {}

  Expression lower() {
    expression_.extents = chain_.row_extents;
    expression_.extents.push_back(chain_.columns);
    expression_.nodes.reserve(16 + 12 * chain_.steps.size());
    add_buffers();
    const std::vector<Step>& steps = chain_.steps;
    // The checks of a single element would have no axis to vary along.
    const auto needs_64_bits = [this](const Step& step) {
      return step.op == StepOp::kScaleTiny ||
             (needs_checking(step) && chain_.result_elements() == 1);
    };
    if (std::none_of(steps.begin(), steps.end(), needs_64_bits)) {
      store(in_words());
      if (std::none_of(steps.begin(), steps.end(), needs_checking)) return std::move(expression_);
      add(Op::kExactly, Type::kBool, {});
    }
    const int wide = in_64_bits();
    store(is_float(type_of(wide)) ? wide : convert(saturated(wide), Type::kI32));
    return std::move(expression_);
  }

 private:
  void add_buffers() {
    expression_.buffers.reserve(chain_.operands.size() + 1);
    expression_.views.reserve(chain_.operands.size() + 1);
    view_of_.assign(chain_.operands.size(), -1);
    for (const Operand& operand : chain_.operands) {
      expression_.buffers.push_back(
          {operand.type, const_cast<void*>(operand.data), operand.elements});
    }
    const Shape& extents = expression_.extents;
    View result{int(chain_.operands.size()), 0, Shape(extents.size())};
    for (i64 axis = extents.size(), stride = 1; axis-- > 0; stride *= extents[axis]) {
      result.strides[axis] = extents[axis] > 1 ? stride : 0;
    }
    expression_.views.push_back(std::move(result));
    expression_.buffers.push_back({chain_.output_type, chain_.result, chain_.result_elements()});
  }

  int add(Op op, Type type, NodeNumbers arguments, i64 immediate = 0) {
    expression_.nodes.push_back({op, type, arguments, immediate});
    return expression_.nodes.size() - 1;
  }

  Type type_of(int node) const { return expression_.nodes[node].type; }

  int apply(Op op, NodeNumbers arguments) {
    const Type type = type_of(arguments[0]);
    return add(op, type, arguments);
  }

  int convert(int node, Type type) {
    return type_of(node) == type ? node : add(Op::kConvert, type, {node});
  }

  int constant(i64 value, Type type) {
    return add(Op::kConstant, type, {}, type == Type::kI32 ? u32(value) : value);
  }

  int load(int number, Type type) {
    const Operand& operand = chain_.operands[number];
    if (view_of_[number] < 0) {
      view_of_[number] = expression_.views.size();
      View& view = expression_.views.emplace_back(View{number, 0, operand.row_strides});
      view.strides.push_back(chain_.columns > 1 ? operand.column_stride : 0);
    }
    return convert(add(Op::kLoad, word_type(operand.type), {}, view_of_[number]), type);
  }

  int product(int number, Type type) { return convert(add(Op::kProduct, word_, {}, number), type); }
  int source(Type type) { return is_on_product_ ? product(0, type) : load(0, type); }

  // A scale's last value is always its rule for ties.
  std::vector<int> values_of(const Step& step, Type type) {
    if (step.op == StepOp::kAddMatMul) return {product(step.first, type)};
    if (is_float_scale(step.op)) type = Type::kF32;
    std::vector<int> values;
    values.reserve(step.values() + 2);
    for (int i = 0; i < step.values(); ++i) values.push_back(load(step.first + i, type));
    if (scales(step.op) && step.ties != kTiesInLastValue) {
      values.push_back(constant(step.ties, type));
    }
    return values;
  }

  int clamp(int node, i64 lowest, i64 highest) {
    return apply(Op::kClamp,
                 {node, constant(lowest, type_of(node)), constant(highest, type_of(node))});
  }

  int saturated(int node) { return clamp(node, kLowestWord, kHighestWord); }

  int in_words() {
    int acc = source(word_);
    const std::vector<Step>& steps = chain_.steps;
    for (size_t i = 0; i < steps.size(); ++i) {
      std::vector<int> values = values_of(steps[i], type_of(acc));
      const bool clamps = type_of(acc) == Type::kI32 && steps[i].op == StepOp::kMax &&
                          i + 1 < steps.size() && steps[i + 1].op == StepOp::kMin;
      acc = clamps ? apply(Op::kClamp, {acc, values[0], values_of(steps[++i], word_)[0]})
                   : word_step(steps[i], acc, std::move(values));
    }
    return acc;
  }

  // A conversion to an integer saturates.
  int float_scale(const Step& step, int acc, int scale) {
    const int scaled = apply(Op::kMultiply, {convert(acc, Type::kF32), scale});
    if (step.op == StepOp::kScaleToFloat) return scaled;
    const int rounded = apply(Op::kRoundEven, {scaled});
    if (step.overflow != Overflow::kWrap) return convert(rounded, Type::kI32);
    const int low = apply(Op::kRemainder, {rounded, constant(bit_cast<u32>(0x1p32f), Type::kF32)});
    return convert(convert(low, Type::kI64), Type::kI32);
  }

  int word_step(const Step& step, int acc, std::vector<int> values) {
    const bool is_checked = needs_checking(step);
    const Op sum = is_checked ? Op::kCheckedAdd : Op::kAdd;
    const Op difference = is_checked ? Op::kCheckedSubtract : Op::kSubtract;
    const Op times = is_checked ? Op::kCheckedMultiply : Op::kMultiply;
    switch (step.op) {
      case StepOp::kAdd:
      case StepOp::kAddMatMul:
        return apply(sum, {acc, values[0]});
      case StepOp::kSub:
        return apply(difference, {acc, values[0]});
      case StepOp::kSubFrom:
        return apply(difference, {values[0], acc});
      case StepOp::kMul:
        return apply(times, {acc, values[0]});
      case StepOp::kMin:
        return apply(Op::kMinimum, {acc, values[0]});
      case StepOp::kMax:
        return apply(Op::kMaximum, {acc, values[0]});
      case StepOp::kAddOuter:
        return apply(sum, {acc, apply(times, {values[0], values[1]})});
      case StepOp::kFloatScale:
      case StepOp::kScaleToFloat:
        return float_scale(step, acc, values[0]);
      case StepOp::kAddScaled:
        return apply(Op::kAddScaled, {acc, values[0], values[1], values[2], values[3]});
      default:
        NodeNumbers arguments{acc};
        for (const int value : values) arguments.push_back(value);
        return apply(step.op == StepOp::kScaleWrapping ? Op::kScale : Op::kScaleSaturating,
                     arguments);
    }
  }

  int in_64_bits() {
    int acc = source(Type::kI64);
    for (const Step& step : chain_.steps) {
      if (scales_in_f32(step.op) || is_float(type_of(acc))) {
        const Type type = is_float(type_of(acc)) ? Type::kF32 : Type::kI32;
        acc = is_float_scale(step.op) ? acc : convert(acc, type);
        acc = word_step(step, acc, values_of(step, type));
        if (!is_float(type_of(acc))) acc = convert(acc, Type::kI64);
        continue;
      }
      acc = wide_step(step.op, acc, values_of(step, Type::kI64));
      if (step.overflow == Overflow::kSaturate) acc = saturated(acc);
      if (step.overflow == Overflow::kWrap) acc = convert(convert(acc, Type::kI32), Type::kI64);
    }
    return acc;
  }

  int wide_step(StepOp op, int acc, const std::vector<int>& values) {
    const int value = values[0];
    switch (op) {
      case StepOp::kAdd:
      case StepOp::kAddMatMul:
        return apply(Op::kWideAdd, {acc, value});
      case StepOp::kSub:
        return apply(Op::kWideAdd, {acc, apply(Op::kNegate, {value})});
      case StepOp::kSubFrom:
        return apply(Op::kWideAdd, {apply(Op::kNegate, {acc}), value});
      case StepOp::kMul: {
        const int zero = constant(0, Type::kI64);
        return apply(Op::kWideScale, {acc, value, zero, zero});
      }
      case StepOp::kMin:
        return apply(Op::kMinimum, {acc, value});
      case StepOp::kMax:
        return apply(Op::kMaximum, {acc, value});
      case StepOp::kAddOuter:
        return apply(Op::kWideAdd, {acc, apply(Op::kMultiply, {value, values[1]})});
      case StepOp::kScaleWrapping:
        return apply(Op::kWideScale, {acc, value, values[1], values[2]});
      default: {
        const int high = apply(Op::kShiftLeft, {values[2], constant(32, Type::kI64)});
        const int low = apply(Op::kAnd, {value, constant(0xffffffff, Type::kI64)});
        const int multiplier = apply(Op::kOr, {high, low});
        return apply(Op::kAdd,
                     {apply(Op::kWideScale, {acc, multiplier, values[1], values[4]}), values[3]});
      }
    }
  }

  void store(int acc) {
    const Type output = chain_.output_type;
    if (output != word_type(output) && word_ == Type::kF64) {  // so that it rounds once
      acc = add(Op::kNarrow, word_, {acc}, int(output));
    } else if (output != word_type(output) && type_of(acc) == Type::kI32 && !chain_.wraps) {
      acc = clamp(acc, range_of(output).begin, range_of(output).end - 1);
    }
    apply(Op::kStore, {convert(acc, word_type(output))});
  }

  const ChainCall& chain_;
  const bool is_on_product_;
  const Type word_;
  Expression expression_;     // whose first view is the result's
  std::vector<int> view_of_;  // each operand
};

}  // namespace

Expression lower_chain(const ChainCall& chain, bool is_on_product) {
  return Lowering(chain, is_on_product).lower();
}

}  // namespace baracuda
