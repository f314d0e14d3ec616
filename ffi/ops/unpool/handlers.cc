// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the targets.
#include "ops/pool/planes.h"
#include "ops/unpool/cpu/run.h"
#include "ops/unpool/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

template <Pass kPass>
UnpoolCall read_unpool(Request& request) {
  const Array &source = request.operands.take(), &indices = request.operands.take();
  const Array& result = request.results.take();
  const bool forward = kPass == Pass::kForward;
  const size_t rank = request.attributes.integer("rank");
  const bool channels_last = request.attributes.flag("channels_last");
  const Planes planes((forward ? result : source).shape, rank, channels_last);
  const Shape outputs = Planes(indices.shape, rank, channels_last).sizes;
  require_shape("indices", indices, planes.with_sizes(outputs));
  require_shape("values", forward ? source : result, indices.shape);
  require(is_float(source.type) && source.type == result.type,
          "the values and the planes must have one float type");
  require(can_index(indices.type), "indices must be i32 or i64");

  UnpoolCall call{kPass,
                  product(planes.leading),
                  product(planes.channel),
                  product(planes.sizes),
                  product(outputs),
                  source.type,
                  indices.type,
                  source.data,
                  indices.data,
                  result.data,
                  channels_last};
  require(call.positions >= 1 && call.outputs <= INT32_MAX,
          "a plane must have an element, and at most 2^31 - 1 indices");
  if (request.results.left() > 0) {
    const Array& scratch = request.results.take();
    const bool is_for_each_channel = scratch.shape.size() > planes.leading.size() + 2;
    const Shape owners = is_for_each_channel ? planes.with_sizes({}) : planes.leading;
    call.range_count = product(owners) * read_scratch(scratch, owners, kRangeBytes);
    call.ranges = scratch.data;
  }
  request.require_all_taken();
  return call;
}

}  // namespace

std::vector<Target> unpool_targets() {
  using cuda::UnpoolBackend;
  return {target<read_unpool<Pass::kForward>, cpu::run_unpool, cpu::unpool_path, UnpoolBackend>(
              "baracuda_unpool_v1"),
          target<read_unpool<Pass::kBackward>, cpu::run_unpool, cpu::unpool_path, UnpoolBackend>(
              "baracuda_unpool_backward_v1")};
}

}  // namespace baracuda
