#include "handlers/pool_checks.h"

#include <cmath>

#include "handlers/window_checks.h"

namespace baracuda {
namespace {

constexpr i64 kMaxAveragedTaps = (1LL << 32) - 1;  // int32 sums fit 64 bits
constexpr i64 kMaxPieces = 1024;
// Sums of this many bytes are exact in f32, and their quotients round to the right integer.
constexpr i64 kTapsExactInFloat = 1 << 14;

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

void read_reducer(const Attributes& attributes, const PoolKind& kind, PoolCall& call) {
  if (kind.op == "sum") {
    call.op = PoolOp::kAverage;
    call.divisor = 1;
  } else if (kind.op == "average") {
    call.op = PoolOp::kAverage;
    read_averaging(attributes, call);
  } else if (kind.op == "sum_squares") {
    call.op = PoolOp::kSumSquares;
  } else if (kind.op == "lp") {
    call.p = attributes.real("p");
    require(1e-30 <= call.p && call.p <= 1e30, "p must be from 1e-30 to 1e30");
    call.op = call.p == 1 ? PoolOp::kNorm1 : call.p == 2 ? PoolOp::kNorm2 : PoolOp::kNormP;
  } else {
    // Backward, only the winner matters, not how it was chosen.
    const bool is_min = kind.op == "min" && call.is_forward();
    call.op = kind.op == "abs_max" ? PoolOp::kAbsMax : is_min ? PoolOp::kMin : PoolOp::kMax;
    call.skips_nan = !kind.propagate_nan && call.is_forward() && is_float(call.input_type);
  }
  require(kind.placement == Placement::kStrided || kind.op == "max" ||
              (kind.placement == Placement::kAdaptive && kind.op == "average"),
          "adaptive windows take a max or an average, and fractional ones a max");
}

ElementType accumulator_of(const PoolCall& call) {
  const ElementType input = call.input_type, output = call.output_type;
  require(can_pool(input) && can_pool(output),
          "the element type must be f16, bf16, f32, f64, i8, u8 or i32");
  if (!is_float(input)) {
    const bool is_exact = call.op <= PoolOp::kMin || call.op == PoolOp::kAverage;
    require(is_exact && call.is_forward(), "integers take a forward max, min, sum or average");
    require(call.op != PoolOp::kAverage || call.divisor == 1 || !is_float(output),
            "an average of integers must have an integer result");
    const bool small =
        call.divisor == std::trunc(call.divisor) &&
        greatest<double>(std::abs(call.divisor), call.windows.taps()) <= kTapsExactInFloat;
    return byte_width(input) == 1 && (small || call.selects()) ? ElementType::kF32
                                                               : ElementType::kI64;
  }
  require(is_float(output), "a float input must have a float output");
  require(!call.is_forward() || output != ElementType::kF64 || input == output,
          "an f64 output needs an f64 or integer input");
  return input == ElementType::kF64 || output == ElementType::kF64 ? ElementType::kF64
                                                                   : ElementType::kF32;
}

void check_saved_kind(const PoolCall& call) {
  const bool fits = call.saves == Saved::kNothing
                        ? call.is_forward() || !(call.selects() || call.scales())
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

// Scratch is u32, and shaped (*prefix, count, entry_bytes / 4). Returns the count.
i64 read_scratch(const Array& scratch, Shape prefix, i64 entry_bytes) {
  const i64 count = scratch.shape.size() > prefix.size() ? scratch.shape[prefix.size()] : 1;
  prefix.insert(prefix.end(), {count, entry_bytes / 4});
  require_shape("scratch", scratch, prefix);
  require(scratch.type == ElementType::kU32 && reinterpret_cast<uintptr_t>(scratch.data) % 8 == 0,
          "scratch must be u32, aligned to 8 bytes");
  return count;
}

}  // namespace

PoolKind read_pool_kind(const Attributes& attributes) {
  const bool selects =
      attributes.choice("op", {"max", "min", "abs_max", "sum", "sum_squares", "average", "lp"}) < 3;
  constexpr int kWinners = 4;
  const int saved =
      attributes.choice("saved", {"nothing", "offsets", "indices", "norms", "winners"});
  return {attributes.text("op"),
          Placement(attributes.choice("placement", {"strided", "adaptive", "fractional"})),
          saved == kWinners ? Saved::kOffsets : Saved(saved),
          !selects || attributes.flag("propagate_nan"), saved == kWinners};
}

PoolCall read_pool_call(Pass pass, const PoolKind& kind, Request& request) {
  const bool forward = pass == Pass::kForward;
  const Array &source = request.operands.take(), &result = request.results.take();
  const Array &input = forward ? source : result, &output = forward ? result : source;
  const bool numbers_no_taps = kind.placement == Placement::kAdaptive && kind.op == "average";
  const auto [planes, outputs, windows] =
      read_windows(request.attributes, kind.placement, input.shape,
                   numbers_no_taps ? kMaxAveragedTaps : kMaxTaps);
  require_shape("output", output, planes.with_sizes(outputs));

  PoolCall call{
      {},          pass, product(planes.leading), product(planes.channel), windows, input.type,
      output.type, {}};
  call.source = source.data;
  call.result = result.data;
  read_reducer(request.attributes, kind, call);
  call.accumulator = accumulator_of(call);

  call.saves = kind.saves;
  call.has_winners = kind.has_winners;
  check_saved_kind(call);
  if (call.saves != Saved::kNothing) {
    read_saved((forward ? request.results : request.operands).take(), output.shape, call);
  }
  if (call.reads_x()) {
    const Array& x = request.operands.take();
    require_shape("input", x, input.shape);
    require(x.type == input.type, "x and dx must have the same element type");
    call.x = x.data;
  }
  if (kind.placement == Placement::kFractional) {
    call.samples = read_samples(request.operands.take(), planes);
  }
  if (forward && request.results.left() > 0) {
    const Array& scratch = request.results.take();
    call.pieces = read_scratch(scratch, output.shape, kPartialBytes);
    require(call.pieces >= 1 && kMaxPieces % call.pieces == 0,
            "the number of pieces must be a power of two up to 1024");
    call.partials = scratch.data;
  }
  request.require_all_taken();
  return call;
}

UnpoolCall read_unpool_call(Pass pass, Request& request) {
  const Array &source = request.operands.take(), &indices = request.operands.take();
  const Array& result = request.results.take();
  const bool forward = pass == Pass::kForward;
  const size_t rank = request.attributes.integer("rank");
  const bool channels_last = request.attributes.flag("channels_last");
  const Planes planes((forward ? result : source).shape, rank, channels_last);
  const Shape outputs = Planes(indices.shape, rank, channels_last).sizes;
  require_shape("indices", indices, planes.with_sizes(outputs));
  require_shape("values", forward ? source : result, indices.shape);
  require(is_float(source.type) && source.type == result.type,
          "the values and the planes must have one float type");
  require(can_index(indices.type), "indices must be i32 or i64");

  UnpoolCall call{pass,
                  product(planes.leading),
                  product(planes.channel),
                  product(planes.sizes),
                  product(outputs),
                  source.type,
                  indices.type,
                  source.data,
                  indices.data,
                  result.data};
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

}  // namespace baracuda
