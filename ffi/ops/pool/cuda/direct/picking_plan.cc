// Nothing is summed, so this plan changes no bit of a result.
#include "cuda/map_plan.h"
#include "ops/pool/cuda/source.h"

namespace baracuda::cuda {

KernelLaunch plan_picking(const PoolCall& call) {
  using namespace tuning::picking;
  constexpr Kernel kKernel{"ops/pool/cuda/direct/picking.cuh", "pool_picking", "PickingConfig"};
  const i64 vector =
      output_alignment(call, greatest<i64>(kThreadBytes / byte_width(call.input_type), 1));
  // A warp's vectors follow each other, so that their windows share cache lines.
  const MapPlan map{vector, kUnroll, kWarp * vector, 0,
                    call.windows.outputs() * call.channels % vector > 0};
  KernelSource source = pool_source(call, call.windows, 0);
  return map.describe(source)
      .constant("kChannels", call.channels)
      .launch(kKernel, label_of(call), ceil_div(map.threads(call.output_elements()), kBlockThreads),
              kBlockThreads, pool_arguments(call));
}

}  // namespace baracuda::cuda
