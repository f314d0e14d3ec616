// Instantiates the steps of reductions for the instruction set BARACUDA_INSTRUCTION_SET.
// A lane of a vector holds one total, and takes its elements from successive lines.
#include "cpu/reduce_words.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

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

template <typename Total, typename Bunch>
BARACUDA_INLINE void absorb_bunch(Total& total, const Bunch& bunch) {
  total.absorb(bunch);
}

// Plain squares are nearly always safe. Each lane chooses for itself, so that its bits do not
// depend on its neighbours.
template <typename Bunch>
BARACUDA_INLINE void absorb_bunch(SquaresTotal<Floats>& total, const Bunch& bunch) {
  const Floats plain = bunch.sum_of_squares([](Floats x) { return x; }), one = splat(1.0f);
  const auto is_safe =
      (plain < 0x1p70f) & (total.unit == one ? total.squares + plain > 0x1p-70f
                                             : (total.squares == 0) & (plain > 0x1p-70f));
  const SquaresTotal<Floats> quick{one, total.squares + plain};
  if (__builtin_expect(!any(~is_safe), 1)) {
    total = quick;
    return;
  }
  total.absorb(bunch);
  total = {is_safe ? quick.unit : total.unit, is_safe ? quick.squares : total.squares};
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

  template <typename T, bool kWhole>
  BARACUDA_INLINE static Total absorbed(Total total, Table lines, i64 lane, int count,
                                        Positions where) {
    V values[kBunchLines];
    const char* line = lines.words + lane * sizeof(T);
    BARACUDA_UNROLL
    for (int i = 0; i < kBunchLines; ++i) {
      // Else the compiler keeps a pointer to each line, and runs out of registers.
      if (i > 0 && (kWhole || i < count)) line = opaque(line) + lines.pitch;
      values[i] = load_widened<A>(reinterpret_cast<const T*>(line));
    }
    const Position first =
        load<Position>(where.of_lanes + lane * kWord) + Lane<Position>(where.first);
    absorb_bunch(total, bunch_of(
                            values, count, [count](int i) { return kWhole || i < count; }, first,
                            [step = where.step](int i) { return i * step; }));
    return total;
  }

  template <typename T>
  __attribute__((flatten)) static void absorb(Table totals, i64 lanes, Table lines, i64 count,
                                              Positions where, ReadAhead& given_ahead) {
    ReadAhead ahead = given_ahead;  // a vector store may alias the original
    for (; count >= kBunchLines; count -= kBunchLines) {
      for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
        ahead.pass(kBunchLines * least<i64>(lanes - lane, kLanes<A>) * sizeof(T));
        const Total before = load_fields<Total, V>(totals, lane * kWord);
        store_fields<V>(totals, lane * kWord,
                        absorbed<T, true>(before, lines, lane, kBunchLines, where));
      }
      lines = lines.from_row(kBunchLines);
      where.first += kBunchLines * where.step;
    }
    for (i64 lane = 0; count > 0 && lane < lanes; lane += kLanes<A>) {
      ahead.pass(count * least<i64>(lanes - lane, kLanes<A>) * sizeof(T));
      using Record = Fields<V, sizeof(Total) / sizeof(V)>;
      Record fields = load_fields<Record, V>(totals, lane * kWord);
      const auto after =
          bit_cast<Record>(absorbed<T, false>(bit_cast<Total>(fields), lines, lane, count, where));
      const auto is_own = lane_numbers<Position>() < Lane<Position>(lanes - lane);
      BARACUDA_UNROLL
      for (u32 i = 0; i < sizeof fields / sizeof(V); ++i) {
        fields.at[i] = select(is_own, after.at[i], fields.at[i]);
      }
      store_fields<V>(totals, lane * kWord, fields);
    }
    given_ahead = ahead;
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
void share(Table given, i64 lanes, Counts counts) {
  using V = Vector<A>;
  for (i64 at = 0; at < lanes * i64(sizeof(A)); at += sizeof(V)) {
    const auto own = load_fields<typename Reducer::template Outcome<V>, V>(given, at);
    store_fields<V>(given, at, Reducer::template share<V>(own, counts));
  }
}

template <typename A, typename T, typename Reducer>
__attribute__((flatten)) void differentiate(Table shares, bool are_uniform, i64 count,
                                            const void* x, void* dx, ReadAhead& given_ahead) {
  using V = Vector<A>;
  ReadAhead ahead = given_ahead;
  const i64 step = are_uniform ? 0 : sizeof(A);
  write_elements(static_cast<T*>(dx), count, [&](i64 i) {
    ahead.pass(kLanes<A> * sizeof(T));
    const auto share = load_fields<typename Reducer::template Outcome<V>, V>(shares, i * step);
    const V element = Reducer::kStats > 0 ? load_widened<A>(static_cast<const T*>(x) + i) : V{};
    return narrowed<T>(Reducer::template gradient<V>(share, element));
  });
  given_ahead = ahead;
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

template <typename A, typename T, typename Reducer>
ElementSteps element_steps() {
  using Bits = If<sizeof(A) == 4, u32, u64>;
  ElementSteps steps{};
  steps.transpose = transpose<Bits, If<kIsHalf<T>, T, Bits>>;
  steps.absorb = TotalSteps<A, typename Reducer::template Total<Vector<A>>>::template absorb<T>;
  if constexpr (kIsDifferentiable<Reducer>) steps.differentiate = differentiate<A, T, Reducer>;
  return steps;
}

template <typename A, typename Reducer>
ElementSteps steps_of_x(const ReduceCall& call) {
  if constexpr (kSame<A, float>) {
    if (call.input_type == ElementType::kBF16) return element_steps<A, BFloat16, Reducer>();
    if (call.input_type == ElementType::kF16) return element_steps<A, Float16, Reducer>();
  }
  const bool are_words = call.input_type == call.accumulator && !call.tests_nonzero;
  return are_words ? element_steps<A, A, Reducer>() : ElementSteps{};
}

template <typename A>
ReduceSteps steps_in(const ReduceCall& call) {
  using Float = If<sizeof(A) == 4, float, double>;
  ReduceSteps steps{};
  steps.widen_x = widening_of<A>(call.input_type, call.tests_nonzero);
  steps.widen_dy = widening_of<A>(call.output_type, false);
  steps.narrow = narrow<Float>;
  steps.repeat = repeat<Float>;
  with_axis_reducer(call, [&](auto reducer, const char*) {
    using Reducer = decltype(reducer);
    if constexpr (is_used<A, Reducer>()) {
      using Own = TotalSteps<A, typename Reducer::template Total<Vector<A>>>;
      steps.clear = Own::clear;
      steps.of_words = element_steps<A, A, Reducer>();
      steps.of_x = steps_of_x<A, Reducer>(call);
      steps.merge = Own::merge;
      steps.finish = finish<A, Reducer>;
      if constexpr (kIsDifferentiable<Reducer>) steps.share = share<A, Reducer>;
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
