// Runs the usual chain of a quantised layer in one loop, where the interpreter would take a pass
// for each step. That chain adds values that vary only by column, scales by at most a half, adds
// and clamps by scalars, and ends in bytes.
#pragma once

#include <optional>
#include <vector>

#include "expression/cpu/tiling.h"
#include "ops/matmul/call.h"
#include "ops/matmul/cpu/requantise_loops.h"

namespace baracuda::cpu {

class Requantiser {
 public:
  // Whether the steps are of that kind, and the call has enough rows to repay reading their values.
  static bool suits(const MatmulCall& call);
  // Reads the values. It gives nothing if they are so large that a step could overflow.
  static std::optional<Requantiser> of(const MatmulCall& call);

  // The accumulators still lack `a_offset` times `b_sums`, which starts at the subtile's column.
  void run(const Region& subtile, Table acc, u32 a_offset, const u32* b_sums) const;

 private:
  explicit Requantiser(const MatmulCall& call) : call_(&call) {}

  bool read_offsets(size_t steps);
  bool read_scale(const Step& step);
  bool read_limits(size_t first_step);

  const MatmulCall* call_;
  std::vector<i32> offsets_, multipliers_, shifts_, ties_;  // for each column
  std::vector<float> scales_;
  i32 zero_point_ = 0, lowest_ = 0, highest_ = 0;
};

}  // namespace baracuda::cpu
