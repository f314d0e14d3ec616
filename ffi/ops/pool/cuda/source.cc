#include "ops/pool/cuda/source.h"

namespace baracuda::cuda {
namespace {

i64 aligned_elements(const void* buffer, ElementType type, i64 limit) {
  const i64 width = byte_width(type);
  const i64 bytes = aligned_bytes(buffer);
  return bytes == kVectorBytes ? limit : least(greatest<i64>(bytes / width, 1), limit);
}

// Whether 32 bits hold every index, and every position that a thread reaches outside the arrays.
bool fits_32_bits(const PoolCall& call, i64 overhang) {
  // A direct kernel looks up to 12 * 2^21 columns past the end of a row.
  constexpr double kLimit = (1LL << 31) - (1 << 25);
  const auto& [d, h, w] = call.windows;
  for (const WindowAxis<i64>& axis : {d, h, w}) {
    const double reach = 1.0 * axis.size + axis.pad_low + axis.pad_high + axis.extent() +
                         axis.dilation + axis.stride * (overhang + 1.0);
    if (reach * call.channels > kLimit) return false;
    if (axis.placement == Placement::kAdaptive && (axis.size + 1.0) * (axis.outputs + 1) > kLimit) {
      return false;
    }
  }
  return greatest(1.0 * call.input_elements(), 1.0 * call.output_elements() * call.pieces) <=
         kLimit;
}

std::string constants_of(const WindowAxis<i64>& axis) {
  return "{" +
         listed({axis.size, axis.outputs, axis.window, axis.stride, axis.dilation, axis.pad_low,
                 axis.pad_high}) +
         ", Placement(" + std::to_string(int(axis.placement)) + ")}";
}

}  // namespace

i64 input_alignment(const PoolCall& call, i64 limit) {
  const void* input = call.is_forward() ? call.source : call.result;
  return aligned_elements(input, call.input_type, aligned_elements(call.x, call.input_type, limit));
}

i64 output_alignment(const PoolCall& call, i64 limit) {
  const void* output = call.is_forward() ? call.result : call.source;
  return aligned_elements(output, call.output_type,
                          aligned_elements(call.saved, call.saved_type, limit));
}

KernelSource pool_source(const PoolCall& call, const Windows<i64>& windows, i64 overhang) {
  std::string reducer = call.facts().reducer;
  if (call.selects()) reducer += call.skips_nan ? "<LargestNumber>" : "<Largest>";
  const auto& [d, h, w] = windows;
  return KernelSource()
      .type("Reducer", reducer)
      .type("Input", device_name(call.input_type))
      .type("Output", device_name(call.output_type))
      .type("SavedElement", device_name(call.saved_type))
      .type("Accumulator", device_name(call.accumulator))
      .type("Index", fits_32_bits(call, overhang) ? "i32" : "i64")
      .constant("kIsTangent", call.is_tangent)
      .constant("kSaves", int(call.saves))
      .aggregate("Windows<i64>", "kWindows",
                 constants_of(d) + ", " + constants_of(h) + ", " + constants_of(w))
      .constant("kCountPadding", call.count_padding)
      .real("kDivisor", call.divisor);
}

PoolArguments pool_arguments(const PoolCall& call) {
  PoolArguments arguments{};
  arguments.p = call.p;
  arguments.batch = call.batch;
  return arguments;
}

}  // namespace baracuda::cuda
