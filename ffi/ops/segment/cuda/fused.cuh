// Divides the work as walk.cuh says, but computes each row with a printed Program. The outer
// index of a Place is the row, and the inner one is the column.
#pragma once

#include "expression/cuda/views.cuh"
#include "ops/segment/cuda/forward.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct FusedSegmentsConfig : SegmentsConfig<Planned> {
  using Program = typename Planned::template Program<Planned::kVector>;
};

template <typename Config>
class ProducedRows {
  using Index = typename Config::Index;

 public:
  using Loaded = typename Config::Program::Loaded;

  BARACUDA_INLINE ProducedRows(const FusedSegmentArguments& arguments, Index first_row,
                               Index column)
      : arguments_(arguments.producer), first_row_(first_row), column_(column) {
    program_.start(arguments_, {first_row, column});
    program_.template hold<0>(arguments_, {first_row, column}, false, 0);
  }

  BARACUDA_INLINE void load(Index row, Loaded& loaded) const {
    program_.template load<0>(arguments_, {first_row_ + row, column_}, loaded);
  }

  template <typename A>
  BARACUDA_INLINE void read(Index row, const Loaded& loaded, A (&values)[Config::kVector]) const {
    const auto take = [&](auto, int lane, auto word) { values[lane] = word; };
    program_.template compute<0>(arguments_, {first_row_ + row, column_}, false, loaded, take,
                                 take);
  }

 private:
  const ExpressionArguments& arguments_;
  const Index first_row_, column_;
  typename Config::Program program_;
};

template <typename Config>
BARACUDA_INLINE void reduce_fused_segments(const FusedSegmentArguments& arguments) {
  walk_segments<Config, ReducedRows<Config, ProducedRows<Config>>>(arguments);
}

}  // namespace baracuda::cuda
