#include "expression/expression.h"

#include <algorithm>

namespace baracuda {
namespace {

void collapse_axes(Expression& expression) {
  const Expression old{expression.extents, expression.reduced, expression.across, {}, {}, {}};
  Shape& extents = expression.extents;
  const auto role = [](const Expression& of, size_t axis) {
    return (of.reduced >> axis & 1) + 2 * (of.across >> axis & 1);
  };
  extents.clear();
  expression.reduced = expression.across = 0;
  for (size_t axis = 0; axis < old.extents.size(); ++axis) {
    const i64 extent = old.extents[axis];
    // A shard or a symbolic size may leave one element to reduce, and its axis must stay.
    const AxisSet own = role(old, axis) == 1 ? old.reduced : role(old, axis) == 2 ? old.across : 0;
    if (extent == 1 && !(own >> axis == 1 && old.size(own) == 1)) continue;
    const auto continues = [&](const View& view) {
      return view.strides[extents.size() - 1] == view.strides[axis] * extent;
    };
    if (extents.empty() || role(expression, extents.size() - 1) != role(old, axis) ||
        !std::all_of(expression.views.begin(), expression.views.end(), continues)) {
      extents.push_back(1);
    }
    const size_t last = extents.size() - 1;
    extents[last] *= extent;
    expression.reduced |= (old.reduced >> axis & 1) << last;
    expression.across |= (old.across >> axis & 1) << last;
    for (View& view : expression.views) view.strides[last] = view.strides[axis];
  }
  for (View& view : expression.views) {
    view.strides.resize(extents.size());
    if (extents.empty()) view.strides.push_back(0);
  }
  if (extents.empty()) extents.push_back(1);
}

}  // namespace

AxisSet Expression::axes_of(const View& view) const {
  AxisSet set = view.gathers() ? axes_of(views[view.indices]) : 0;
  for (size_t axis = 0; axis < view.strides.size(); ++axis)
    set |= AxisSet(view.strides[axis] != 0) << axis;
  return set;
}

i64 Expression::size(AxisSet axes) const {
  i64 total = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis)
    total *= axes >> axis & 1 ? extents[axis] : 1;
  return total;
}

bool Expression::has(Op op) const {
  return std::any_of(nodes.begin(), nodes.end(), [op](const Node& node) { return node.op == op; });
}

std::vector<int> Expression::overhung_buffers() const {
  std::vector<int> numbers;
  for (const Node& node : nodes) {
    if (node.op != Op::kLoad || !view_of(node).overhangs) continue;
    const int own = view_of(node).buffer;
    if (std::find(numbers.begin(), numbers.end(), own) == numbers.end()) numbers.push_back(own);
  }
  return numbers;
}

std::pair<Expression, Expression> Expression::split_at_exactly() const {
  const auto marker = std::find_if(nodes.begin(), nodes.end(),
                                   [](const Node& node) { return node.op == Op::kExactly; });
  std::pair<Expression, Expression> parts{*this, *this};
  parts.first.nodes.assign(nodes.begin(), marker);
  parts.second.nodes.assign(marker + 1, nodes.end());
  for (Node& node : parts.second.nodes) {
    for (int& argument : node.arguments) argument -= parts.first.nodes.size() + 1;
  }
  return parts;
}

void Expression::finish() {
  collapse_axes(*this);
  annotate();
}

void Expression::annotate() {
  for (Node& node : nodes) {
    node.axes = node.stage = 0;
    for (const int argument : node.arguments) {
      node.axes |= nodes[argument].axes;
      node.stage = greatest(node.stage, nodes[argument].stage);
    }
    if (is_one_of(node.op, Op::kLoad, Op::kStore, Op::kIota)) node.axes = axes_of(view_of(node));
    // An overflow is found for each point, so a checked operation is never hoisted.
    if (node.op == Op::kProduct || is_checked(node.op)) node.axes = all_axes();
    if (node.op == Op::kSumAcross) node.axes = all_axes() & ~across;
    if (is_reduction(node.op)) {
      node.axes = all_axes() & ~reduced;
      ++node.stage;
    }
  }
}

}  // namespace baracuda
