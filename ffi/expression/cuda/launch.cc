#include "expression/cuda/launch.h"

#include "expression/reader.h"

namespace baracuda::cuda {

static_assert(kMostOverhung <= kMostConstants);

std::vector<int> launch_constants(const Expression& expression) {
  const size_t room = kMostConstants - expression.overhung_buffers().size();
  std::vector<int> numbers;
  for (size_t n = 0; n < expression.nodes.size() && numbers.size() < room; ++n) {
    const Node& node = expression.nodes[n];
    if (node.op == Op::kConstant && is_float(node.type) && node.immediate != 0)
      numbers.push_back(n);
  }
  return numbers;
}

ExpressionArguments arguments_of(const Expression& expression, i64 outer, i64 inner, i64 pieces) {
  ExpressionArguments arguments{outer,   inner, pieces, expression.size(expression.across),
                                nullptr, {},    {}};
  u64* next = arguments.constants;
  for (const int n : launch_constants(expression)) *next++ = expression.nodes[n].immediate;
  for (const int i : expression.overhung_buffers()) *next++ = expression.buffers[i].elements;
  return arguments;
}

PlanKey key_of(const Expression& expression) {
  PlanKey key(16 * expression.nodes.size());
  key.add(expression.reduced, expression.across, expression.extents.size(),
          expression.buffers.size(), expression.views.size());
  for (const i64 extent : expression.extents) key.add(extent);
  for (const Buffer& buffer : expression.buffers)
    key.add(buffer.type, buffer.data, buffer.elements);
  for (const View& view : expression.views) {
    key.add(view.buffer, view.offset, view.is_overwritten, view.indices, view.pitch);
    for (const i64 stride : view.strides) key.add(stride);
  }
  for (const Node& node : expression.nodes) {
    key.add(node.op, node.type, node.immediate);
    for (const int argument : node.arguments) key.add(argument);
  }
  return key;
}

void set_buffers(const Expression& expression, ExpressionArguments& arguments) {
  for (size_t i = 0; i < expression.buffers.size(); ++i)
    arguments.buffers[i] = expression.buffers[i].data;
}

}  // namespace baracuda::cuda
