#include "expression/cuda/lanes.h"

#include "cuda/plan.h"

namespace baracuda::cuda {

AxisSet axes_of_lanes(const Expression& expression, i64 lanes) {
  AxisSet axes = 0;
  for (int axis = expression.extents.size(); axis-- > 0 && expression.size(axes) % lanes != 0;) {
    axes |= AxisSet{1} << axis;
  }
  return axes;
}

bool is_run(const Expression& expression, const View& view, i64 lanes) {
  const AxisSet axes = axes_of_lanes(expression, lanes);
  if (view.gathers() && expression.axes_of(expression.views[view.indices]) & axes) return false;
  i64 stride = 1;
  for (int axis = expression.extents.size(); axis-- > 0 && axes >> axis & 1;) {
    if (view.strides[axis] != stride) return false;
    stride *= expression.extents[axis];
  }
  return true;
}

i64 widest_vector(const Expression& expression, AxisSet axes) {
  constexpr i64 kMostLanes = 8;
  i64 lanes = 1;
  for (const View& view : expression.views) {
    if (view.buffer < 0 || (expression.axes_of(view) & axes) != axes) continue;
    lanes = greatest(lanes, kVectorBytes / byte_width(expression.buffers[view.buffer].type));
  }
  return least(lanes, kMostLanes);
}

}  // namespace baracuda::cuda
