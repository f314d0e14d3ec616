// A thread's totals for the reductions of one stage, and how a team merges them.
#pragma once

#include "cuda/device/team.cuh"
#include "expression/cuda/views.cuh"
#include "expression/reducers.h"

namespace baracuda::cuda {

// What the kernels of an expression with reductions have in common. A *task* is one row, or where
// the last axis is kept, a vector of neighbouring rows.
template <typename Planned>
struct TeamConfig : KernelConfig<Planned, ExpressionArguments> {
  static constexpr int kLanes{Planned::kLanes};
  static constexpr bool kIsColumns{Planned::kIsColumns};          // the last axis is kept
  static constexpr int kTeam{Planned::kTeam};                     // a block's threads for each task
  static constexpr int kCluster{Planned::kCluster};               // blocks that share a task
  static constexpr bool kHasLaterStage{Planned::kHasLaterStage};  // so all members need the totals
  static constexpr int kTasks = Planned::kBlockThreads / kTeam;   // of a block
  using Program = typename Planned::template Program<kLanes>;
};

// One Value for each of some reductions, found by the number of its node.
template <int kNode, typename Value>
struct Slot {
  Value value;
};

template <int kNode, typename Value>
BARACUDA_INLINE Value& slot(Slot<kNode, Value>& own) {
  return own.value;
}

template <int kNode, typename Value>
BARACUDA_INLINE const Value& slot(const Slot<kNode, Value>& own) {
  return own.value;
}

template <typename Word, int kCount>
struct Sums {
  Word at[kCount];

  BARACUDA_INLINE static Sums empty() { return {}; }
  BARACUDA_INLINE void merge(Sums other) {
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] += other.at[i];
  }
};

// Whether merging gives the same bits in either order.
template <typename Total>
inline constexpr bool kCommutes = sizeof(Total) == 4;
template <typename Word, int kCount>
inline constexpr bool kCommutes<Sums<Word, kCount>> = true;

template <typename Total>
BARACUDA_INLINE Total merged(Total own, Total other) {
  own.merge(other);
  return own;
}

// Merging with nothing would move the centre. The number of idle members must change no bit.
template <typename V, bool kSkipsNan>
BARACUDA_INLINE auto merged(MomentsTotal<V, kSkipsNan> own, MomentsTotal<V, kSkipsNan> other) {
  if (other.moments.count != 0) own.merge(other);
  return own;
}

// The totals of several reductions, which then meet at one barrier.
template <typename... R>
struct Together : Slot<R::kNode, TotalOf<R::kOp, typename R::Type>>... {
  BARACUDA_INLINE static Together empty() { return {{empty_total<R::kOp, typename R::Type>()}...}; }
  BARACUDA_INLINE void merge(Together other) {
    ((slot<R::kNode>(*this) = merged(slot<R::kNode>(*this), slot<R::kNode>(other))), ...);
  }
};

template <typename... R>
inline constexpr bool kCommutes<Together<R...>> =
    (kCommutes<TotalOf<R::kOp, typename R::Type>> && ...);

// Gives every member of a row's team the same bits. Each use needs a Tag of its own, because it
// has its own shared memory.
template <typename Config, typename Tag, typename Total>
BARACUDA_INLINE Total merged_in_row(Total own) {
  const auto merge = [](Total a, Total b) { return merged(a, b); };
  own = merged_in_team<Config, Config::kTeam, Config::kHasLaterStage>(own, merge);
  if constexpr (Config::kHasLaterStage && !kCommutes<Total>) {
    own = from_first_member<least(Config::kTeam, 32)>(own);
  }
  if constexpr (Config::kCluster > 1) own = merged_in_cluster<Config::kCluster>(own, merge);
  return own;
}

template <typename Config, typename R>
struct Accumulator {
  using Word = typename R::Type;
  using Total = TotalOf<R::kOp, Word>;
  static constexpr int kRows = Config::kIsColumns ? Config::kLanes : 1;

  FastOf<Total> fast[kRows];
  Total totals[kRows];

  BARACUDA_INLINE static Total empty() { return Total::empty(); }

  BARACUDA_INLINE Accumulator() {
    BARACUDA_UNROLL
    for (auto& each : fast) each = FastOf<Total>::empty();
  }

