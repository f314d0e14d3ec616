// Runs an expression with reductions. A team of threads takes one task through all the stages.
//
// Where the last axis is reduced, the members are neighbours, and take the row's vectors in turn.
// Where it is kept, neighbouring threads have neighbouring tasks, and the members take the lines in
// turn. A member loads kUnroll vectors in each *round*. A row of one round is *resident*: it stays
// in registers. A longer one is read again in each stage, or if there is only one stage, it may be
// cut into pieces, which take the rounds in turn. pieces.cuh merges those.
#pragma once

#include "ops/fuse/cuda/totals.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct StagesConfig : TeamConfig<Planned> {
  static constexpr int kUnroll{Planned::kUnroll};
  static constexpr i64 kVectors{
      Planned::kVectors};  // a task's vectors, or 0 if they come at launch
  static constexpr bool kHasPieces{Planned::kHasPieces};
  static constexpr int kMembers = Planned::kTeam * Planned::kCluster, kRound = kMembers * kUnroll;
  static constexpr bool kIsResident = 0 < kVectors && kVectors <= kRound;
};

template <typename Config>
class Task {
  using Index = typename Config::Index;
  using Program = typename Config::Program;
  static constexpr int kLanes = Config::kLanes, kUnroll = Config::kUnroll;

 public:
  // A task that does not exist repeats the first, and stores nothing.
  BARACUDA_INLINE Task(const ExpressionArguments& arguments, Index number, bool exists,
                       Index piece = 0)
      : arguments_(arguments),
        outer_(exists ? number * (Config::kIsColumns ? kLanes : 1) : 0),
        piece_(piece),
        exists_(exists) {}

  BARACUDA_INLINE static Index in_block() {
    return Config::kIsColumns ? threadIdx.x % Config::kTasks : threadIdx.x / Config::kTeam;
  }

  // The number in its task of this thread's vector `v` of the first round.
  BARACUDA_INLINE static Index vector(int v) {
    const u32 member =
        Config::kIsColumns ? threadIdx.x / Config::kTasks : threadIdx.x % Config::kTeam;
    return blockIdx.x % Config::kCluster * Config::kTeam + member + v * Config::kMembers;
  }

  // Starts the loads that wait for no stage.
  BARACUDA_INLINE void fetch() {
    program_.start(arguments_, {outer_, 0});
    if constexpr (Config::kIsResident) load<kEveryStage, false>(0, loaded_);
  }

  // Asks the second-level cache for all that `fetch` would load.
  BARACUDA_INLINE void prefetch() const {
    BARACUDA_UNROLL
    for (int v = 0; v < kUnroll; ++v) {
      if (exists_) Program::prefetch(arguments_, place<false>(0, v), v == 0 && vector(0) == 0);
    }
  }

  // sum_across(vector, node, lane, term) takes the terms of the sums across rows.
  template <typename SumAcross>
  BARACUDA_INLINE void run(SumAcross sum_across) {
    run_stages<0>(sum_across, 0, typename Program::Stages{});
  }

 private:
  BARACUDA_INLINE Index vectors() const {
    return Config::kVectors > 0 ? Config::kVectors
                                : Index(arguments_.inner) / (Config::kIsColumns ? 1 : kLanes);
  }
  BARACUDA_INLINE Index pieces() const { return Config::kHasPieces ? arguments_.pieces : 1; }
  BARACUDA_INLINE bool leads() const { return exists_ && vector(0) == 0; }

  template <bool kIsWhole>
  BARACUDA_INLINE bool has(Index first, int v) const {
    const bool is_sure = Config::kIsResident && (v + 1) * Config::kMembers <= Config::kVectors;
    return kIsWhole || is_sure || first + vector(v) < vectors();
  }

  // Vectors past the end repeat the row's first, so that no load waits on a branch.
  template <bool kIsWhole>
  BARACUDA_INLINE Place<Index> place(Index first, int v) const {
    return {outer_,
            has<kIsWhole>(first, v) ? (first + vector(v)) * (Config::kIsColumns ? 1 : kLanes) : 0};
  }

