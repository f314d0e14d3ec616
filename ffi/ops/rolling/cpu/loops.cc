// Instantiates the tasks of rolling windows for the instruction set BARACUDA_INSTRUCTION_SET.
#include "ops/rolling/cpu/loops.h"

#include "ops/rolling/cpu/tables.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

// One vector of a task's lanes.
template <typename A, typename Plain>
class Lanes {
  using V = Vector<A>;
  using Safe = SafeOf<Plain>;
  using SafeTotal = typename Safe::template Total<V>;
  using LaneTotal = typename Safe::template Total<A>;
  static constexpr int kWords = sizeof(LaneTotal) / sizeof(A);

 public:
  BARACUDA_INLINE Lanes(const TaskTables<A>& tables, i64 first, i64 count)
      : pitch_(tables.table(0).pitch), first_(first), count_(count), tables_(tables) {
    for (int i = 0; i < kMostRollingArrays; ++i) rows_[i] = tables.table(i, first).words;
  }

  void total_pieces(const RollingCall& call, const RollingTiles& tiles, void* pieces) const {
    const bool is_plain = !has_unusual(tiles.tile, SafeTotal::empty());
    SafeTotal total = SafeTotal::empty();
    for (int which = 0; which < 2; ++which) {
      const Range<i64> lines = tiles.lines_of_piece(which);
      total = centred_merge(
          total, is_plain ? as_safe<Plain, V>(total_of<Plain>(lines)) : total_of<Safe>(lines));
      const auto words = bit_cast<Fields<V, kWords>>(total);
      for (int lane = 0; lane < count_; ++lane) {
        Fields<A, kWords> own;
        for (int i = 0; i < kWords; ++i) own.at[i] = words.at[i][lane];
        const auto place = tables_.place_of(first_ + lane);
        pieces_of(call, tiles, pieces, place)[(2 * place.unit + which) * call.columns] =
            bit_cast<LaneTotal>(own);
      }
    }
  }

  void roll_tiles(const RollingCall& call, const RollingTiles& tiles, void* pieces, void* totals,
                  ReadAhead& ahead) const {
    auto words = bit_cast<Fields<V, kWords>>(SafeTotal::empty());
    for (int lane = 0; tiles.gap() > 0 && lane < count_; ++lane) {
      const auto place = tables_.place_of(first_ + lane);
      const LaneTotal* const own = pieces_of(call, tiles, pieces, place);
      const auto gap = bit_cast<Fields<A, kWords>>(
          total_of_gap(tiles, place.unit, [&](i64 piece) { return own[piece * call.columns]; }));
      for (int i = 0; i < kWords; ++i) words.at[i][lane] = gap.at[i];
    }
    const auto gap = bit_cast<SafeTotal>(words);
    if (has_unusual(tiles.lines(), gap)) return roll<Safe>(call, tiles, gap, totals, ahead);
    roll<Plain>(call, tiles, gap, totals, ahead);
  }

 private:
  BARACUDA_INLINE static LaneTotal* pieces_of(const RollingCall& call, const RollingTiles& tiles,
                                              void* pieces, typename TaskTables<A>::Place place) {
    return static_cast<LaneTotal*>(pieces) + place.sample * 2 * tiles.pairs() * call.columns +
           place.column;
  }

  // Gives the inputs of each line from `first` on.
  BARACUDA_INLINE auto from_line(i64 first) const {
    return [own = *this, first](i64 line) __attribute__((always_inline)) {
      Fields<V, Plain::kInputs> inputs;
      BARACUDA_UNROLL
      for (int i = 0; i < Plain::kInputs; ++i) {
        inputs.at[i] = load<V>(own.rows_[i] + (first + line) * own.pitch_);
      }
      return inputs;
    };
  }

  bool has_unusual(i64 lines, const SafeTotal& gap) const {
    if (!kMayScale<Plain>) return false;
    UnusualInputs<Plain, V> even, odd;  // two chains hide each other's latency
    note_total(even, gap);
    const auto inputs_of = from_line(0);
    for (i64 line = 0; line < lines; line += 2) {
      BARACUDA_UNROLL
      for (int i = 0; i < Plain::kInputs; ++i) {
        if (!(Plain::kScaledInputs >> i & 1)) continue;
        even.note(inputs_of(line).at[i]);
        odd.note(inputs_of(least(line + 1, lines - 1)).at[i]);
      }
    }
    return any((even.found() || odd.found()) && lane_numbers<V>() < A(count_));
  }

  template <typename Used>
  auto total_of(Range<i64> lines) const {
    auto total = Used::template Total<V>::empty();
    for (i64 line = lines.begin; line < lines.end; line += kLongestRun) {
      const int run = least(kLongestRun, lines.end - line);
      total = centred_merge(total, total_of_run<Used, V>(run, from_line(line)));
    }
    return total;
  }