  // Takes the terms of some vectors. If any exists, the first does.
  template <bool kIsSlow, int kCount>
  BARACUDA_INLINE void absorb(const Word (&terms)[kCount][Config::kLanes],
                              const bool (&exists)[kCount]) {
    BARACUDA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      with_inputs(terms, exists, row, [&](const auto& inputs) {
        if constexpr (!kIsSlow) {
          if (exists[0]) fast[row].absorb(inputs);
        } else if constexpr (kHasFast<Total>) {
          if (needs_slow_path(row)) totals[row].absorb(inputs);
        }
      });
    }
  }

  // Returns whether a total needs the slow path, which must then give it the same terms again.
  BARACUDA_INLINE bool finish_fast_path() {
    bool needs_more = false;
    BARACUDA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if constexpr (kHasFast<Total>) {
        totals[row] = needs_slow_path(row) ? Total::empty() : Total::from(fast[row]);
        needs_more |= needs_slow_path(row);
      } else {
        totals[row] = fast[row];
      }
    }
    return needs_more;
  }

  BARACUDA_INLINE void merge_team() {
    if constexpr (!Config::kIsColumns) {
      totals[0] = merged_in_row<Config, R>(totals[0]);
    } else if constexpr (Config::kTeam > 1) {
      merge_in_strided_team<Config, Config::kTeam, Config::kTasks>(
          totals, [](Total a, Total b) { return merged(a, b); });
      if constexpr (Config::kHasLaterStage) give_to_team();
    }
  }

  // For moments of a row that is all in registers. About the team's mean, they merge by addition,
  // which takes a tenth of the instructions.
  template <int kCount>
  BARACUDA_INLINE void reduce_centred(const Word (&terms)[kCount][Config::kLanes],
                                      const bool (&exists)[kCount], Word count) {
    with_inputs(terms, exists, 0, [&](const auto& inputs) {
      const Sums<Word, 1> sum{inputs.sum([](Word x) { return x; })};
      const Word centre = merged_in_row<Config, R>(sum).at[0] * (1 / count);
      const auto offset = [centre](Word x) { return x - centre; };
      const auto [offsets, squares] =
          merged_in_row<Config, R>(Sums<Word, 2>{inputs.sum(offset), inputs.sum_of_squares(offset)})
              .at;
      totals[0] = Total::from({count, centre, offsets, squares});
      // A team of several warps has its block to itself, so all threads at a barrier agree.
      if (__builtin_expect(!__any_sync(~0u, totals[0].needs_slow_path()), 1)) return;
      Total guarded = Total::empty();
      if (exists[0]) guarded.absorb(inputs);
      guarded = merged_in_row<Config, R>(guarded);
      if (totals[0].needs_slow_path()) totals[0] = guarded;
    });
  }

 private:
  BARACUDA_INLINE bool needs_slow_path(int row) const {
    return Total::from(fast[row]).needs_slow_path();
  }

  template <int kCount, typename Use>
  BARACUDA_INLINE static void with_inputs(const Word (&terms)[kCount][Config::kLanes],
                                          const bool (&exists)[kCount], int row, Use use) {
    constexpr int kEach = Config::kLanes / kRows;  // a row's terms in one vector
    Word values[kCount * kEach];
    int present = 0;
    BARACUDA_UNROLL
    for (int i = 0; i < kCount * kEach; ++i) values[i] = terms[i / kEach][row + i % kEach];
    BARACUDA_UNROLL
    for (int i = 0; i < kCount; ++i) present += exists[i] ? kEach : 0;
    use(inputs_of(
        values, present, [&](int i) { return exists[i / kEach]; }, 0, [](int) { return 0; }));
  }

  BARACUDA_INLINE void give_to_team() {
    __shared__ Total of_tasks[kRows][Config::kTasks];
    BARACUDA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (threadIdx.x < Config::kTasks) of_tasks[row][threadIdx.x] = totals[row];
    }
    __syncthreads();
    BARACUDA_UNROLL
    for (int row = 0; row < kRows; ++row) totals[row] = of_tasks[row][threadIdx.x % Config::kTasks];
  }
};

template <typename Config, typename... R>
struct StageTotals : Slot<R::kNode, Accumulator<Config, R>>... {
  // In scratch, the totals of one row and piece stand together.
  static constexpr int kWords = (0 + ... + (sizeof(TotalOf<R::kOp, typename R::Type>) / 4));

  template <int kNode>
  BARACUDA_INLINE auto fields(int row) const {
    return fields_of(slot<kNode>(*this).totals[Config::kIsColumns ? row : 0]);
  }

  BARACUDA_INLINE void merge_row() {
    const auto all =
        merged_in_row<Config, void>(Together<R...>{{slot<R::kNode>(*this).totals[0]}...});
    ((slot<R::kNode>(*this).totals[0] = slot<R::kNode>(all)), ...);
  }

  // Calls visit(accumulator, the place of its total among kWords).
  template <typename Visit>
  BARACUDA_INLINE void for_each([[maybe_unused]] Visit visit) {
    [[maybe_unused]] int word = 0;
    ((visit(slot<R::kNode>(*this), word), word += sizeof(TotalOf<R::kOp, typename R::Type>) / 4),
     ...);
  }
};

// Scratch is aligned only to its words.
template <typename Total>
BARACUDA_INLINE void write_words(u32* to, Total total) {
  *reinterpret_cast<WordsOf<Total>*>(to) = bit_cast<WordsOf<Total>>(total);
}

template <typename Total>
BARACUDA_INLINE void read_words(const u32* from, Total& total) {
  total = bit_cast<Total>(*reinterpret_cast<const WordsOf<Total>*>(from));
}

// The words of one row and piece. Neighbouring rows are neighbours.
template <int kWords>
BARACUDA_INLINE u32* partials_of(const ExpressionArguments& arguments, i64 rows, i64 row,
                                 i64 piece) {
  return arguments.partials + (piece * rows + row) * kWords;
}

}  // namespace baracuda::cuda
