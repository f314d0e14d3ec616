#include "ops/map/cuda/backend.h"

#include "ops/map/cuda/plan.h"

namespace baracuda::cuda {

std::vector<KernelLaunch> ApplyBackend::plan(const ApplyCall& call, i64) {
  return {plan_map(call.expression(), "chain")};
}

}  // namespace baracuda::cuda
