// Instantiates the steps of reductions for the instruction set BARACUDA_INSTRUCTION_SET.
// A lane of a vector holds one total, and takes its elements from successive lines.
#include "cpu/reduce_words.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

constexpr int kIntoL2 = 2;

// A struct of vectors, from one place in each row of a table.
template <typename Record, typename V>
BARACUDA_INLINE Record load_fields(Table table, i64 byte) {
  Fields<V, sizeof(Record) / sizeof(V)> words;
  BARACUDA_UNROLL
  for (u32 i = 0; i < sizeof words / sizeof(V); ++i) words.at[i] = load<V>(table[i] + byte);
  return bit_cast<Record>(words);
}

template <typename V, typename Record>
BARACUDA_INLINE void store_fields(Table table, i64 byte, const Record& fields) {
  const auto words = bit_cast<Fields<V, sizeof(Record) / sizeof(V)>>(fields);
  BARACUDA_UNROLL
  for (u32 i = 0; i < sizeof words / sizeof(V); ++i) store(table[i] + byte, words.at[i]);
}

template <typename A, typename Total>
struct TotalSteps {
  using V = Vector<A>;
  using Position = IntegersLike<V>;
  static constexpr i64 kWord = sizeof(A);

  static void clear(Table totals, i64 lanes) {
    for (i64 at = 0; at < lanes * kWord; at += sizeof(V))
      store_fields<V>(totals, at, Total::empty());
  }

  template <bool kWhole>
  BARACUDA_INLINE static Total absorbed(Total total, Table lines, i64 at, int count,
                                        Positions where) {
    V values[kBunchLines];
    BARACUDA_UNROLL
    for (int i = 0; i < kBunchLines; ++i) {
      values[i] = load<V>(lines[kWhole || i < count ? i : 0] + at);
    }
    const Position first = load<Position>(where.of_lanes + at) + Lane<Position>(where.first);
    total.absorb(bunch_of(
        values, count, [count](int i) { return kWhole || i < count; }, first,
        [step = where.step](int i) { return i * step; }));
    return total;
  }

  __attribute__((flatten)) static void absorb(Table totals, i64 lanes, Table lines, i64 count,
                                              Positions where, Upcoming upcoming) {
    for (; count >= kBunchLines; count -= kBunchLines) {
      for (i64 at = 0; at < lanes * kWord; at += sizeof(V)) {
        const u64 ahead = upcoming.address + at / kWord * upcoming.element_bytes;
        BARACUDA_UNROLL
        for (int i = 0; i < kBunchLines; ++i) {
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + i * upcoming.pitch), 0, kIntoL2);
        }
        const Total before = load_fields<Total, V>(totals, at);
        store_fields<V>(totals, at, absorbed<true>(before, lines, at, kBunchLines, where));
      }
      lines = lines.from_row(kBunchLines);
      upcoming.address += kBunchLines * upcoming.pitch;
      where.first += kBunchLines * where.step;
    }
    if (count == 0) return;
    Position lane;
    for (int i = 0; i < kLanes<A>; ++i) lane[i] = i;
    for (i64 at = 0; at < lanes * kWord; at += sizeof(V), lane += kLanes<A>) {
      using Record = Fields<V, sizeof(Total) / sizeof(V)>;
      Record fields = load_fields<Record, V>(totals, at);
      const auto after =
          bit_cast<Record>(absorbed<false>(bit_cast<Total>(fields), lines, at, count, where));
      BARACUDA_UNROLL
      for (u32 i = 0; i < sizeof fields / sizeof(V); ++i) {
        fields.at[i] = select(lane < Lane<Position>(lanes), after.at[i], fields.at[i]);
      }
      store_fields<V>(totals, at, fields);
    }
  }

  static void merge(Table totals, i64 lanes, Table others) {
    for (i64 at = 0; at < lanes * kWord; at += sizeof(V)) {
      Total total = load_fields<Total, V>(totals, at);
      total.merge(load_fields<Total, V>(others, at));
      store_fields<V>(totals, at, total);
    }
  }
};

template <typename A, typename Reducer>
void finish(Table totals, i64 lanes, Counts counts, Table outcome) {
  using V = Vector<A>;
  for (i64 at = 0; at < lanes * i64(sizeof(A)); at += sizeof(V)) {
    const auto total = load_fields<typename Reducer::template Total<V>, V>(totals, at);
    store_fields<V>(outcome, at, Reducer::template finish<V>(total, counts));
  }
}

template <typename A, typename Reducer>
void differentiate(Table given, i64 lanes, Counts counts, const void* x, void* dx) {
  using V = Vector<A>;
  for (i64 i = 0; i < lanes; i += kLanes<A>) {
    const auto own = load_fields<typename Reducer::template Outcome<V>, V>(given, i * sizeof(A));
    const V element = Reducer::kStats > 0 ? load_at(static_cast<const A*>(x) + i) : V{};
    store(static_cast<A*>(dx) + i,
          Reducer::template gradient<V>(Reducer::template share<V>(own, counts), element));
  }
}

template <typename Reducer>
constexpr bool kIsDifferentiable = Reducer::kStats > 0 || kSame<Reducer, Mean>;

// The combinations that the handlers let through.
template <typename A, typename Reducer>
constexpr bool is_used() {
  if (kIsDifferentiable<Reducer>) return !kIsInteger<A>;
  const bool orders =
      Reducer::kFindsPosition || kSame<Reducer, Extreme<false>> || kSame<Reducer, Extreme<true>>;
  return orders || kSame<A, u32> || kSame<A, u64>;
}

template <typename A>
ReduceSteps steps_in(const ReduceCall& call) {
  using Float = If<sizeof(A) == 4, float, double>;
  using Bits = If<sizeof(A) == 4, u32, u64>;
  ReduceSteps steps{};
  steps.widen_x = widening_of<A>(call.input_type, call.tests_nonzero);
  steps.widen_dy = widening_of<A>(call.output_type, false);
  steps.narrow = narrow<Float>;
  steps.transpose = transpose<Bits>;
  steps.repeat = repeat<Float>;
  with_axis_reducer(call, [&](auto reducer, const char*) {
    using Reducer = decltype(reducer);
    if constexpr (is_used<A, Reducer>()) {
      using Own = TotalSteps<A, typename Reducer::template Total<Vector<A>>>;
      steps.clear = Own::clear;
      steps.absorb = Own::absorb;
      steps.merge = Own::merge;
      steps.finish = finish<A, Reducer>;
      if constexpr (kIsDifferentiable<Reducer>) steps.differentiate = differentiate<A, Reducer>;
    }
  });
  return steps;
}

}  // namespace

ReduceSteps reduce_steps(const ReduceCall& call) {
  switch (call.accumulator) {
    case ElementType::kF32:
      return steps_in<float>(call);
    case ElementType::kF64:
      return steps_in<double>(call);
    case ElementType::kI32:
      return steps_in<i32>(call);
    case ElementType::kI64:
      return steps_in<i64>(call);
    case ElementType::kU32:
      return steps_in<u32>(call);
    default:
      return steps_in<u64>(call);
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
