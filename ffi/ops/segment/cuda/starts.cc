#include "cuda/kernel_source.h"
#include "ops/segment/cuda/backend.h"
#include "xla/request.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 64;
constexpr Kernel kStarts{"ops/segment/cuda/starts.cuh", "find_starts", "StartsConfig"};

}  // namespace

std::vector<KernelLaunch> StartsBackend::plan(const GroupCall& call, i64) {
  require(call.row_bytes == 0, "a GPU takes only ids that are sorted already");
  return {KernelSource()
              .type("Id", device_name(call.id_type))
              .type("Position", call.starts.is_wide ? "i64" : "i32")
              .type("Index", greatest(call.rows, call.result_elements()) < 1 << 30 ? "i32" : "i64")
              .launch(kStarts, "group", ceil_div(call.result_elements(), kBlockThreads),
                      kBlockThreads, StartsArguments{})};
}

PlanKey StartsBackend::key_of(const GroupCall& call) {
  PlanKey key;
  key.add(call.batch, call.rows, call.segments, call.id_type, call.starts.is_wide, call.row_bytes);
  return key;
}

void StartsBackend::set_buffers(const GroupCall& call, StartsArguments& arguments) {
  arguments = {call.ids, call.starts.data, call.batch, call.rows, call.segments};
}

}  // namespace baracuda::cuda
