// Prints an expression as CUDA source, which holds nothing but checked numbers and enums.
//
// A thread visits several vectors of neighbouring points. A node is *moving* if it may differ
// between them, and is otherwise *held*: it is computed once, and stays in registers. The source is
// a struct with these members, for vectors of kLanes:
//
//   Stages, SumsAcross   a TypeList of each stage's Reductions, and one of the sums across rows
//   Loaded               the fragments of one vector, which are worth loading ahead. If there is
//                        a kProduct, the kernel sets its `products`.
//   overflows            if it has a checked operation, the top bit says that one overflowed
//   start(arguments, place)
//                        fetches the held operands that take one register each
//   prefetch(arguments, place, leads)
//                        asks the cache for what `load` reads, and if `leads` what `start` does
//   hold<kStage>(arguments, place, stores, totals)
//                        computes the held nodes of a stage, from the totals of the one before
//   load<kStage>(arguments, place, loaded)
//                        fetches what that stage reads, or with kEveryStage what any does
//   compute<kStage>(arguments, place, stores, loaded, reduce, sum_across)
//                        computes the moving nodes, and gives each term to one of the callbacks
#pragma once

#include <string>

#include "cuda/kernel_source.h"
#include "expression/expression.h"

namespace baracuda::cuda {

struct Walk {
  AxisSet outer;   // the axes of Place::outer; the others are those of Place::inner
  AxisSet moving;  // along which a thread's vectors differ
  i64 lanes;       // of a vector; they lie along the last axes
};

// What a kernel does of an expression, where a second kernel merges pieces.
enum class Phase { kAll, kBeforeMerging, kAfterMerging, kAfterSumsAcross };

// The Strides of views.cuh along some axes.
std::string strides_type(const Shape& extents, const Shape& strides, AxisSet axes);

// Gives the source its Program and its Index. The kernel may count `overshoot` points past the end.
KernelSource program_source(const Expression& expression, Walk walk, Phase phase, i64 overshoot);

// A struct like Program, named ExactProgram, for single points of the nodes after a kExactly.
std::string exact_program(const Expression& exact);

}  // namespace baracuda::cuda
