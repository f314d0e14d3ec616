// Instantiates the loops of an expression's reductions for the instruction set
// BARACUDA_INSTRUCTION_SET. A total that has a fast form tries that first. Each lane chooses for
// itself, so that its bits do not depend on its neighbours.
#include "ops/fuse/cpu/reduction_loops.h"

#include "cpu/simd/totals.h"
#include "cpu/simd/transpose.h"
#include "expression/reducers.h"
#include "ops/fuse/cpu/row_inputs.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

template <typename V, typename Total>
using WordsOf = Fields<V, sizeof(Total) / sizeof(V)>;

template <typename V, typename Total, typename Mask>
BARACUDA_INLINE Total select_totals(Mask mask, Total if_true, Total if_false) {
  auto chosen = bit_cast<WordsOf<V, Total>>(if_false);
  BARACUDA_UNROLL
  for (u32 i = 0; i < sizeof(Total) / sizeof(V); ++i) {
    chosen.at[i] = select(mask, bit_cast<WordsOf<V, Total>>(if_true).at[i], chosen.at[i]);
  }
  return bit_cast<Total>(chosen);
}

template <typename V, typename Total, typename Inputs, typename SlowInputs>
BARACUDA_INLINE Total total_of(const Inputs& inputs, [[maybe_unused]] const SlowInputs& same) {
  FastOf<Total> fast = FastOf<Total>::empty();
  fast.absorb(inputs);
  if constexpr (kHasFast<Total>) {
    const Total tried = Total::from(fast);
    if (__builtin_expect(!any(tried.needs_slow_path()), 1)) return tried;
    Total slow = Total::empty();
    slow.absorb(same);
    return select_totals<V>(tried.needs_slow_path(), slow, tried);
  } else {
    return fast;
  }
}

template <Op kOp, typename A>
inline constexpr bool kTakesFactors = kOp == Op::kReduceSum && kSame<A, float>;

template <Op kOp, typename A>
BARACUDA_INLINE auto total_of_row(const Terms& terms, i64 row, i64 count) {
  const A* const words = reinterpret_cast<const A*>(terms.words[row]);
  using V = Vector<A>;
  using Total = TotalOf<kOp, V>;
  using Usual = RowInputs<A, kSame<A, float>>;
  using Compact = RowInputs<A, false>;
  Total total = Total::empty();
  if constexpr (kTakesFactors<kOp, A>) {
    if (terms.factors.words) {
      total.absorb(
          RowInputs<A, true, true>(words, count, reinterpret_cast<const A*>(terms.factors[row])));
      return total;
    }
  }
  if constexpr (kSame<Total, ProductTotal<V>>) {
    for (i64 i = 0; i < count; i += Compact::kCount) {
      total.absorb(Compact(words + i, least<i64>(count - i, Compact::kCount)));
    }
  } else if constexpr (kOp == Op::kReduceSquares) {
    absorb_inputs(total, Usual(words, count));
  } else {
    total = total_of<V, Total>(Usual(words, count), Compact(words, count));
  }
  return total;
}

template <Op kOp, typename A>
__attribute__((flatten)) void of_long_rows(Table totals, const Terms& given, i64 rows,
                                           i64 columns) {
  const Terms terms = given;  // a store may alias the original
  using V = Vector<A>;
  for (i64 row = 0; row < rows; ++row) {
    const auto total = total_of_row<kOp, A>(terms, row, columns);
    const auto fields = bit_cast<WordsOf<V, decltype(total)>>(total);
    BARACUDA_UNROLL
    for (u32 i = 0; i < sizeof total / sizeof(V); ++i) {
      store<A>(totals[i] + row * sizeof(A), fields.at[i][0]);
    }
  }
}

