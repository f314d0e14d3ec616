#pragma once

#include "expression/expression.h"

namespace baracuda {

inline constexpr i64 kMostNodes = 1024, kMostBuffers = 96, kMostViews = 192, kMostAxes = 24;
inline constexpr i64 kMostReductions = 32, kMostOverhung = 32;
inline constexpr i64 kLongestSummedRow = 16384;  // of an expression with a kSumAcross

// Reads and checks the attributes that docs/design/ffi-targets.md describes. It takes every
// operand, and the first `results` results. With none, it need store nothing.
Expression read_expression(Request& request, size_t results);

}  // namespace baracuda
