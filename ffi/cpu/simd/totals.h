// Totals whose lanes are separate, and tables of them with a row for each field.
#pragma once

#include "base/axis_reducers.h"
#include "cpu/simd/simd.h"
#include "cpu/table.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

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
void clear_totals(Table totals, i64 lanes) {
  for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
    store_fields<Vector<A>>(totals, lane * sizeof(A), Total::empty());
  }
}

template <typename A, typename Total>
void merge_totals(Table totals, i64 lanes, Table others) {
  for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
    Total total = load_fields<Total, Vector<A>>(totals, lane * sizeof(A));
    total.merge(load_fields<Total, Vector<A>>(others, lane * sizeof(A)));
    store_fields<Vector<A>>(totals, lane * sizeof(A), total);
  }
}

template <typename Total, typename Inputs>
BARACUDA_INLINE void absorb_inputs(Total& total, const Inputs& inputs) {
  total.absorb(inputs);
}

// Testing for NaN once is faster than with each maximum. A missing input repeats the last one.
template <bool kReversed, typename Inputs>
BARACUDA_INLINE Floats fast_top_rank(const Inputs& inputs) {
  const auto rank = [](Floats x) { return ranked<kReversed>(x); };
  return with_nans_of(inputs.template reduce<Peak>(lowest_rank<Floats>(), rank), inputs.values);
}

template <bool kReversed, typename Inputs>
BARACUDA_INLINE void absorb_inputs(ExtremeTotal<Floats, kReversed>& total, const Inputs& inputs) {
  total.merge({fast_top_rank<kReversed>(inputs)});
}

template <bool kReversed, typename Inputs>
BARACUDA_INLINE void absorb_inputs(WinnerTotal<Floats, kReversed>& total, const Inputs& inputs) {
  const Floats top = fast_top_rank<kReversed>(inputs), wanted = ranked<kReversed>(top);
  if (__builtin_expect(any(top != top), 0)) return total.absorb(inputs);
  Vector<i32> distance = splat<i32>(inputs.distance(Inputs::kCount - 1));
  BARACUDA_UNROLL
  for (int i = Inputs::kCount - 2; i >= 0; --i) {
    distance = inputs.values[i] == wanted ? splat<i32>(inputs.distance(i)) : distance;
  }
  total.merge({{top, inputs.first_position + distance}});
}

// Plain squares are nearly always safe. Each lane chooses for itself, so that its bits do not
// depend on its neighbours.
template <typename Inputs>
BARACUDA_INLINE void absorb_inputs(SquaresTotal<Floats>& total, const Inputs& inputs) {
  const SquaresTotal<Floats> fast{
      splat(1.0f), total.squares + inputs.sum_of_squares([](Floats x) { return x; })};
  const auto is_safe = (0x1p-70f < fast.squares) & (fast.squares < 0x1p70f) &
                       ((total.unit == 1) | (total.squares == 0));
  if (__builtin_expect(!any(~is_safe), 1)) {
    total = fast;
    return;
  }
  total.absorb(inputs);
  total = {is_safe ? fast.unit : total.unit, is_safe ? fast.squares : total.squares};
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
