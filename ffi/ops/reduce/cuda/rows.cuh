// Reduces outputs whose elements lie in runs. A task is one piece of one output, and a team of
// threads takes kTasks of them. An output's runs are cut into vectors, counted from the start of
// each run whatever its alignment. The members take the vectors in turn, kUnroll at a time, which
// makes a round. The pieces take the rounds in turn, so they differ by at most one.
#pragma once

#include "ops/reduce/cuda/axis_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct RowsConfig : ReadingConfig<Planned> {
  static constexpr int kTeam{Planned::kTeam};    // threads for each task
  static constexpr int kTasks{Planned::kTasks};  // for each team
};

template <typename Config>
class RowTask {
  using R = AxisReduction<Config>;
  using Index = typename Config::Index;
  using Position = IntegersLike<typename R::A>;
  static constexpr int kVector = Config::kVector, kUnroll = Config::kUnroll, kTeam = Config::kTeam;
  static constexpr Index kRun = Config::kAxes.inner, kLines = Config::kAxes.lines();
  static constexpr Index kRunVectors = (kRun + kVector - 1) / kVector;

 public:
  static constexpr Index kVectors = kLines * kRunVectors, kRoundVectors = kTeam * kUnroll;
  // Rounds of an output in which every member gets whole vectors.
  static constexpr Index kWholeRounds =
      kLines > 1 && kRun % kVector ? 0 : kLines * (kRun / kVector) / kRoundVectors;

  BARACUDA_INLINE void start(const ReduceArguments& arguments, Index output) {
    constexpr auto kAxes = Config::kAxes;
    first_element_ = kAxes.first_element_of(output);
    weights_.load(arguments, output);
  }

  template <bool kWhole>
  BARACUDA_INLINE void load(const ReduceArguments& arguments, Index round,
                            typename R::Fetch& fetch) const {
    const auto offset = [&](int v) {
      constexpr auto kAxes = Config::kAxes;
      const Index vector = vector_at(round, v);
      return first_element_ + kAxes.offset_of(vector / kRunVectors) + place_in_run(vector);
    };
    fetch.load(arguments, offset, [&](int v) { return kWhole || vector_at(round, v) < kVectors; });
  }

  template <bool kWhole, typename Use>
  BARACUDA_INLINE void use_fetched(Index round, const typename R::Fetch& fetch, Use use) const {
    typename R::A values[kUnroll * kVector];
    int lengths[kUnroll], present = 0;
    BARACUDA_UNROLL
    for (int v = 0; v < kUnroll; ++v) {
      const Index vector = vector_at(round, v);
      const bool is_last = place_in_run(vector) == (kRunVectors - 1) * kVector;
      const int length = is_last ? kRun - (kRunVectors - 1) * kVector : kVector;
      present += lengths[v] = kWhole ? kVector : vector < kVectors ? length : 0;
      BARACUDA_UNROLL
      for (int i = 0; i < kVector; ++i) values[v * kVector + i] = fetch.value(v, i, weights_);
    }
    use(inputs_of(
        values, present, [&](int i) { return i % kVector < lengths[i / kVector]; },
        Position(vector_at(round, 0) * kVector),
        [](int i) { return i / kVector * kTeam * kVector + i % kVector; }));
  }

 private:
  BARACUDA_INLINE static Index vector_at(Index round, int v) {
    return round * kRoundVectors + threadIdx.x % kTeam + v * kTeam;
  }

  BARACUDA_INLINE static Index place_in_run(Index vector) {
    return (kLines > 1 ? vector % kRunVectors : vector) * kVector;
  }

  Index first_element_;
  TangentWeights<Config> weights_;
};

template <typename Config, bool kWhole, typename Index, typename Absorb>
BARACUDA_INLINE void reduce_round(const ReduceArguments& arguments, Index round,
                                  RowTask<Config> (&tasks)[Config::kTasks], Absorb absorb) {
  typename AxisReduction<Config>::Fetch fetches[Config::kTasks];
  BARACUDA_UNROLL
  for (int t = 0; t < Config::kTasks; ++t)
    tasks[t].template load<kWhole>(arguments, round, fetches[t]);
  BARACUDA_UNROLL
  for (int t = 0; t < Config::kTasks; ++t) {
    tasks[t].template use_fetched<kWhole>(round, fetches[t],
                                          [&](const auto& inputs) { absorb(t, inputs); });
  }
}

template <typename Config>
BARACUDA_INLINE void reduce_rows(const ReduceArguments& arguments) {
  using R = AxisReduction<Config>;
  using Index = typename Config::Index;
  using Task = RowTask<Config>;
  constexpr int kTeam = Config::kTeam, kTasks = Config::kTasks;
  constexpr Index kTeams = Config::kBlockThreads / kTeam, kPieces = Config::kPieces;
  constexpr Index kOutputs = Config::kAxes.outputs();
  constexpr Index kRounds = (Task::kVectors + Task::kRoundVectors - 1) / Task::kRoundVectors;
  static_assert(kTasks == 1 || (kPieces == 1 && kTeam <= 32));

  if (kPieces > 1) let_next_kernel_start();
  const Index outputs = arguments.batch * kOutputs;
  const Index first_task = blockIdx.x * (kTeams * kTasks) + threadIdx.x / kTeam;
  const Index piece = first_task % kPieces;
  const auto output_of = [&](int t) { return (first_task + t * kTeams) / kPieces; };
  Task tasks[kTasks];
  BARACUDA_UNROLL
  for (int t = 0; t < kTasks; ++t) tasks[t].start(arguments, least(output_of(t), outputs - 1));

  typename R::Total totals[kTasks];
  accumulate(totals, [&](auto absorb) {
    Index round = piece;
    if constexpr (Task::kWholeRounds > 0) {
#pragma unroll 1
      for (; round < Task::kWholeRounds; round += kPieces) {
        reduce_round<Config, true>(arguments, round, tasks, absorb);
      }
    }
    if constexpr (Task::kWholeRounds < kRounds) {
#pragma unroll 1
      for (; round < kRounds; round += kPieces)
        reduce_round<Config, false>(arguments, round, tasks, absorb);
    }
  });

  BARACUDA_UNROLL
  for (int t = 0; t < kTasks; ++t) {
    const auto total = merged_in_team<Config, kTeam>(totals[t], MergeTotals{});
    if (threadIdx.x % kTeam == 0 && output_of(t) < outputs) {
      R::deliver(arguments, output_of(t), piece, total);
    }
  }
}

}  // namespace baracuda::cuda
