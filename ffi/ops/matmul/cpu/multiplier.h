// Works out one product of a matmul, a few rows at a time. Every sum runs along the inner axis in
// an order that no division of the result changes.
#pragma once

#include "cpu/scratch_layout.h"
#include "expression/cpu/tiling.h"
#include "ops/matmul/call.h"
#include "ops/matmul/cpu/depthwise.h"
#include "ops/matmul/cpu/patches.h"
#include "ops/matmul/cpu/product_loops.h"

namespace baracuda::cpu {

enum class Method {
  kPacked,     // packs a block of b, and runs the microkernel on each micro-panel of a
  kStreamed,   // for few rows: reads b once, unpacked
  kDots,       // for one column
  kPrepacked,  // runs the microkernel on packed weights, where they lie
  kDepthwise,
};

// A task is a tile of at most `height` by `width`, whose rows have the same matrices of b.
struct MatmulPlan {
  ProductLoops loops;
  Method method;
  i64 height, width;  // whole micro-panels, and whole spans or panels
  i64 pitch;          // of a tile, in words
  i64 subtile_rows;   // finished together: whole micro-panels
};

class Multiplier {
 public:
  Multiplier(const MatmulCall& call, const Factors& product, const MatmulPlan& plan,
             ScratchLayout& layout);

  // How many blocks the inner axis is cut into.
  i64 blocks() const { return last_block_ / block_depth_ + 1; }

  // Prepares the task, and multiplies all of the inner axis but its last block.
  void start(const Region& task, char* scratch) const;

  // Returns the subtile's accumulators, in scratch. Unless `subtracts_a_offset`, the caller must
  // still subtract `a_offset` times `b_sums` from them.
  char* finish(const Region& task, const Region& subtile, bool subtracts_a_offset,
               char* scratch) const;

  u32 a_offset(i64 row) const {
    return a_flip_ + (product_.a_zero_point ? call_.a_zero_point(row) : 0);
  }
  const u32* b_sums(char* scratch) const;  // of the task's columns

 private:
  // Where some rows of a task keep their accumulators, and their sums of a.
  struct Place {
    Table acc;
    u32* a_sums;
  };

  Place place_of(const Region& task, i64 row, char* scratch) const;
  Elements a_from(i64 element) const;
  Elements block_of_b(const Region& task, i64 first) const;
  i64 depth_from(i64 first) const { return least(block_depth_, product_.depth - first); }
  Panels panels_of_b(const Region& task, i64 first, char* scratch) const;
  bool keeps_rows() const;

  void start_prepacked(const Region& task, char* scratch) const;
  void pack_micro_panel(const Region& rows, i64 first, u32* a_sums, char* scratch) const;
  void multiply_rows(const Region& rows, i64 first, Place place, char* scratch) const;
  void read_b_zero_points(const Region& task, char* scratch) const;
  void subtract_zero_points(const Region& subtile, Place place, bool subtracts_a_offset,
                            char* scratch) const;

  const MatmulCall& call_;
  const Factors& product_;
  const MatmulPlan& plan_;
  const Operand &a_, &b_;
  const ProductLoops& loops_;
  const i64 word_, block_depth_, last_block_;
  const u32 a_flip_, b_flip_;  // what the loops add to each element
  const bool has_a_offset_, has_b_offset_;
  std::optional<Patches> patches_;
  std::optional<Depthwise> depthwise_;
  i64 micro_panel_, block_, packed_, acc_, a_sums_, a_offsets_, b_sums_, b_offsets_;  // in scratch
};

}  // namespace baracuda::cpu
