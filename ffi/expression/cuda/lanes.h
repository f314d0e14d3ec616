// How the lanes of a vector lie in an expression's domain and in its buffers.
#pragma once

#include "expression/expression.h"

namespace baracuda::cuda {

// The last axes, through which a vector of so many lanes may run.
AxisSet axes_of_lanes(const Expression& expression, i64 lanes);

// Whether the lanes of every vector are neighbours in the view's buffer.
bool is_run(const Expression& expression, const View& view, i64 lanes);

// The lanes with which the narrowest view along all of `axes` moves 16 bytes, up to 8.
i64 widest_vector(const Expression& expression, AxisSet axes);

}  // namespace baracuda::cuda
