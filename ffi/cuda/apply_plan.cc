// No element of the result is a sum, so no choice here changes a bit of it.
#include "cuda/kernel_source.h"
#include "cuda/plan.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 256;
constexpr i64 kBunchBytes = 128;  // of accumulators; fewer would load per-column values too often
constexpr i64 kMostBunch = 8;
constexpr i64 kMostAccumulatorBytes = 32;  // in one vector
constexpr i64 kLongestEvenStep = 1 << 16;  // that is worth making a whole number of warps

// In the order of Access.
constexpr const char* kAccessNames[] = {"kFlat", "kRun", "kUniform", "kGathered"};

class ApplyPlan {
 public:
  explicit ApplyPlan(const ApplyCall& call)
      : call_(call),
        size_(call.result_elements()),
        period_(call.row_extents.empty() ? 1 : size_ / call.row_extents[0]),
        vector_(choose_vector()),
        step_(choose_step()) {}

  KernelLaunch launch() const {
    const i64 bunch =
        least(ceil_div(size_, step_),
              least(kMostBunch, kBunchBytes / vector_ / byte_width(call_.accumulator)));
    const i64 bands = ceil_div(size_, step_ * bunch);
    const i64 threads = greatest(bands * least(step_, size_) / vector_, size_ % vector_);
    const bool is_narrow =
        (bands + 1) * step_ * bunch + kBlockThreads * bunch * vector_ <= INT32_MAX;
    std::string steps;
    for (const Step& step : call_.steps) {
      steps += (steps.empty() ? "" : ", ") + std::string("cuda::StepOn<");
      steps += listed({int(step.op), int(step.overflow), step.ties});
      for (int v = 0; v < step.values(); ++v) steps += ",\n    " + operand_type(step.first + v);
      steps += ">";
    }
    return KernelSource()
        .type("Accumulator", device_name(call_.accumulator))
        .type("Output", device_name(call_.output_type))
        .type("Index", is_narrow ? "u32" : "u64")
        .type("Source", operand_type(0).c_str())
        .type("Steps", ("cuda::List<" + steps + ">").c_str())
        .constant("bool kWraps", call_.wraps)
        .constant("bool kHasTail", size_ % vector_ > 0)
        .constant("int kVector", vector_)
        .constant("int kBunch", bunch)
        .constant("i64 kStep", step_)
        .launch("apply", "apply", "chain", ceil_div(threads, kBlockThreads), kBlockThreads,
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

  i64 choose_step() const {
    const i64 even = std::lcm(period_, kWarp * vector_);
    const i64 unit = even <= kLongestEvenStep ? even : std::lcm(period_, vector_);
    return round_up(kBlockThreads * vector_, unit);
  }

  Access access_of(const Operand& operand) const {
    if (call_.is_dense(operand)) return Access::kFlat;
    if (!operand.column_stride && !operand.varies_by_row()) return Access::kUniform;
    if (call_.columns % vector_ > 0) return Access::kGathered;
    if (!operand.column_stride) return Access::kUniform;
    const i64 bytes = least(vector_ * byte_width(operand.type), kVectorBytes);
    return aligned_bytes(operand.data) >= bytes ? Access::kRun : Access::kGathered;
  }

  std::string operand_type(int index) const {
    const Operand& operand = call_.operands[index];
    Shape extents = call_.row_extents, strides = operand.row_strides;
    extents.push_back(call_.columns);
    strides.push_back(operand.column_stride);
    std::string type = "cuda::OperandAt<" + listed({index}) + ", " + device_name(operand.type) +
                       ", cuda::Access::" + kAccessNames[int(access_of(operand))] + ", " +
                       listed({strides[0], step_ / period_ * strides[0]});
    for (size_t axis = extents.size() - 1; axis > 0; --axis) {
      type += ", cuda::Axis<" + listed({extents[axis], strides[axis]}) + ">";
    }
    return type + ">";
  }

  const ApplyCall& call_;
  const i64 size_;
  const i64 period_;  // the elements in one turn of the outermost axis
  const i64 vector_, step_;
};

}  // namespace

std::vector<KernelLaunch> plan(const ApplyCall& call, i64) { return {ApplyPlan(call).launch()}; }

}  // namespace baracuda::cuda
