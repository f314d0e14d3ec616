// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the targets.
#include <array>

#include "expression/chain_reader.h"
#include "ops/matmul/cpu/run.h"
#include "ops/matmul/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

// With these bounds, no position of a tap overflows.
constexpr i64 kMostSetting = (1LL << 31) - 1, kMostReach = 1LL << 60;

void take_zero_points(Request& request, ChainReader& reader, MatmulCall& call, Factors product) {
  const auto take = [&](const char* name) -> std::optional<int> {
    if (!request.attributes.flag(name)) return {};
    const int operand = reader.take_value();
    require(call.operands[operand].type == ElementType::kI32, "a zero point must be i32");
    return operand;
  };
  product.a_zero_point = take("a_zero_point");
  product.b_zero_point = take("b_zero_point");
  require(!product.a_zero_point || call.columns <= 1 ||
              call.operands[*product.a_zero_point].column_stride == 0,
          "the zero point of a must not vary by column");
  call.products.push_back(product);
}

MatmulCall read_matmul(Request& request) {
  MatmulCall call{};
  ChainReader reader(request, call);
  take_zero_points(request, reader, call, reader.take_product());
  reader.take_steps(&call.products);
  return call;
}

// `x` ends with its two sizes and its channels, and `leading` with the two sizes of the result.
Convolution read_convolution(const Attributes& attributes, const Shape& x, const Shape& leading) {
  const auto setting = [&](const char* name, i64 lowest, i64 highest) {
    const Shape values = attributes.integers(name);
    require(values.size() == 2, "stride, dilation and padding must be as long as window");
    require(lowest <= least(values[0], values[1]) && greatest(values[0], values[1]) <= highest,
            "window, stride, dilation or padding is out of range");
    return std::array{values[0], values[1]};
  };
  const auto windows = setting("window", 1, kMostSetting),
             strides = setting("stride", 1, kMostSetting),
             dilations = setting("dilation", 1, kMostSetting),
             pads = setting("pad_low", -kMostReach, kMostReach);
  const auto axis = [&](int i) {
    const ConvolvedAxis own{x.end()[i - 3], leading.end()[i - 2], windows[i],
                            strides[i],     dilations[i],         pads[i]};
    require(own.size <= kMostReach && own.outputs <= kMostReach / own.stride &&
                own.reach() <= kMostReach,
            "the windows reach too far");
    return own;
  };
  return {axis(0), axis(1), x.back(), attributes.integer("groups")};
}

MatmulCall read_conv(Request& request) {
  MatmulCall call{};
  ChainReader reader(request, call);
  const size_t rank = request.attributes.integers("window").size();
  require(rank == 0 || rank == 2, "window must have no axis or two");
  require(!is_float(call.accumulator), "the accumulator must be int32");
  const Array& x = reader.take_array(1, rank);
  require(is_one_of(x.type, ElementType::kI8, ElementType::kU8), "x must be i8 or u8");
  const i64 groups = request.attributes.integer("groups");
  require(groups >= 1 && x.shape.back() % groups == 0 && call.columns % groups == 0 &&
              (rank > 0 || groups == 1),
          "groups must divide the channels");
  if (rank > 0) call.convolution = read_convolution(request.attributes, x.shape, reader.leading());
  const i64 depth = product({rank > 0 ? call.convolution->taps() : 1, x.shape.back() / groups});
  require(depth <= kMostSetting && product({depth + kPackedDepthUnit, call.columns}) <= 1LL << 56,
          "the weights are too many");

  const auto is_of_sample = [&](int operand) {
    for (size_t axis = reader.leading().size() - rank; axis < reader.leading().size(); ++axis) {
      if (reader.leading()[axis] > 1 && call.operands[operand].row_strides[axis] != 0) return false;
    }
    return true;
  };
  call.is_packed = true;
  const Array& weights = reader.take_array(1);
  require(weights.type == ElementType::kI8 && weights.shape.back() == call.packed_bytes(depth) &&
              is_of_sample(1),
          "the packed weights do not match the convolution");
  take_zero_points(request, reader, call, {0, 1, depth, {}, {}});
  for (const auto& zero_point : {call.products[0].a_zero_point, call.products[0].b_zero_point}) {
    require(!zero_point || is_of_sample(*zero_point), "a zero point must not vary by pixel");
  }
  reader.take_steps(nullptr);
  return call;
}

}  // namespace

std::vector<Target> matmul_targets() {
  return {target<read_matmul, cpu::run_matmul, cpu::matmul_path, cuda::MatmulBackend>(
              "baracuda_matmul_v1"),
          target<read_conv, cpu::run_matmul, cpu::matmul_path, cuda::MatmulBackend>(
              "baracuda_conv_v1")};
}

}  // namespace baracuda
