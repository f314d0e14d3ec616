// How an expression with reductions is divided among a GPU's threads. stages.cuh has the words.
#pragma once

#include "expression/expression.h"

namespace baracuda::cuda {

struct TeamPlan {
  bool is_columns = false;          // the last axis is kept
  bool has_later_stage = false;     // whose elements need the totals of an earlier one
  i64 lanes = 1, vectors = 1;       // of a vector, and of a task
  bool has_narrow_vectors = false;  // those of a row fill at most a quarter of a move
  i64 team = 1, cluster = 1, unroll = 1, threads = 1;
  i64 resident_blocks = 0;  // of a multiprocessor, where the kernel sums across rows

  // The totals that a second kernel would merge: those of rows, or else the sums across rows.
  AxisSet summed = 0;
  i64 pieces = 1, words = 0;  // of each output, and of each piece
  i64 merging_team = 1, merging_threads = 1;
};

TeamPlan plan_teams(const Expression& expression, bool has_clusters);

}  // namespace baracuda::cuda
