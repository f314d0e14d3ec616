// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the targets.
#include <cmath>

#include "ops/pool/cpu/run.h"
#include "ops/pool/cuda/backend.h"
#include "ops/pool/window_checks.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

constexpr Named<PoolOp> kOps[] = {
    {"max", PoolOp::kMax},     {"min", PoolOp::kMin},         {"abs_max", PoolOp::kAbsMax},
    {"sum", PoolOp::kAverage}, {"average", PoolOp::kAverage}, {"sum_squares", PoolOp::kSumSquares},
    {"lp", PoolOp::kNormP}};
constexpr Named<Placement> kPlacements[] = {{"strided", Placement::kStrided},
                                            {"adaptive", Placement::kAdaptive},
                                            {"fractional", Placement::kFractional}};
constexpr Named<Saved> kSaved[] = {{"nothing", Saved::kNothing},
                                   {"winners", Saved::kOffsets},
                                   {"indices", Saved::kIndices},
                                   {"norms", Saved::kNorms}};

constexpr i64 kMaxAveragedTaps = (1LL << 32) - 1;  // int32 sums fit 64 bits

// Sums of so many narrow integers are exact in f32, and their quotients round to the right integer.
i64 taps_exact_in_float(ElementType type) { return 1 << (22 - 8 * byte_width(type)); }

// Only the first and last windows of a strided axis can be the shortest.
bool counts_every_tap(const WindowAxis<i64>& axis, bool count_padding) {
  return axis.is_strided() && axis.counted_taps(0, count_padding) == axis.window &&
         axis.counted_taps(axis.outputs - 1, count_padding) == axis.window;
}

void read_averaging(const Attributes& attributes, PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const bool padding = call.count_padding = attributes.flag("count_include_pad");
  call.divisor = attributes.real("divisor");
  require(std::isfinite(call.divisor), "divisor must be finite");
  if (call.divisor == 0 && counts_every_tap(d, padding) && counts_every_tap(h, padding) &&
      counts_every_tap(w, padding)) {
    call.divisor = call.windows.taps();
  }
}

// The attributes that belong to one op.
void read_op_details(const Attributes& attributes, PoolCall& call) {
  if (attributes.text("op") == "sum") {
    call.divisor = 1;
  } else if (call.op == PoolOp::kAverage) {
    read_averaging(attributes, call);
  } else if (call.op == PoolOp::kNormP) {
    call.p = attributes.real("p");
    require(1e-30 <= call.p && call.p <= 1e30, "p must be from 1e-30 to 1e30");
    call.op = call.p == 1 ? PoolOp::kNorm1 : call.p == 2 ? PoolOp::kNorm2 : PoolOp::kNormP;
  } else if (call.selects()) {
    call.skips_nan =
        !attributes.flag("propagate_nan") && !call.is_derivative() && is_float(call.input_type);
    // For a derivative, only the winner matters, not how it was chosen.
    if (call.op == PoolOp::kMin && call.is_derivative()) call.op = PoolOp::kMax;
  }
}

ElementType accumulator_of(const PoolCall& call) {
  const ElementType input = call.input_type, output = call.output_type;
  require(can_pool(input) && can_pool(output),
          "the element type must be a float, a signed integer, u8 or u16");
  require((input != ElementType::kI64 && output != ElementType::kI64) ||
              (input == output && call.op == PoolOp::kMax),
          "i64 takes only a max of that type");
  if (!is_float(input)) {
    require(!call.facts().has_slope && !call.is_derivative(),
            "integers take a forward max, min, sum or average");
    require(call.op != PoolOp::kAverage || call.divisor == 1 || !is_float(output),
            "an average of integers must have an integer result");
    if (byte_width(input) > 2) return ElementType::kI64;
    const bool small =
        call.divisor == std::trunc(call.divisor) &&
        greatest<double>(std::abs(call.divisor), call.windows.taps()) <= taps_exact_in_float(input);
    return small || call.selects() ? ElementType::kF32 : ElementType::kI64;
  }
  require(is_float(output), "a float input must have a float output");
  require(!call.is_forward() || output != ElementType::kF64 || input == output,
          "an f64 output needs an f64 or integer input");
  return input == ElementType::kF64 || output == ElementType::kF64 ? ElementType::kF64
                                                                   : ElementType::kF32;
}

