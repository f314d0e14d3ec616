// No element of the result is a sum, so no choice here changes a bit of it.
#include "ops/map/cuda/plan.h"

#include <algorithm>

#include "cuda/map_plan.h"
#include "expression/cuda/lanes.h"
#include "expression/cuda/launch.h"
#include "expression/cuda/printer.h"

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 128;
constexpr i64 kBatchBytes = 48;               // that a thread loads at once, at most
constexpr i64 kMostHeld = 48;                 // words; more would leave too few threads
constexpr i64 kHeldBatches = 4;               // for a thread that loads many held operands
constexpr i64 kBatchOperations = 2048;        // more would only cost compile time
constexpr i64 kLongestEvenSpacing = 1 << 16;  // that is worth making a whole number of warps
// A scale takes long to set up, and in a loop NVRTC widens its multiplier, which triples the cost
// of the product. So a thread takes this much in one batch.
constexpr i64 kScaledElements = 32, kScaledVectors = 8;
constexpr i64 kScaledBlocks = 8;  // left alone, NVRTC saves registers by delaying the loads
// In instructions.
constexpr double kMoveCost = 4, kGatherCost = 6;

constexpr Kernel kKernel{"ops/map/cuda/evaluate.cuh", "evaluate", "EvaluateConfig"};

bool scales(const Expression& expression) {
  return expression.has(Op::kScale) || expression.has(Op::kScaleSaturating);
}

// A thread's vectors differ only along the axes from `first` to `last`.
class Candidate {
 public:
  Candidate(const Expression& expression, i64 lanes, int first, int last)
      : expression_(expression),
        walk_{0, from(first) & ~from(last + 1), lanes},
        slab_(first > 0 ? expression.size(from(first)) : 0),
        period_(expression.size(from(last + 1))) {
    count_work();
    choose_spacing();
  }

  bool is_possible() const { return slab_ % walk_.lanes == 0; }

  // For each element. It does not depend on the first extent, which is the batch size.
  double cost() const {
    const i64 vectors = slab_ > 0 ? ceil_div(slab_, spacing_)
                        : period_ > kLongestEvenSpacing && !scales(expression_) ? 2
                                                                                : unroll_;
    const double held = held_work_ / least(vectors, unroll_);
    const double waste = double(round_up(vectors, batch_)) / vectors;
    const double narrow = greatest(1.0, 4.0 * kVectorBytes / spacing_);  // moves fill no sector
    return (moving_work_ * waste + held) * narrow * (held_words_ > kMostHeld ? 2 : 1) / walk_.lanes;
  }

  KernelLaunch launch(const char* label, const std::string& exact) const {
    const i64 size = expression_.result_elements();
    const bool has_tail = slab_ == 0 && expression_.size(from(1)) % walk_.lanes != 0;
    const MapPlan map{walk_.lanes, unroll_, spacing_, slab_, has_tail};
    KernelSource source = program_source(expression_, walk_, Phase::kAll, spacing_ * unroll_);
    return map.describe(source)
        .resident_blocks(scales(expression_) ? kScaledBlocks : 0)
        .members(exact)
        .constant("kIsChecked", !exact.empty())
        .constant("kBatch", batch_)
        .launch(kKernel, label, ceil_div(map.threads(size), kBlockThreads), kBlockThreads,
                arguments_of(expression_, 1, size, 1));
  }

 private:
  AxisSet from(int axis) const { return expression_.all_axes() >> axis << axis; }

  void count_work() {
    const AxisSet lane_axes = axes_of_lanes(expression_, walk_.lanes);
    for (const Node& node : expression_.nodes) {
      const i64 lanes = node.axes & lane_axes ? walk_.lanes : 1;
      const bool is_moving = node.axes & walk_.moving;
      double work = node.op == Op::kConstant ? 0 : lanes;
      if (is_one_of(node.op, Op::kLoad, Op::kStore, Op::kIota)) {
        const View& view = expression_.view_of(node);
        work = lanes > 1 && is_run(expression_, view, lanes) ? kMoveCost : kGatherCost * lanes;
        if (node.op == Op::kLoad && is_moving) {
          loaded_bytes_ +=
              greatest<i64>(4, lanes * byte_width(expression_.buffers[view.buffer].type));
        }
        if (node.op == Op::kLoad && !is_moving) held_words_ += lanes;
      }
      (is_moving ? moving_work_ : held_work_) += work;
    }
  }

  void choose_spacing() {
    const i64 lanes = walk_.lanes;
    batch_ = bit_floor(least<i64>(kBatchBytes / greatest<i64>(loaded_bytes_, 4),
                                  kBatchOperations / (moving_work_ + 1)));
    unroll_ = batch_ * (held_words_ > 2 * lanes ? kHeldBatches : 1);
    if (scales(expression_)) {
      unroll_ = batch_ = greatest(batch_, least<i64>(kScaledVectors, kScaledElements / lanes));
    }
    const i64 even = std::lcm(period_, kWarp * lanes);
    const i64 unit = slab_ == 0 && even <= kLongestEvenSpacing ? even : std::lcm(period_, lanes);
    spacing_ = round_up(kBlockThreads * lanes, unit);
    if (slab_ == 0) return;
    // A small slab gets few threads, so that each still has several vectors.
    spacing_ = least(spacing_, round_up(ceil_div(slab_, unroll_), unit));
    unroll_ = round_up(even_part(ceil_div(slab_, spacing_), unroll_), batch_);
  }

  const Expression& expression_;
  Walk walk_;
  i64 slab_, period_;  // the elements from the first moving axis on, and after the last
  double moving_work_ = 0, held_work_ = 0;
  i64 loaded_bytes_ = 0, held_words_ = 0;
  i64 batch_, unroll_, spacing_;
};

Candidate cheapest(const Expression& expression) {
  const int rank = expression.extents.size();
  const i64 widest = widest_vector(expression, AxisSet{1} << (rank - 1));
  std::vector<Candidate> candidates;
  for (i64 lanes = widest; lanes > 0; lanes /= 2) {
    // Fewer lanes are worth trying only if they keep each vector within a row.
    if (lanes < widest && expression.extents.back() % lanes != 0) continue;
    for (int first = 0; first < rank; ++first) {
      for (int last = first; last < rank; ++last) {
        const Candidate each(expression, lanes, first, last);
        if (each.is_possible()) candidates.push_back(each);
      }
    }
  }
  const auto is_cheaper = [](const Candidate& a, const Candidate& b) {
    return a.cost() < b.cost();
  };
  return *std::min_element(candidates.begin(), candidates.end(), is_cheaper);
}

}  // namespace

KernelLaunch plan_map(const Expression& expression, const char* label) {
  if (!expression.has(Op::kExactly)) return cheapest(expression).launch(label, "");
  const auto [usual, exact] = expression.split_at_exactly();
  return cheapest(usual).launch(label, exact_program(exact));
}

}  // namespace baracuda::cuda
