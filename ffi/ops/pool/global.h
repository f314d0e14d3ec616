#pragma once

#include <optional>

#include "ops/pool/call.h"
#include "ops/reduce/call.h"

namespace baracuda {

// The call as a reduction, if its one window is the plane and a reduction gives its result. A max
// that saves its winners becomes an argmax, whose caller must also see to the maxima.
std::optional<ReduceCall> as_reduction(const PoolCall& call);

}  // namespace baracuda
