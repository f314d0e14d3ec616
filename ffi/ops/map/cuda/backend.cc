// No element of the result is a sum, so no choice here changes a bit of it.
#include "ops/map/cuda/backend.h"

#include "cuda/map_plan.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 256;
constexpr i64 kUnrollBytes = 128;  // of accumulators; fewer would load per-column values too often
constexpr i64 kMostUnroll = 8;
constexpr i64 kMostAccumulatorBytes = 32;     // in one vector
constexpr i64 kLongestEvenSpacing = 1 << 16;  // that is worth making a whole number of warps

constexpr Kernel kKernel{"ops/map/cuda/apply.cuh", "apply", "ApplyConfig"};

class ApplyPlan {
 public:
  explicit ApplyPlan(const ApplyCall& call)
      : call_(call),
        size_(call.result_elements()),
        period_(call.row_extents.empty() ? 1 : size_ / call.row_extents[0]),
        vector_(choose_vector()),
        spacing_(choose_spacing()) {}

  KernelLaunch launch() const {
    const i64 unroll =
        least(ceil_div(size_, spacing_),
              least(kMostUnroll, kUnrollBytes / vector_ / byte_width(call_.accumulator)));
    const i64 bands = ceil_div(size_, spacing_ * unroll);
    const MapPlan map{vector_, unroll, spacing_, 0, size_ % vector_ > 0};
    const bool is_narrow =
        (bands + 1) * spacing_ * unroll + kBlockThreads * unroll * vector_ <= INT32_MAX;
    std::string steps;
    for (const Step& step : call_.steps) {
      steps += (steps.empty() ? "" : ", ") + std::string("cuda::StepOn<");
      steps += listed({int(step.op), int(step.overflow), step.ties});
      for (int v = 0; v < step.values(); ++v) steps += ",\n    " + operand_type(step.first + v);
      steps += ">";
    }
    KernelSource source;
    return map.describe(source)
        .type("Accumulator", device_name(call_.accumulator))
        .type("Output", device_name(call_.output_type))
        .type("Index", is_narrow ? "u32" : "u64")
        .type("Source", operand_type(0))
        .type("Steps", "cuda::List<" + steps + ">")
        .constant("kWraps", call_.wraps)
        .launch(kKernel, "chain", ceil_div(map.threads(size_), kBlockThreads), kBlockThreads,
                ApplyArguments{});
  }

 private:
  // As many elements as the result and every operand like it move at once.
  i64 choose_vector() const {
    i64 vector = least(aligned_bytes(call_.result) / byte_width(call_.output_type),
                       kMostAccumulatorBytes / byte_width(call_.accumulator));
    for (const Operand& operand : call_.operands) {
      if (!call_.is_dense(operand)) continue;
      vector = least(vector, aligned_bytes(operand.data) / byte_width(operand.type));
    }
    return vector;
  }

  i64 choose_spacing() const {
    const i64 even = std::lcm(period_, kWarp * vector_);
    const i64 unit = even <= kLongestEvenSpacing ? even : std::lcm(period_, vector_);
    return round_up(kBlockThreads * vector_, unit);
  }

  // The name of an Access.
  const char* access_of(const Operand& operand) const {
    if (call_.is_dense(operand)) return "kFlat";
    if (!operand.column_stride && !operand.varies_by_row()) return "kUniform";
    if (call_.columns % vector_ > 0) return "kGathered";
    if (!operand.column_stride) return "kUniform";
    const i64 bytes = least(vector_ * byte_width(operand.type), kVectorBytes);
    return aligned_bytes(operand.data) >= bytes ? "kRun" : "kGathered";
  }

  std::string operand_type(int index) const {
    const Operand& operand = call_.operands[index];
    Shape extents = call_.row_extents, strides = operand.row_strides;
    extents.push_back(call_.columns);
    strides.push_back(operand.column_stride);
    std::string type = "cuda::OperandAt<" + listed({index}) + ", " + device_name(operand.type) +
                       ", cuda::Access::" + access_of(operand) + ", " +
                       listed({strides[0], spacing_ / period_ * strides[0]});
    for (size_t axis = extents.size() - 1; axis > 0; --axis) {
      type += ", cuda::Axis<" + listed({extents[axis], strides[axis]}) + ">";
    }
    return type + ">";
  }

  const ApplyCall& call_;
  const i64 size_;
  const i64 period_;  // the elements in one turn of the outermost axis
  const i64 vector_, spacing_;
};

}  // namespace

std::vector<KernelLaunch> ApplyBackend::plan(const ApplyCall& call, i64) {
  return {ApplyPlan(call).launch()};
}

// It unpacks every field, so that a new one cannot be left out.
PlanKey ApplyBackend::key_of(const ApplyCall& call) {
  const auto& [row_extents, rows, columns, operands, steps, accumulator, output_type, wraps,
               result] = call;
  PlanKey key;
  key.add(columns, accumulator, output_type, wraps, result, row_extents.size(), operands.size());
  for (const i64 extent : row_extents) key.add(extent);
  for (const auto& [type, data, elements, row_strides, column_stride] : operands) {
    key.add(type, data, column_stride);
    for (const i64 stride : row_strides) key.add(stride);
  }
  for (const auto& [op, overflow, ties, first] : steps) key.add(op, overflow, ties);
  return key;
}

void ApplyBackend::set_buffers(const ApplyCall& call, ApplyArguments& arguments) {
  for (size_t i = 0; i < call.operands.size(); ++i) arguments.operands[i] = call.operands[i].data;
  arguments.result = call.result;
  arguments.size = call.result_elements();
}

}  // namespace baracuda::cuda
