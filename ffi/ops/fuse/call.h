#pragma once

#include "expression/expression.h"

namespace baracuda {

// An expression, with or without reductions.
struct FuseCall : Expression {
  Buffer scratch{};  // of u32, for a GPU
};

}  // namespace baracuda
