// Checks requests, and turns them into calls. docs/design/ffi-targets.md describes the targets.
#include "ops/reduce/call.h"
#include "ops/scan/cpu/run.h"
#include "ops/scan/cuda/backend.h"
#include "xla/handler.h"

namespace baracuda {
namespace {

constexpr Named<ScanOp> kOps[] = {{"sum", ScanOp::kSum},
                                  {"prod", ScanOp::kProduct},
                                  {"max", ScanOp::kMax},
                                  {"min", ScanOp::kMin},
                                  {"logsumexp", ScanOp::kLogSumExp}};
constexpr Named<ScanOp> kGradients[] = {{"max", ScanOp::kExtremeGradient},
                                        {"min", ScanOp::kExtremeGradient},
                                        {"logsumexp", ScanOp::kLogSumExpGradient}};

ElementType accumulator_of(const ScanCall& call) {
  const ElementType input = call.input_types[0], result = call.result_types[0];
  if (is_one_of(call.op, ScanOp::kMax, ScanOp::kMin)) {
    require(input == result, "the input and the result must have the same element type");
    return ordered_accumulator(input, false);
  }
  if (is_float(result)) return ordered_accumulator(result, false);
  require(is_one_of(call.op, ScanOp::kSum, ScanOp::kProduct) && !is_float(input) &&
              result != ElementType::kBool,
          "the result must be a float, or an integer for a sum or a product of integers");
  return wrapping_accumulator(result);
}

void read_stats(Arrays& arrays, const Array& y, ScanCall& call) {
  require(call.op == ScanOp::kLogSumExp, "this scan has no stats");
  call.has_stats = true;
  call.result_types[1] = y.type;
  call.result_types[2] = call.accumulator;
  for (int i = 1; i < kMostScanResults; ++i) {
    const Array& stat = arrays.take();
    require_shape("stat", stat, y.shape);
    require(stat.type == call.result_types[i],
            "the stats must have the types of y and its accumulator");
    call.results[i] = stat.data;
  }
}

template <Pass kPass>
ScanCall read_scan(Request& request) {
  ScanCall call{};
  const Attributes& attributes = request.attributes;
  const bool is_forward = kPass == Pass::kForward;
  call.op = is_forward ? attributes.choice("op", kOps) : attributes.choice("op", kGradients);
  call.is_reversed = attributes.flag("reverse") == is_forward;

  const Array& result = request.results.take();
  const Shape& shape = result.shape;
  const i64 axis = attributes.integer("axis");
  require(-i64(shape.size()) <= axis && axis < 0, "axis must count back from the end of the shape");
  call.batch = product({shape.begin(), shape.end() + axis});
  call.length = shape.end()[axis];
  call.columns = product({shape.end() + axis + 1, shape.end()});
  call.result_types[0] = result.type;
  call.results[0] = result.data;

  for (int i = 0; i < scanner_facts(call).inputs; ++i) {
    const Array& input = request.operands.take();
    require_shape("input", input, shape);
    require(input.type != ElementType::kF64 || input.type == result.type,
            "an f64 input needs an f64 result");
    call.input_types[i] = input.type;
    call.inputs[i] = input.data;
  }
  call.accumulator = accumulator_of(call);
  if (is_forward && attributes.flag("stats")) read_stats(request.results, result, call);
  if (request.results.left() > 0) {
    call.scratch_bytes = read_scratch_words(request.results.take(), call.batch, call.scratch);
  }
  request.require_all_taken();
  return call;
}

}  // namespace

ScannerFacts scanner_facts(const ScanCall& call) {
  return with_scanner(call, [](auto scanner, const char* name) {
    using Scanner = decltype(scanner);
    constexpr int kWords = sizeof(typename Scanner::template Total<float>) / sizeof(float);
    return ScannerFacts{name, Scanner::kInputs, Scanner::kResults, kWords};
  });
}

std::vector<Target> scan_targets() {
  using cuda::ScanBackend;
  return {target<read_scan<Pass::kForward>, cpu::run_scan, cpu::scan_path, ScanBackend>(
              "baracuda_scan_v1"),
          target<read_scan<Pass::kBackward>, cpu::run_scan, cpu::scan_path, ScanBackend>(
              "baracuda_scan_backward_v1")};
}

}  // namespace baracuda
