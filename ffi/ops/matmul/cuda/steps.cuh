// Runs a chain's steps on kLanes neighbouring columns of a product, for one row after another. What
// varies only by column stays in registers.
#pragma once

#include "ops/matmul/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Config>
class Steps {
  using Index = typename Config::Index;
  using Program = typename Config::Program;

 public:
  BARACUDA_INLINE Steps(const ExpressionArguments& arguments, Index column)
      : arguments_(arguments), column_(column) {
    program_.start(arguments, {0, column});
    program_.template hold<0>(arguments, {0, column}, true, NoTerms{});
  }

  BARACUDA_INLINE void run(Index row, const i32 (&products)[Config::kLanes]) {
    typename Program::Loaded loaded;
    BARACUDA_UNROLL
    for (int lane = 0; lane < Config::kLanes; ++lane) loaded.products[lane] = products[lane];
    program_.template load<0>(arguments_, {row, column_}, loaded);
    program_.template compute<0>(arguments_, {row, column_}, true, loaded, NoTerms{}, NoTerms{});
  }

  // If so, the caller must give each of its products to `run_exactly`.
  BARACUDA_INLINE bool has_overflowed() const {
    if constexpr (Config::kIsChecked) return program_.overflows >> 31;
    return false;
  }

  BARACUDA_INLINE void run_exactly(Index row, int lane, i32 product) const {
    if constexpr (Config::kIsChecked) {
      using Exact = typename Config::Programs::template ExactProgram<1>;
      typename Exact::Loaded loaded;
      loaded.products[0] = product;
      evaluate_point<Exact>(
          arguments_, Place<Index>{0, row * Index(Config::kColumns) + column_ + lane}, loaded);
    }
  }

 private:
  struct NoTerms {};

  const ExpressionArguments& arguments_;
  const Index column_;
  Program program_;
};

}  // namespace baracuda::cuda
