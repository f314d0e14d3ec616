// What the kernels of the forward pass share. A long segment is cut into *pieces* of kPiece rows,
// whose totals go to the *slots* of their first rows.
#pragma once

#include "cuda/device/team.cuh"
#include "ops/reduce/cuda/accumulate.cuh"
#include "ops/segment/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct GroupedConfig : SegmentConfig<Planned> {
  using Position = typename Planned::Position;  // of the starts and the order
  using Total = typename Planned::Reducer::template Total<typename Planned::Accumulator>;
  static constexpr bool kIsSum{Planned::kIsSum};
  static constexpr int kAcross{Planned::kAcross};  // threads along a row, which take one *strip*
  static constexpr int kDown = 32 / kAcross;
  static constexpr i64 kStrips = ceil_div<i64>(Planned::kWidth, kAcross* Planned::kVector);
  static constexpr i64 kPiece{Planned::kPiece};
};

// A thread's columns of one sample. It does not trust the starts.
template <typename Config>
struct OwnColumns {
  using Index = typename Config::Index;
  using A = typename Config::Accumulator;
  using Totals = typename Config::Total[Config::kVector];
  using Words = WordsOf<typename Config::Total>;
  static constexpr int kVector = Config::kVector;
  static constexpr Index kWidth = Config::kWidth, kPiece = Config::kPiece;

  BARACUDA_INLINE OwnColumns(const SegmentArguments& arguments, Index sample, Index strip)
      : arguments(arguments),
        sample(sample),
        column((strip * Config::kAcross + threadIdx.x % Config::kAcross) * kVector),
        rows(arguments.rows),
        segments(arguments.segments) {}

  BARACUDA_INLINE bool exists() const { return column < kWidth; }
  BARACUDA_INLINE bool leads() const { return threadIdx.x % 32 < Config::kAcross && exists(); }

  BARACUDA_INLINE Index start(Index segment) const {
    const auto* const starts = static_cast<const typename Config::Position*>(arguments.starts);
    return least<UnsignedOf<decltype(*starts + segment)>>(
        __ldg(starts + sample * (segments + 1) + segment), rows);
  }

  // A segment past the last one is empty.
  BARACUDA_INLINE Range<Index> rows_of(Index segment) const {
    return {start(least(segment, segments)), start(least(segment + 1, segments))};
  }

  // A slot holds the first piece of at most one long segment, and at most one later piece.
  BARACUDA_INLINE Words* slot(Index first_row, bool is_first) const {
    const i64 number = sample * (rows / kPiece + 1) + first_row / kPiece;
    return static_cast<Words*>(arguments.of_pieces) + (2 * number + is_first) * kWidth + column;
  }

  // Every lane may call it, and the first team writes.
  BARACUDA_INLINE void keep(Index first_row, bool is_first, const Totals& totals) const {
    if (!leads()) return;
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) slot(first_row, is_first)[v] = bit_cast<Words>(totals[v]);
  }

  BARACUDA_INLINE void write(Index segment, Index count, const Totals& totals) const {
    A fields[1 + Config::kStats][kVector];
    BARACUDA_UNROLL
    for (int v = 0; v < kVector; ++v) {
      const auto outcome =
          Config::Reducer::template finish<A>(totals[v], counts_of_segment(Config::kIsSum, count));
      BARACUDA_UNROLL
      for (int i = 0; i <= Config::kStats; ++i) fields[i][v] = outcome.at[i];
    }
    const Index at = (sample * segments + segment) * kWidth + column;
    store(static_cast<typename Config::Output*>(arguments.y) + at, fields[0]);
    BARACUDA_UNROLL
    for (int i = 0; i < Config::kStats; ++i) {
      store(static_cast<A*>(arguments.stats[i]) + at, fields[1 + i]);
    }
  }

  template <typename T>
  BARACUDA_INLINE static void store(T* to, const A (&values)[kVector]) {
    typename Config::template Vector<T> narrow;
    narrow.set_narrowed(values);
    narrow.store_all(to);
  }

  const SegmentArguments& arguments;
  const Index sample, column, rows, segments;
};

}  // namespace baracuda::cuda
