// Runs an expression with sums across rows, such as the gradient of a layer norm and its scale.
//
// A block takes one piece of one sample's rows, a few rows at a time, each as in stages.cuh. A
// thread has the same columns in every row, and keeps their sums in registers. With wide vectors it
// prefetches its next row into the cache, which takes no registers. At the end the block adds up
// its teams' sums, and pieces.cuh adds up the blocks'.
#pragma once

#include "ops/fuse/cuda/stages.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct AcrossConfig : StagesConfig<Planned> {
  static constexpr bool kPrefetches{Planned::kPrefetches};  // not worth it for each few bytes
};

// `first` is the place of the sum in the scratch of this piece's first column.
template <typename Config, int kWords, typename Word>
BARACUDA_INLINE void write_sums(u32* first, const Word (&sums)[Config::kUnroll][Config::kLanes]) {
  constexpr int kWidth = Config::kTeam * Config::kLanes,
                kColumns = Config::kVectors * Config::kLanes;
  __shared__ Word of_teams[Config::kTasks][kWidth];
  BARACUDA_UNROLL
  for (int v = 0; v < Config::kUnroll; ++v) {
    __syncthreads();
    BARACUDA_UNROLL
    for (int lane = 0; lane < Config::kLanes; ++lane) {
      of_teams[Task<Config>::in_block()][Task<Config>::vector(0) * Config::kLanes + lane] =
          sums[v][lane];
    }
    __syncthreads();
    BARACUDA_COLD_LOOP
    for (int i = threadIdx.x; i < kWidth && v * kWidth + i < kColumns; i += Config::kBlockThreads) {
      Word sum = of_teams[0][i];
      for (int team = 1; team < Config::kTasks; ++team) sum += of_teams[team][i];
      write_words(first + (v * kWidth + i) * kWords, sum);
    }
  }
}

template <typename Config, typename... R>
BARACUDA_INLINE void sum_across_rows(const ExpressionArguments& arguments, TypeList<R...>) {
  using Index = typename Config::Index;
  constexpr int kWords = (0 + ... + (sizeof(typename R::Type) / 4));
  constexpr i64 kColumns = Config::kVectors * Config::kLanes;
  const u32 pieces = arguments.pieces, sample = blockIdx.x / pieces, piece = blockIdx.x % pieces;
  const Index rows = arguments.rows_across, stride = pieces * Config::kTasks;
  const auto task_at = [&](Index first) {
    const Index row = first + Task<Config>::in_block();
    return Task<Config>(arguments, sample * rows + row, row < rows);
  };

  struct : Slot<R::kNode, typename R::Type[Config::kUnroll][Config::kLanes]>... {
  } sums = {};
#pragma unroll 1
  for (Index first = piece * Config::kTasks; first < rows; first += stride) {
    Task<Config> task = task_at(first);
    task.fetch();
    if (Config::kPrefetches) task_at(first + stride).prefetch();
    const bool exists = Config::kTasks == 1 || first + Task<Config>::in_block() < rows;
    task.run([&](int v, auto node, int lane, auto term) {
      if (exists) slot<decltype(node)::kValue>(sums)[v][lane] += term;
    });
    if (Config::kTeam > 32) __syncthreads();  // the next row merges in the same shared memory
  }

  let_next_kernel_start();
  u32* to = partials_of<kWords>(arguments, gridDim.x / pieces * kColumns, sample * kColumns, piece);
  ((write_sums<Config, kWords>(to, slot<R::kNode>(sums)), to += sizeof(typename R::Type) / 4), ...);
}

template <typename Config>
BARACUDA_INLINE void across(const ExpressionArguments& arguments) {
  sum_across_rows<Config>(arguments, typename Config::Program::SumsAcross{});
}

}  // namespace baracuda::cuda