template <typename V, typename Total, typename Inputs>
BARACUDA_INLINE void absorb_lines(Total& total, const Inputs& inputs) {
  // A merge would cost more than the lines do.
  if constexpr (kSame<Total, MomentsTotal<V>> || kSame<Total, MomentsTotal<V, true>>) {
    FastOf<Total> fast = total.moments;
    fast.absorb(inputs);
    const Total tried = Total::from(fast);
    const auto is_slow = tried.needs_slow_path() | ((total.unit != 1) & (total.moments.count != 0));
    if (__builtin_expect(any(is_slow), 0)) {
      total.absorb(inputs);
      total = select_totals<V>(is_slow, total, tried);
    } else {
      total = tried;
    }
  } else if constexpr (kHasFast<Total>) {
    total.merge(total_of<V, Total>(inputs, inputs));
  } else {
    absorb_inputs(total, inputs);
  }
}

// A missing line repeats the last one.
template <typename V>
BARACUDA_INLINE void load_lines(Table lines, i64 at, int count, V (&values)[kAbsorbedLines]) {
  const char* line = lines.words + at;
  BARACUDA_UNROLL
  for (int i = 0; i < kAbsorbedLines; ++i) {
    // Else the compiler keeps a pointer to each line, and runs out of registers.
    if (i > 0 && i < count) line = opaque(line) + lines.pitch;
    values[i] = load<V>(line);
  }
}

template <Op kOp, typename A, bool kIsWhole>
__attribute__((flatten)) void absorb_group(Table totals, Terms lines, int given, i64 columns) {
  using V = Vector<A>;
  const int count = kIsWhole ? kAbsorbedLines : given;
  for (i64 at = 0; at < columns * i64(sizeof(A)); at += sizeof(V)) {
    V values[kAbsorbedLines], factors[kAbsorbedLines];
    load_lines(lines.words, at, count, values);
    if (kTakesFactors<kOp, A> && lines.factors.words) {
      load_lines(lines.factors, at, count, factors);
      BARACUDA_UNROLL
      for (int i = 0; i < kAbsorbedLines; ++i) values[i] *= factors[i];
    }
    auto total = load_fields<TotalOf<kOp, V>, V>(totals, at);
    absorb_lines<V>(total, inputs_of(
                               values, count, [=](int i) { return i < count; }, IntegersLike<V>{},
                               [](int i) { return i; }));
    store_fields<V>(totals, at, total);
  }
}

template <Op kOp, typename A>
__attribute__((noinline)) void absorb_columns(Table totals, const Terms& terms, i64 rows,
                                              i64 columns) {
  for (i64 row = 0; row < rows; row += kAbsorbedLines) {
    const int count = least<i64>(rows - row, kAbsorbedLines);
    (count == kAbsorbedLines
         ? absorb_group<kOp, A, kSame<A, float>>
         : absorb_group<kOp, A, false>)(totals,
                                        {terms.words.from_row(row), terms.factors.from_row(row)},
                                        count, columns);
  }
}

// Merging the lanes of a short row would cost more than reading it, so such rows become columns.
template <Op kOp, typename A>
void of_rows(Table totals, const Terms& terms, i64 rows, i64 columns) {
  if (columns > kLongestTransposedRow) return of_long_rows<kOp, A>(totals, terms, rows, columns);
  constexpr i64 kRows = 32;
  using Bits = If<sizeof(A) == 4, u32, u64>;
  alignas(kVectorBytes) char lines[2][kLongestTransposedRow * kRows * sizeof(A)];
  const Terms turned{{lines[0], kRows * sizeof(A)},
                     terms.factors.words ? Table{lines[1], kRows * sizeof(A)} : Table{}};
  ReadAhead none;
  clear_totals<A, TotalOf<kOp, Vector<A>>>(totals, rows);
  for (i64 row = 0; row < rows; row += kRows) {
    const i64 count = least(kRows, rows - row);
    transpose<Bits, Bits>(terms.words.from_row(row), count, columns, turned.words, none);
    if (turned.factors.words) {
      transpose<Bits, Bits>(terms.factors.from_row(row), count, columns, turned.factors, none);
    }
    absorb_columns<kOp, A>({totals.words + row * sizeof(A), totals.pitch}, turned, columns, count);
  }
}

