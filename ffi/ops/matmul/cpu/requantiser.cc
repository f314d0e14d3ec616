#include "ops/matmul/cpu/requantiser.h"

#include <algorithm>
#include <cmath>

#include "base/floats.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kFewestRows = 32;
constexpr i64 kLargestZeroPoint = 1 << 10;  // so that few results are near a tie in f32

bool is_scale(const Step& step) {
  return is_one_of(step.op, StepOp::kScaleWrapping, StepOp::kFloatScale);
}

size_t place_of_scale(const MatmulCall& call) {
  return std::find_if(call.steps.begin(), call.steps.end(), is_scale) - call.steps.begin();
}

bool varies_by_row(const Operand& operand) {
  const Shape& strides = operand.row_strides;
  return std::any_of(strides.begin(), strides.end(), [](i64 stride) { return stride != 0; });
}

template <typename T>
void read_columns(const Operand& operand, i64 columns, T* values) {
  const auto read = [&](auto element) {
    const auto* const given = static_cast<const decltype(element)*>(operand.data);
    if (operand.column_stride == 0) {
      std::fill_n(values, columns, *given);
    } else {
      std::copy_n(given, columns, values);
    }
  };
  if (operand.type == ElementType::kI8) read(i8{});
  if (operand.type == ElementType::kU8) read(u8{});
  if (operand.type == ElementType::kI16) read(i16{});
  if (operand.type == ElementType::kU16) read(u16{});
  if (byte_width(operand.type) == 4) read(T{});
}

// The loop takes whole vectors.
template <typename T>
std::vector<T> by_column(const Operand& operand, i64 columns) {
  std::vector<T> values(columns + kWidestVector);
  read_columns(operand, columns, values.data());
  return values;
}

}  // namespace

bool Requantiser::suits(const MatmulCall& call) {
  const size_t scale = place_of_scale(call);
  const std::optional<int> zero_point = call.products[0].a_zero_point;
  if (byte_width(call.output_type) != 1 || call.wraps || call.products.size() > 1 ||
      call.rows < kFewestRows || call.columns == 1 || scale == call.steps.size() ||
      (zero_point && varies_by_row(call.operands[*zero_point]))) {
    return false;
  }
  for (size_t i = 0; i < call.steps.size(); ++i) {
    const Step& step = call.steps[i];
    const bool is_bound = is_one_of(step.op, StepOp::kMin, StepOp::kMax);
    if (i != scale && !is_one_of(step.op, StepOp::kAdd, StepOp::kSub) && !(i > scale && is_bound)) {
      return false;
    }
    for (int value = step.first; value < step.first + step.values(); ++value) {
      const Operand& operand = call.operands[value];
      if (varies_by_row(operand) || (i > scale && operand.column_stride != 0)) return false;
    }
  }
  return true;
}

std::optional<Requantiser> Requantiser::of(const MatmulCall& call) {
  if (!suits(call)) return {};
  Requantiser own(call);
  const size_t scale = place_of_scale(call);
  if (own.read_offsets(scale) && own.read_scale(call.steps[scale]) && own.read_limits(scale + 1)) {
    return own;
  }
  return {};
}

bool Requantiser::read_offsets(size_t steps) {
  offsets_.resize(call_->columns + kWidestVector);
  i64 largest = 255 * 255 * least<i64>(call_->products[0].depth, 1LL << 31);
  for (size_t i = 0; i < steps; ++i) {
    const Step& step = call_->steps[i];
    const std::vector<i32> terms = by_column<i32>(call_->operands[step.first], call_->columns);
    const u32 sign = step.op == StepOp::kSub ? -1 : 1;
    i32 bits = 0;
    for (size_t c = 0; c < terms.size(); ++c) {
      offsets_[c] += sign * terms[c];
      bits |= terms[c] ^ terms[c] >> 31;
    }
    largest += bits + 1LL;
  }
  return steps == 0 || largest < 1LL << 31;
}

bool Requantiser::read_scale(const Step& step) {
  const auto value = [&](int i) {
    return by_column<i32>(call_->operands[step.first + i], call_->columns);
  };
  u32 bad = 0;
  if (step.op == StepOp::kFloatScale) {
    scales_ = by_column<float>(call_->operands[step.first], call_->columns);
  } else {
    multipliers_ = value(0);
    shifts_ = value(1);
    scales_.resize(shifts_.size());
    ties_ = step.ties == kTiesInLastValue ? value(2) : std::vector<i32>(shifts_.size(), step.ties);
    for (size_t c = 0; c < scales_.size(); ++c) {
      scales_[c] = multipliers_[c] * bit_cast<float>(u32(127 - (shifts_[c] & 63)) << 23);
      bad |= u32(shifts_[c]) > 62;
    }
  }
  for (const float scale : scales_) bad |= !(std::fabs(scale) <= 0.5f);
  return !bad;
}

// Folds the steps into a zero point, and then a clamp.
bool Requantiser::read_limits(size_t first_step) {
  i64 zero_point = 0, lowest = -(1LL << 40), highest = 1LL << 40;
  const auto clamp = [&](i64 low, i64 high) {
    lowest = std::clamp(lowest, low, high);
    highest = std::clamp(highest, low, high);
  };
  for (size_t i = first_step; i < call_->steps.size(); ++i) {
    const StepOp op = call_->steps[i].op;
    i32 given = 0;
    read_columns(call_->operands[call_->steps[i].first], 1, &given);
    const i64 value = given;
    if (op == StepOp::kMax) {
      clamp(value, 1LL << 41);
    } else if (op == StepOp::kMin) {
      clamp(-(1LL << 41), value);
    } else {
      for (i64* each : {&zero_point, &lowest, &highest})
        *each += op == StepOp::kSub ? -value : value;
      if (std::abs(zero_point) > kLargestZeroPoint) return false;
      const bool may_wrap = call_->steps[i].overflow == Overflow::kWrap;
      if (may_wrap && (lowest > INT32_MAX || highest < INT32_MIN)) return false;
    }
  }
  const Range<i32> range = range_of(call_->output_type);
  clamp(range.begin, range.end - 1);
  zero_point_ = zero_point, lowest_ = lowest, highest_ = highest;
  return true;
}

void Requantiser::run(const Region& subtile, Table acc, u32 a_offset, const u32* b_sums) const {
  const auto from_column = [&](const auto& all) {
    return all.empty() ? nullptr : all.data() + subtile.column;
  };
  const Table result{static_cast<char*>(call_->result) + subtile.column, call_->columns};
  BARACUDA_FOR_THIS_CPU(requantise)(
      {acc, result.from_row(subtile.row), subtile.rows, subtile.columns, a_offset, b_sums,
       from_column(offsets_), from_column(scales_), from_column(multipliers_), from_column(shifts_),
       from_column(ties_), zero_point_, lowest_, highest_});
}

}  // namespace baracuda::cpu