  template <typename Used>
  void roll(const RollingCall& call, const RollingTiles& tiles, const SafeTotal& gap, void* totals,
            ReadAhead& ahead) const {
    const auto own = as_used<Used, V>(gap);
    if (kSame<Used, Plain> && call.result_count == 1) {
      return roll_runs<Used, 1>(call, tiles, own, totals, ahead);
    }
    roll_runs<Used, Plain::kResults>(call, tiles, own, totals, ahead);
  }

  // The middles roll over the runs' totals by the same method: a suffix of one group of runs, and a
  // prefix of the next. Results take the place of the inputs.
  template <typename Used, int kResults, typename Total>
  __attribute__((noinline, flatten)) void roll_runs(const RollingCall& call, RollingTiles tiles,
                                                    const Total& gap, void* scratch,
                                                    ReadAhead& given_ahead) const {
    ReadAhead ahead = given_ahead;  // a vector store may alias the original
    const i64 run_bytes = tiles.run * count_ * byte_width(call.input_type);
    const Lanes own = *this;
    const RollingSettings settings = call.settings;
    const int run = tiles.run, group = tiles.middle_runs(), head = tiles.head_lines();
    const int results = call.result_count;
    Total *totals = static_cast<Total*>(scratch), prefixes[kLongestRun], rest = Total::empty();
    for (int i = 0; i < group; ++i) {
      totals[i] = total_of_run<Used, V>(run, own.from_line(head + i * run));
    }
    for (i64 line = 0, left = 0; line < tiles.tile; line += run, --left, ++totals) {
      ahead.advance(run_bytes);
      if (left == 0) {
        for (int i = group - 2; i >= 0; --i) totals[i] = centred_merge(totals[i + 1], totals[i]);
        left = group, rest = Total::empty();
      }
      Total middle = group > 0 ? centred_merge(*totals, rest) : rest;
      if (tiles.gap() > 0) middle = centred_merge(gap, middle);
      // Were it const, GCC would copy it through memory, in halves.
      Total tail = scan_run<Used, V>(run, own.from_line(line + tiles.halo()),
                                     [&](int i, Total total) { prefixes[i] = total; });
      if (group > 0) rest = centred_merge(rest, totals[group] = tail);
      finish_run<Used>(run, head, own.from_line(line), middle, prefixes, settings,
                       [&](int i, auto values) {
                         BARACUDA_UNROLL
                         for (int r = 0; r < kResults; ++r) {
                           if (r > 0 && r >= results) break;
                           store(own.rows_[r] + (line + i) * own.pitch_, values.at[r]);
                         }
                       });
    }
    given_ahead = ahead;
  }

  char* rows_[kMostRollingArrays];
  i64 pitch_, first_, count_;
  const TaskTables<A>& tables_;
};

template <typename A, typename Plain>
struct Tasks {
  static void load(const TaskTables<A>& tables, i64 first, Range<i64> rows) {
    for (int i = 0; i < Plain::kInputs; ++i) {
      tables.load(i, first, rows, Plain::kSkipsNan ? not_a_number() : 0);
    }
  }

  static void total_pieces(const RollingCall& call, const RollingPlan& plan, i64 task,
                           char* scratch, void* pieces) {
    const TaskTables<A> tables(call, plan, plan.tiles.pairs(), task, scratch);
    load(tables, plan.tiles.first_piece(0), {0, plan.tiles.tile});
    tables.for_each_vector([&](i64 first, i64 count) {
      Lanes<A, Plain>(tables, first, count).total_pieces(call, plan.tiles, pieces);
    });
  }

  static void roll_tiles(const RollingCall& call, const RollingPlan& plan, i64 task, char* scratch,
                         void* pieces) {
    const RollingTiles& tiles = plan.tiles;
    const TaskTables<A> tables(call, plan, tiles.count(), task, scratch);
    load(tables, tiles.first_head(0), {0, tiles.gap() > 0 ? tiles.halo() : tiles.lines()});
    if (tiles.gap() > 0) load(tables, tiles.first_tail(0), {tiles.halo(), tiles.lines()});
    ReadAhead ahead = tables.read_ahead();
    tables.for_each_vector([&](i64 first, i64 count) {
      Lanes<A, Plain>(tables, first, count)
          .roll_tiles(call, tiles, pieces, scratch + plan.totals, ahead);
    });
    for (int i = 0; i < call.result_count; ++i) tables.store(i);
  }
};

template <typename A>
RollingLoops loops_in(RollingOp op) {
  return with_roller(op, [](auto roller, const char*) {
    using Own = Tasks<A, decltype(roller)>;
    return RollingLoops{Own::total_pieces, Own::roll_tiles};
  });
}

}  // namespace

RollingLoops rolling_loops(const RollingCall& call) {
  return call.word_bytes() == 8 ? loops_in<double>(call.op) : loops_in<float>(call.op);
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
