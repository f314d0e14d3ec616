// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the target.
#include "expression/chain_reader.h"
#include "ops/map/cpu/run.h"
#include "ops/map/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

ApplyCall read_apply(Request& request) {
  ApplyCall call{};
  ChainReader reader(request, call);
  reader.take_value();
  reader.take_steps(nullptr);
  require(call.columns == 1, "the last axis must have size 1");
  return call;
}

void run_apply(const ApplyCall& call, ffi::ThreadPool& threads) {
  cpu::run_map(call.expression(), threads);
}

cpu::Path apply_path(const ApplyCall& call, i64 threads) {
  return cpu::map_path(call.expression(), threads);
}

}  // namespace

std::vector<Target> map_targets() {
  return {target<read_apply, run_apply, apply_path, cuda::ApplyBackend>("baracuda_apply_v1")};
}

}  // namespace baracuda