template <typename A, bool kHasFactors, int kVectors>
BARACUDA_INLINE void add_rows_at(i64 at, char* totals, const Terms& terms, i64 rows) {
  using V = Vector<A>;
  V sums[kVectors];
  BARACUDA_UNROLL
  for (int k = 0; k < kVectors; ++k) sums[k] = load<V>(totals + at + k * sizeof(V));
#pragma GCC unroll 1
  for (i64 row = 0; row < rows; ++row) {
    BARACUDA_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      const V term = load<V>(terms.words[row] + at + k * sizeof(V));
      sums[k] += kHasFactors ? term * load<V>(terms.factors[row] + at + k * sizeof(V)) : term;
    }
  }
  BARACUDA_UNROLL
  for (int k = 0; k < kVectors; ++k) store(totals + at + k * sizeof(V), sums[k]);
}

template <typename A, bool kHasFactors = false>
void add_rows(Table totals, const Terms& given, i64 rows, i64 columns) {
  if constexpr (kSame<A, float> && !kHasFactors) {
    if (given.factors.words) return add_rows<A, true>(totals, given, rows, columns);
  }
  constexpr int kVectors = 8;
  const Terms terms = given;  // a store may alias the original
  const i64 end = columns * sizeof(A);
  i64 at = 0;
  for (; at + kVectors * kVectorBytes <= end; at += kVectors * kVectorBytes) {
    add_rows_at<A, kHasFactors, kVectors>(at, totals.words, terms, rows);
  }
  for (; at < end; at += kVectorBytes)
    add_rows_at<A, kHasFactors, 1>(at, totals.words, terms, rows);
}

template <Op kOp, typename A>
void to_fields(Table totals, i64 lanes) {
  using V = Vector<A>;
  for (i64 at = 0; at < lanes * i64(sizeof(A)); at += sizeof(V)) {
    store_fields<V>(totals, at, fields_of(load_fields<TotalOf<kOp, V>, V>(totals, at)));
  }
}

template <Op kOp, typename A>
ReductionLoops loops_of() {
  using Total = TotalOf<kOp, Vector<A>>;
  return {sizeof(Total) / kVectorBytes, clear_totals<A, Total>, of_rows<kOp, A>,
          absorb_columns<kOp, A>,       merge_totals<A, Total>, to_fields<kOp, A>};
}

template <typename A>
ReductionLoops loops_in(Op op) {
  if (op == Op::kReduceMax) return loops_of<Op::kReduceMax, A>();
  if (op == Op::kReduceMin) return loops_of<Op::kReduceMin, A>();
  using Wrapping = If<kIsInteger<A>, If<sizeof(A) == 8, u64, u32>, A>;
  if (op == Op::kReduceProduct) return loops_of<Op::kReduceProduct, Wrapping>();
  if constexpr (kIsInteger<A>) {
    if (op == Op::kReduceAnd) return loops_of<Op::kReduceAnd, Wrapping>();
    if (op == Op::kReduceOr) return loops_of<Op::kReduceOr, Wrapping>();
    if (op == Op::kReduceXor) return loops_of<Op::kReduceXor, Wrapping>();
  } else {
    if (op == Op::kReduceSquares) return loops_of<Op::kReduceSquares, A>();
    if (op == Op::kReduceMoments) return loops_of<Op::kReduceMoments, A>();
    if (op == Op::kReduceNanMoments) return loops_of<Op::kReduceNanMoments, A>();
    if (op == Op::kReduceExponentials) return loops_of<Op::kReduceExponentials, A>();
  }
  ReductionLoops sum = loops_of<Op::kReduceSum, Wrapping>();
  if (op == Op::kSumAcross) sum.absorb_columns = add_rows<Wrapping>;
  return sum;
}

}  // namespace

ReductionLoops reduction_loops(Op op, ElementType type) {
  if (type == ElementType::kF32) return loops_in<float>(op);
  if (type == ElementType::kF64) return loops_in<double>(op);
  if (type == ElementType::kI32) return loops_in<i32>(op);
  if (type == ElementType::kI64) return loops_in<i64>(op);
  return type == ElementType::kU32 ? loops_in<u32>(op) : loops_in<u64>(op);
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