void check_saved_kind(const PoolCall& call) {
  const bool fits = call.saves == Saved::kNothing
                        ? !call.is_derivative() || !(call.selects() || call.scales())
                    : call.saves == Saved::kNorms   ? call.scales()
                    : call.saves == Saved::kOffsets ? call.selects()
                                                    : call.selects() && !call.is_forward();
  require(call.saves != Saved::kIndices || call.windows.is_strided(),
          "indices need strided windows");
  require(fits, "saved does not suit the op and the pass");
}

void read_saved(const Array& saved, const Shape& output_shape, PoolCall& call) {
  if (call.saves == Saved::kOffsets) {
    const i64 taps = call.windows.taps();
    require_shape("offsets", saved, output_shape);
    require(saved.type == (taps <= 0xff     ? ElementType::kU8
                           : taps <= 0xffff ? ElementType::kU16
                                            : ElementType::kU32),
            "offsets must be u8 for up to 255 taps, u16 for up to 65535, and u32 beyond");
  } else if (call.saves == Saved::kIndices) {
    require_shape("indices", saved, output_shape);
    require(can_index(saved.type), "indices must be i32 or i64");
  } else {
    require_shape("norms", saved, output_shape);
    require(saved.type == call.accumulator, "norms must have the accumulator's type");
  }
  call.saved = saved.data;
  call.saved_type = saved.type;
}

const float* read_samples(const Array& samples, const Planes& input) {
  Shape shape = input.with_sizes({});
  shape.push_back(input.sizes.size());
  require_shape("samples", samples, shape);
  require(samples.type == ElementType::kF32, "samples must be f32");
  return static_cast<const float*>(samples.data);
}

template <Pass kPass, bool kIsTangent = false>
PoolCall read_pool(Request& request) {
  const Attributes& attributes = request.attributes;
  const PoolOp op = attributes.choice("op", kOps);
  const Saved saves = attributes.choice("saved", kSaved);
  const Placement placement = attributes.choice("placement", kPlacements);
  const bool is_adaptive_average =
      placement == Placement::kAdaptive && attributes.text("op") == "average";
  require(placement == Placement::kStrided || op == PoolOp::kMax || is_adaptive_average,
          "adaptive windows take a max or an average, and fractional ones a max");

  const bool forward = kPass == Pass::kForward;
  const Array &source = request.operands.take(), &result = request.results.take();
  const Array &input = forward ? source : result, &output = forward ? result : source;
  const auto [planes, outputs, windows] = read_windows(
      attributes, placement, input.shape, is_adaptive_average ? kMaxAveragedTaps : kMaxTaps);
  require_shape("output", output, planes.with_sizes(outputs));

  PoolCall call{
      op,          kPass, product(planes.leading), product(planes.channel), windows, input.type,
      output.type, {}};
  call.is_tangent = kIsTangent;
  call.source = source.data;
  call.result = result.data;
  read_op_details(attributes, call);
  call.accumulator = accumulator_of(call);

  if (kIsTangent) {
    require(op != PoolOp::kAverage, "a sum or an average is its own tangent");
    require(!call.selects() || input.type == output.type,
            "the tangents of a selection must have one element type");
  }

  call.saves = saves;
  check_saved_kind(call);
  if (call.saves != Saved::kNothing) {
    read_saved((call.is_derivative() ? request.operands : request.results).take(), output.shape,
               call);
  }
  if (call.reads_x()) {
    const Array& x = request.operands.take();
    require_shape("input", x, input.shape);
    require(x.type == input.type, "x and its derivative must have the same element type");
    call.x = x.data;
  }
  if (placement == Placement::kFractional) {
    call.samples = read_samples(request.operands.take(), planes);
  }
  if (forward && request.results.left() > 0) {
    const Array& scratch = request.results.take();
    call.pieces = read_scratch(scratch, output.shape, kPartialBytes);
    require(call.pieces >= 1 && kMostPieces % call.pieces == 0,
            "the number of pieces must be a power of two up to 1024");
    call.partials = scratch.data;
  }
  request.require_all_taken();
  return call;
}

}  // namespace

std::vector<Target> pool_targets() {
  using cuda::PoolBackend;
  return {target<read_pool<Pass::kForward>, cpu::run_pool, cpu::pool_path, PoolBackend>(
              "baracuda_pool_v1"),
          target<read_pool<Pass::kForward, true>, cpu::run_pool, cpu::pool_path, PoolBackend>(
              "baracuda_pool_tangent_v1"),
          target<read_pool<Pass::kBackward>, cpu::run_pool, cpu::pool_path, PoolBackend>(
              "baracuda_pool_backward_v1")};
}

}  // namespace baracuda
