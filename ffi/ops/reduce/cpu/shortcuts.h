// Loops that keep their totals in registers, for outputs with few elements. They give the bits of
// the general loops in totals.h, which take over if a total needs the slow path.
#pragma once

#include "cpu/simd/transpose.h"
#include "ops/reduce/cpu/totals.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename A, typename T, typename Reducer>
class Shortcuts {
  using V = Vector<A>;
  using Position = IntegersLike<V>;
  using Total = typename Reducer::template Total<V>;
  using Fast = FastOf<Total>;
  using Loops = TotalLoops<A, Fast>;
  static constexpr int kVectors = kSplitLanes / kLanes<A>;
  // Plain sums can merge before they are converted, which halves the work of a mean.
  using Merged = If<sizeof(Fast) == sizeof(V), Fast, Total>;

 public:
  template <bool kOfRows>
  __attribute__((flatten)) static bool reduce_lanes(Table lines, i64 count, i64 lanes,
                                                    Counts counts, Outcomes to,
                                                    ReadAhead& given_ahead) {
    ReadAhead ahead = given_ahead;  // a vector store may alias the original
    static constexpr A kOfLanes[kLanes<A>] = {};
    Position is_slow{};
    for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
      ahead.advance(count * kLanes<A> * sizeof(T));
      Fast fast[1] = {Fast::empty()};
      const Positions where{0, 1, reinterpret_cast<const char*>(kOfLanes)};
      if constexpr (kOfRows) {
        absorb_rows(fast[0], lines.from_row(lane), count, where);
      } else {
        absorb(fast, {lines.words + lane * sizeof(T), lines.pitch}, count, where, [] {});
      }
      const Total total = converted<Total>(fast[0]);
      if constexpr (kHasFast<Total>) {
        is_slow |=
            total.needs_slow_path() & (lane_numbers<Position>() < Lane<Position>(lanes - lane));
      }
      const auto outcome = Reducer::template finish<V>(total, counts);
      if (to.are_all_wanted) {
        store_fields<V>(to.table, lane * sizeof(A), outcome);
      } else {
        store(to.table[0] + lane * sizeof(A), outcome.at[0]);
      }
    }
    given_ahead = ahead;
    return !any(is_slow);
  }

  __attribute__((flatten)) static void absorb_runs(Table totals, SplitRuns runs,
                                                   ReadAhead& given_ahead) {
    ReadAhead ahead = given_ahead;
    for (i64 run = 0; run < runs.count; ++run) {
      Fast fast[kVectors];
      const auto place = [=](int v) { return (run * kSplitLanes + v * kLanes<A>)*sizeof(A); };
      BARACUDA_UNROLL
      for (int v = 0; v < kVectors; ++v) fast[v] = load_fields<Fast, V>(totals, place(v));
      absorb_run(fast, runs, run, ahead);
      BARACUDA_UNROLL
      for (int v = 0; v < kVectors; ++v) store_fields<V>(totals, place(v), fast[v]);
    }
    given_ahead = ahead;
  }

  __attribute__((flatten)) static bool reduce_runs(Table totals, SplitRuns runs,
                                                   ReadAhead& given_ahead) {
    ReadAhead ahead = given_ahead;
    Position is_slow{};
    Merged of_runs[kLanes<A>] = {};
    for (i64 run = 0; run < runs.count; ++run) {
      Fast fast[kVectors];
      Merged lanes[kVectors];
      BARACUDA_UNROLL
      for (Fast& each : fast) each = Fast::empty();
      absorb_run(fast, runs, run, ahead);
      BARACUDA_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kHasFast<Total>) is_slow |= Total::from(fast[v]).needs_slow_path();
        lanes[v] = converted<Merged>(fast[v]);
      }
      BARACUDA_UNROLL
      for (int half = kVectors / 2; half > 0; half /= 2) {
        BARACUDA_UNROLL
        for (int v = 0; v < half; ++v) lanes[v].merge(lanes[v + half]);
      }
      of_runs[run & (kLanes<A> - 1)] = lanes[0];
      if ((run + 1) & (kLanes<A> - 1) && run + 1 < runs.count) continue;
      store_fields<V>(totals, (run & -kLanes<A>)*sizeof(A),
                      converted<Total>(merged_across<A>(of_runs)));
    }
    given_ahead = ahead;
    return !any(is_slow);
  }

 private:
  template <typename To, typename From>
  BARACUDA_INLINE static To converted(From total) {
    if constexpr (kSame<To, From>) {
      return total;
    } else {
      return To::from(total);
    }
  }

  // Calls step() before each kUnrolledLines lines.
  template <int kCount, typename Step>
  BARACUDA_INLINE static void absorb(Fast (&totals)[kCount], Table lines, i64 count,
                                     Positions where, Step step) {
    for (i64 line = 0; line + kUnrolledLines <= count; line += kUnrolledLines) {
      step();
      BARACUDA_UNROLL
      for (int v = 0; v < kCount; ++v) {
        totals[v] = Loops::template with_lines<T, kUnrolledLines>(totals[v], lines, line,
                                                                  v * kLanes<A>, where);
      }
    }
    BARACUDA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      totals[v] = Loops::template with_last_lines<T>(totals[v], lines, count, v * kLanes<A>, where);
    }
  }

  // Transposes a row for each lane, in registers.
  BARACUDA_INLINE static void absorb_rows(Fast& total, Table rows, i64 length, Positions where) {
    constexpr int kSide = kPartBytes / sizeof(A), kColumns = kPartBytes / sizeof(T);
    V words[kUnrolledLines];
    const Table lines{reinterpret_cast<char*>(words), sizeof(V)};
    const auto transpose = [&](int column) {
      const Table from{opaque(rows.words + (where.first + column) * sizeof(T)), rows.pitch};
      transpose_block<u32, If<kIsHalf<T>, T, u32>>(
          [=](int part, int i) { return opaque(from[part * kSide]) + i * from.pitch; },
          lines.from_row(column));
    };
    for (; length >= kUnrolledLines; length -= kUnrolledLines, where.first += kUnrolledLines) {
      BARACUDA_UNROLL
      for (int column = 0; column < kUnrolledLines; column += kColumns) transpose(column);
      total = Loops::template with_lines<A, kUnrolledLines>(total, lines, 0, 0, where);
    }
    if (length == 0) return;
    transpose(0);
    if (length < 4) {  // which keeps their lines in registers
      if (length & 2) total = Loops::template with_lines<A, 2>(total, lines, 0, 0, where);
      if (length == 3) total = Loops::template with_lines<A, 1>(total, lines, 2, 0, where);
      if (length == 1) total = Loops::template with_lines<A, 1>(total, lines, 0, 0, where);
      return;
    }
    if (length > kColumns) transpose(kColumns % kUnrolledLines);
    total = Loops::template with_last_lines<A>(total, lines, length, 0, where);
  }

  BARACUDA_INLINE static void absorb_run(Fast (&totals)[kVectors], SplitRuns runs, i64 run,
                                         ReadAhead& ahead) {
    const Table lines{runs.first + run * runs.length * sizeof(T), kSplitLanes * sizeof(T)};
    const Positions where{0, kSplitLanes, runs.lane_positions};
    const i64 count = u64(runs.length) / kSplitLanes, tail = u64(runs.length) % kSplitLanes;
    // Prefetching a whole run at once would stall the arithmetic.
    constexpr u64 kStep = kUnrolledLines * kSplitLanes;
    ahead.advance(runs.length % kStep * sizeof(T));
    absorb(totals, lines, count, where, [&] { ahead.advance(kStep * sizeof(T)); });
    BARACUDA_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const i64 lane = v * kLanes<A>;
      if (lane >= tail) break;
      const Fast longer = Loops::template with_lines<T, 1>(totals[v], lines, count, lane, where);
      totals[v] = Loops::in_first_lanes(tail - lane, longer, totals[v]);
    }
  }
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
