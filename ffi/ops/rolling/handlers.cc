// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the target.
#include <cmath>

#include "ops/rolling/cpu/run.h"
#include "ops/rolling/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

constexpr Named<RollingOp> kOps[] = {{"plain_sum", RollingOp::kPlainSum},
                                     {"sum", RollingOp::kSum},
                                     {"mean", RollingOp::kMean},
                                     {"max", RollingOp::kMax},
                                     {"min", RollingOp::kMin},
                                     {"spread", RollingOp::kSpread},
                                     {"spread_of_groups", RollingOp::kSpreadOfGroups},
                                     {"offsets", RollingOp::kOffsets}};
constexpr i64 kFarthest = 1LL << 48;

// Cuts off what no window has inside the array, so that the work does not grow with it.
void read_window(const Attributes& attributes, RollingCall& call) {
  const i64 before = attributes.integer("before"), after = attributes.integer("after");
  require(-kFarthest <= least(before, after) && greatest(before, after) <= kFarthest &&
              before + after >= 0,
          "before and after must be at most 2^48 in size, and leave a window");
  call.before = least(before, call.outputs - 1);
  call.window = call.before + least(after, call.length - 1) + 1;
  if (call.window < 1) call.before = -call.length, call.window = 1;
}

RollingCall read_rolling(Request& request) {
  RollingCall call{};
  const Attributes& attributes = request.attributes;
  call.op = attributes.choice("op", kOps);
  call.settings = {attributes.real("min_count"), attributes.real("ddof"), attributes.flag("root")};
  require(std::isfinite(call.settings.min_count) && std::isfinite(call.settings.ddof),
          "min_count and ddof must be finite");
  const RollerFacts facts = roller_facts(call.op);
  const i64 results = attributes.integer("results"), axis = attributes.integer("axis");
  require(1 <= results && results <= facts.results, "the op does not have so many results");
  call.result_count = results;

  const auto take_alike = [](Arrays& arrays, int count, auto* buffers) {
    const Array& first = arrays.take();
    buffers[0] = first.data;
    for (int i = 1; i < count; ++i) {
      const Array& other = arrays.take();
      require_shape("array", other, first.shape);
      require(other.type == first.type, "the inputs must have one type, and the results one");
      buffers[i] = other.data;
    }
    return first;
  };
  const Array x = take_alike(request.operands, facts.inputs, call.inputs);
  const Array y = take_alike(request.results, results, call.results);
  call.input_type = x.type;
  call.result_type = y.type;
  require(is_float(x.type) && is_float(y.type) &&
              (x.type == ElementType::kF64) == (y.type == ElementType::kF64),
          "the arrays must be floats, and all f64 if any is");

  Shape shape = y.shape;
  require(-i64(least(shape.size(), x.shape.size())) <= axis && axis < 0,
          "axis must count back from the end of the shape");
  call.outputs = shape.end()[axis];
  call.length = shape.end()[axis] = x.shape.end()[axis];
  require_shape("input", x, shape);
  call.batch = product({shape.begin(), shape.end() + axis});
  call.columns = product({shape.end() + axis + 1, shape.end()});
  read_window(attributes, call);
  if (request.results.left() > 0) {
    call.scratch_bytes = read_scratch_words(request.results.take(), call.batch, call.scratch);
  }
  request.require_all_taken();
  return call;
}

}  // namespace

RollerFacts roller_facts(RollingOp op) {
  return with_roller(op, [](auto roller, const char* name) {
    using Plain = decltype(roller);
    return RollerFacts{name,
                       Plain::kInputs,
                       Plain::kResults,
                       sizeof(typename Plain::template Total<float>) / sizeof(float),
                       sizeof(typename SafeOf<Plain>::template Total<float>) / sizeof(float),
                       Plain::kSkipsNan};
  });
}

std::vector<Target> rolling_targets() {
  return {target<read_rolling, cpu::run_rolling, cpu::rolling_path, cuda::RollingBackend>(
      "baracuda_rolling_v1")};
}

}  // namespace baracuda
