// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the target.
#include "expression/reader.h"
#include "ops/fuse/cpu/run.h"
#include "ops/fuse/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

FuseCall read_fuse(Request& request) {
  const i64 results = request.attributes.integer("results");
  require(1 <= results && results <= kMostBuffers, "results must count the results");
  FuseCall call{read_expression(request, results)};
  if (request.results.left() > 0) {
    const Array& scratch = request.results.take();
    require(scratch.type == ElementType::kU32 && reinterpret_cast<uintptr_t>(scratch.data) % 8 == 0,
            "scratch must be u32, aligned to 8 bytes");
    call.scratch = {scratch.type, scratch.data, product(scratch.shape)};
  }
  request.require_all_taken();
  return call;
}

}  // namespace

std::vector<Target> fuse_targets() {
  return {target<read_fuse, cpu::run_fuse, cpu::fuse_path, cuda::FuseBackend>("baracuda_fuse_v1")};
}

}  // namespace baracuda
