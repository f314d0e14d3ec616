// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the target.
#include "expression/chain_reader.h"
#include "ops/matmul/cpu/run.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

MatmulCall read_matmul(Request& request) {
  MatmulCall call{};
  ChainReader reader(request, call);
  const auto take_zero_point = [&](const char* name) -> std::optional<int> {
    if (!request.attributes.flag(name)) return {};
    const int operand = reader.take_value();
    require(call.operands[operand].type == ElementType::kI32, "a zero point must be i32");
    return operand;
  };
  Factors product = reader.take_product();
  product.a_zero_point = take_zero_point("a_zero_point");
  product.b_zero_point = take_zero_point("b_zero_point");
  require(!product.a_zero_point || call.columns <= 1 ||
              call.operands[*product.a_zero_point].column_stride == 0,
          "the zero point of a must not vary by column");
  call.products.push_back(product);
  reader.take_steps(&call.products);
  return call;
}

}  // namespace

std::vector<Target> matmul_targets() {
  return {cpu_target<read_matmul, cpu::run_matmul, cpu::matmul_path>("baracuda_matmul_v1")};
}

}  // namespace baracuda