  template <int kStage, bool kIsWhole, int kCount>
  BARACUDA_INLINE void load(Index first, typename Program::Loaded (&loaded)[kCount]) const {
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      program_.template load<kStage>(arguments_, place<kIsWhole>(first, v), loaded[v]);
    }
  }

  template <typename R>
  static constexpr bool kIsCentred = R::kOp == Op::kReduceMoments && Config::kIsResident &&
                                     Config::kHasLaterStage && !Config::kIsColumns;

  template <int kStage, bool kIsWhole, bool kIsSlow, int kCount, typename SumAcross, typename... R>
  BARACUDA_INLINE void run_round(Index first, const typename Program::Loaded (&loaded)[kCount],
                                 StageTotals<Config, R...>& totals, SumAcross sum_across) const {
    struct : Slot<R::kNode, typename R::Type[kCount][kLanes]>... {
    } terms;
    bool exists[kCount];
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      exists[v] = has<kIsWhole>(first, v);
      program_.template compute<kStage>(
          arguments_, place<kIsWhole>(first, v), !kIsSlow && exists_ && exists[v], loaded[v],
          [&](auto node, int lane, auto term) {
            slot<decltype(node)::kValue>(terms)[v][lane] = term;
          },
          [&](auto node, int lane, auto term) { sum_across(v, node, lane, term); });
    }
    (absorb<kIsSlow, R>(slot<R::kNode>(totals), slot<R::kNode>(terms), exists), ...);
  }

  template <bool kIsSlow, typename R, typename Terms, typename Exists>
  BARACUDA_INLINE static void absorb(Accumulator<Config, R>& own, const Terms& terms,
                                     const Exists& exists) {
    if constexpr (!kIsCentred<R>) {
      own.template absorb<kIsSlow>(terms, exists);
    } else if constexpr (!kIsSlow) {
      own.reduce_centred(terms, exists, Config::kVectors * kLanes);
    }
  }

  template <int kStage, typename Totals, typename SumAcross>
  BARACUDA_INLINE void walk(Totals& totals, SumAcross sum_across) {
    if constexpr (Config::kIsResident) {
      run_round<kStage, false, false>(0, loaded_, totals, sum_across);
    } else {
      Index first = piece_ * Config::kRound;
#pragma unroll 1
      for (; first + Config::kRound <= vectors(); first += pieces() * Config::kRound) {
        load<kStage, true>(first, loaded_);
        run_round<kStage, true, false>(first, loaded_, totals, sum_across);
      }
      if constexpr (Config::kVectors == 0 || Config::kVectors % Config::kRound != 0) {
        if (first + vector(0) >= vectors()) return;
        load<kStage, false>(first, loaded_);
        run_round<kStage, false, false>(first, loaded_, totals, sum_across);
      }
    }
  }

  template <int kStage, typename Totals>
  BARACUDA_INLINE void walk_slowly(Totals& totals) const {
    BARACUDA_COLD_LOOP
    for (Index round = piece_ * Config::kRound; round < vectors();
         round += pieces() * Config::kRound) {
      BARACUDA_COLD_LOOP
      for (Index first = round; first < round + Config::kRound && first + vector(0) < vectors();
           first += Config::kMembers) {
        typename Program::Loaded loaded[1];
        load<kStage, true>(first, loaded);
        run_round<kStage, true, true>(first, loaded, totals, [](auto...) {});
      }
    }
  }

  template <typename R>
  static constexpr bool kMayBeSlow = kHasFast<TotalOf<R::kOp, typename R::Type>> && !kIsCentred<R>;

  template <int kStage, typename SumAcross, typename Before, typename... R, typename... Later>
  BARACUDA_INLINE void run_stages(SumAcross sum_across, const Before& before,
                                  TypeList<TypeList<R...>, Later...>) {
    if (kStage > 0 && !Config::kHasLaterStage && !leads()) return;
    program_.template hold<kStage>(arguments_, {outer_, 0}, leads(), before);
    StageTotals<Config, R...> totals;
    if constexpr (kStage == 0 || Config::kHasLaterStage) walk<kStage>(totals, sum_across);
    [[maybe_unused]] const bool is_slow =
        (false | ... | (!kIsCentred<R> && slot<R::kNode>(totals).finish_fast_path()));
    if constexpr ((kMayBeSlow<R> || ...)) {
      if (__builtin_expect(is_slow, 0)) walk_slowly<kStage>(totals);
    }
    if constexpr (sizeof...(R) > 1 && !Config::kIsColumns && !(kIsCentred<R> || ...)) {
      totals.merge_row();
    } else {
      ((kIsCentred<R> ? void() : slot<R::kNode>(totals).merge_team()), ...);
    }
    if constexpr (Config::kHasPieces) {
      if (leads()) write_partials(totals);
    } else if constexpr (sizeof...(Later) > 0) {
      run_stages<kStage + 1>(sum_across, totals, TypeList<Later...>{});
    }
  }

  template <typename Totals>
  BARACUDA_INLINE void write_partials(Totals& totals) const {
    u32* const first = partials_of<Totals::kWords>(arguments_, arguments_.outer, outer_, piece_);
    totals.for_each([&](auto& own, int word) {
      BARACUDA_UNROLL
      for (int row = 0; row < own.kRows; ++row)
        write_words(first + row * Totals::kWords + word, own.totals[row]);
    });
  }

  const ExpressionArguments& arguments_;
  const Index outer_, piece_;
  const bool exists_;
  Program program_;
  typename Program::Loaded loaded_[kUnroll];
};

template <typename Config>
BARACUDA_INLINE void stages(const ExpressionArguments& arguments) {
  using Index = typename Config::Index;
  if (Config::kHasPieces) let_next_kernel_start();
  if (Config::kCluster > 1) start_cluster();
  const Index tasks = Index(arguments.outer) / (Config::kIsColumns ? Config::kLanes : 1);
  u32 block = blockIdx.x / Config::kCluster, piece = 0;
  if constexpr (Config::kHasPieces) {
    piece = block % u32(arguments.pieces);
    block /= u32(arguments.pieces);
  }
  const Index number = Index(block) * Config::kTasks + Task<Config>::in_block();
  Task<Config> task(arguments, number, number < tasks, piece);
  task.fetch();
  if (Config::kCluster > 1) wait_for_cluster();
  task.run([](auto...) {});
}

}  // namespace baracuda::cuda
