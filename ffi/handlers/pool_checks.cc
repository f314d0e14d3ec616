#include "handlers/pool_checks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

namespace baracuda {
namespace {

namespace ffi = xla::ffi;

// With these bounds no window arithmetic overflows 64 bits.
constexpr i64 kMaxAttribute = (1LL << 31) - 1;
constexpr i64 kMaxSize = 1LL << 60;

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

std::string to_string(Integers shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + ")";
}

void require_shape(const char* name, Integers actual, Integers expected) {
  if (std::equal(actual.begin(), actual.end(), expected.begin(), expected.end())) return;
  throw std::invalid_argument(std::string("the attributes give the ") + name + " the shape " +
                              to_string(expected) + ", but its buffer has " + to_string(actual));
}

ElementType element_type(ffi::DataType type) {
  switch (type) {
    case ffi::F16:
      return ElementType::kF16;
    case ffi::BF16:
      return ElementType::kBF16;
    case ffi::F32:
      return ElementType::kF32;
    case ffi::F64:
      return ElementType::kF64;
    default:
      throw std::invalid_argument("the element type must be f16, bf16, f32 or f64");
  }
}

ffi::DataType offset_type(i64 taps) {
  return taps <= 0xff ? ffi::U8 : taps <= 0xffff ? ffi::U16 : ffi::U32;
}

std::array<WindowAxis<i64>*, 3> axes_of(Windows<i64>& windows) {
  return {&windows.d, &windows.h, &windows.w};
}

WindowAxis<i64> check_axis(const PoolAttributes& a, size_t index, i64 size) {
  WindowAxis<i64> axis{size,
                       0,
                       a.window[index],
                       a.stride[index],
                       a.dilation[index],
                       a.pad_low[index],
                       a.pad_high[index]};
  for (i64 value : {axis.window, axis.stride, axis.dilation}) {
    require(1 <= value && value <= kMaxAttribute,
            "window, stride and dilation must be from 1 to 2^31 - 1");
  }
  for (i64 value : {axis.pad_low, axis.pad_high}) {
    require(0 <= value && value <= kMaxAttribute, "padding must be from 0 to 2^31 - 1");
  }
  require(0 <= size && size <= kMaxSize, "a pooled axis must have from 0 to 2^60 elements");

  const i64 slack = size + axis.pad_low + axis.pad_high - axis.extent();
  axis.outputs = (a.ceil_mode ? ceil_div(slack, axis.stride) : floor_div(slack, axis.stride)) + 1;
  if (a.ceil_mode && axis.position(axis.outputs - 1, 0) >= size) --axis.outputs;
  require(axis.outputs >= 1, "the window leaves no output");
  return axis;
}

// Only the first and last windows of an axis can be the shortest.
bool counts_every_tap(const WindowAxis<i64>& axis, bool count_padding) {
  return axis.counted_taps(0, count_padding) == axis.window &&
         axis.counted_taps(axis.outputs - 1, count_padding) == axis.window;
}

}  // namespace

PoolCall describe_pool_call(PoolOp op, Pass pass, const PoolAttributes& attributes,
                            ElementType type, Integers input_shape, bool with_offsets) {
  const size_t rank = attributes.window.size();
  require(1 <= rank && rank <= 3, "window must have 1, 2 or 3 entries");
  for (Integers values :
       {attributes.stride, attributes.dilation, attributes.pad_low, attributes.pad_high}) {
    require(values.size() == rank, "stride, dilation and padding must be as long as window");
  }
  require(input_shape.size() >= rank + attributes.channels_last, "the input has too few axes");
  require(std::isfinite(attributes.divisor), "divisor must be finite");

  const size_t leading = input_shape.size() - rank - attributes.channels_last;
  PoolCall call{op, pass, type, 1, attributes.channels_last ? input_shape.back() : 1, {}};
  for (size_t i = 0; i < leading; ++i) call.batch *= input_shape[i];

  bool uniform_count = true;
  for (size_t i = 0; i < rank; ++i) {
    WindowAxis<i64>& axis = *axes_of(call.windows)[3 - rank + i];
    axis = check_axis(attributes, i, input_shape[leading + i]);
    require(call.windows.taps() <= kMaxTaps, "the window has more than 2^30 taps");
    uniform_count &= counts_every_tap(axis, attributes.count_include_pad);
  }

  if (op == PoolOp::kAverage) {
    call.count_padding = attributes.count_include_pad;
    call.divisor = attributes.divisor;
    if (call.divisor == 0 && uniform_count) call.divisor = call.windows.taps();
  }
  if (with_offsets) call.offset_bytes = ffi::ByteWidth(offset_type(call.windows.taps()));
  return call;
}

PoolCall check_pool_call(PoolOp op, Pass pass, const PoolAttributes& attributes,
                         ffi::AnyBuffer input, ffi::AnyBuffer output,
                         std::optional<ffi::AnyBuffer> offsets) {
  const Integers input_shape = input.dimensions();
  PoolCall call = describe_pool_call(op, pass, attributes, element_type(input.element_type()),
                                     input_shape, offsets.has_value());
  require(output.element_type() == input.element_type(),
          "the input and the output must have the same element type");

  std::vector<int64_t> output_shape(input_shape.begin(), input_shape.end());
  const size_t pooled_end = output_shape.size() - attributes.channels_last;
  for (size_t i = 1; i <= attributes.window.size(); ++i) {
    output_shape[pooled_end - i] = axes_of(call.windows)[3 - i]->outputs;
  }
  require_shape("output", output.dimensions(), output_shape);

  if (offsets) {
    require_shape("offsets", offsets->dimensions(), output_shape);
    require(offsets->element_type() == offset_type(call.windows.taps()),
            "offsets must be u8 for up to 255 taps, u16 for up to 65535, and u32 beyond");
    call.offsets = offsets->untyped_data();
  }
  call.source = (pass == Pass::kForward ? input : output).untyped_data();
  call.result = (pass == Pass::kForward ? output : input).untyped_data();
  return call;
}

}  // namespace baracuda
