#pragma once

#include <optional>

#include "ops/pool/call.h"
#include "ops/reduce/cpu/pass.h"

namespace baracuda::cpu {

struct GlobalPool {
  ReduceCall reduction;
  Maxima maxima;
};

// The call as a reduction, if its one window is the plane and a reduction gives its result.
std::optional<GlobalPool> as_reduction(const PoolCall& call);

}  // namespace baracuda::cpu
