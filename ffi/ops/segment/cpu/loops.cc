// Instantiates the loops of segment reductions for the instruction set BARACUDA_INSTRUCTION_SET.
#include "ops/segment/cpu/loops.h"

#include "ops/reduce/cpu/totals.h"
#include "ops/reduce/cpu/words.h"
#include "ops/segment/counts.h"
#include "ops/segment/cpu/stores.h"
#include "ops/segment/keys.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

template <typename A, typename T, typename Total>
__attribute__((noinline)) void absorb_rows(const Strip& given, Range<i64> rows, Table totals) {
  using V = Vector<A>;
  const Strip strip = given;  // a vector store may alias the original
  for (i64 place = rows.begin; place < rows.end; place += kRowsAtOnce) {
    const int count = least<i64>(rows.end - place, kRowsAtOnce);
    u64 own[kRowsAtOnce], later[kRowsAtOnce];
    BARACUDA_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      own[i] = strip.address_at(place + least(i, count - 1));
      later[i] = strip.address_at(place + i + strip.ahead);
    }
    for (i64 lane = 0; lane < strip.lanes; lane += kLanes<A>) {
      V values[kRowsAtOnce];
      BARACUDA_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) {
        __builtin_prefetch(reinterpret_cast<const T*>(later[i]) + lane);
        values[i] = load_widened<A>(reinterpret_cast<const T*>(own[i]) + lane,
                                    reinterpret_cast<const T*>(strip.end));
      }
      const i64 at = lane * sizeof(A);
      Total total = place == rows.begin ? Total::empty() : load_fields<Total, V>(totals, at);
      absorb_inputs(total, inputs_of(
                               values, count, [count](int i) { return i < count; },
                               IntegersLike<V>{}, [](int) { return 0; }));
      store_fields<V>(totals, at, total);
    }
  }
}

template <typename A, typename T, typename Total>
void absorb(const Strip& strip, Range<i64> rows, Table totals, Table spare) {
  if (rows.empty()) return clear_totals<A, Total>(totals, strip.lanes);
  if constexpr (kHasFast<Total>) {
    // The exponentials of a few rows would nearly always take both paths.
    if (rows.size() > kRowsAtOnce || !kSame<Total, ExponentialsTotal<Vector<A>>>) {
      absorb_rows<A, T, FastOf<Total>>(strip, rows, totals);
      if (!TotalLoops<A, Total>::convert_fast(totals, strip.lanes)) return;
      absorb_rows<A, T, Total>(strip, rows, spare);
      return TotalLoops<A, Total>::take_slow(totals, strip.lanes, spare);
    }
  }
  absorb_rows<A, T, Total>(strip, rows, totals);
}

template <typename A, typename T, typename Reducer>
void finish(const SegmentCall& call, Table totals, i64 lanes, i64 rows, i64 element) {
  using V = Vector<A>;
  constexpr int kStats = least(Reducer::kStats, kMostSegmentStats);
  const Counts counts = counts_of_segment(call.reduction.op == ReduceOp::kSum, rows);
  const bool narrows = call.reduction.output_type != call.reduction.accumulator;
  const bool has_stats = call.reduction.has_stats;
  void* const y = call.reduction.y[0];
  for (i64 lane = 0; lane < lanes; lane += kLanes<A>) {
    const auto total =
        load_fields<typename Reducer::template Total<V>, V>(totals, lane * sizeof(A));
    const auto outcome = Reducer::template finish<V>(total, counts);
    const i64 at = element + lane, count = lanes - lane;
    if constexpr (kIsHalf<T>) {
      if (narrows) store_first<T>(y, at, narrowed<T>(outcome.at[0]), count);
    }
    if (!kIsHalf<T> || !narrows) store_first<A>(y, at, outcome.at[0], count);
    BARACUDA_UNROLL
    for (int i = 0; i < kStats; ++i) {
      if (has_stats) store_first<A>(call.stats[i], at, outcome.at[1 + i], count);
    }
  }
}

template <typename A, typename T>
SegmentLoops loops_in(const ReduceCall& call) {
  return with_axis_reducer(call, [](auto reducer, const char*) -> SegmentLoops {
    using Reducer = decltype(reducer);
    constexpr bool kIsOfAxes = Reducer::kFindsPosition || Reducer::kResults > 1 ||
                               kSame<Reducer, EuclideanNorm> || kSame<Reducer, AllBits> ||
                               kSame<Reducer, AnyBits>;
    if constexpr (is_used<A, Reducer>() && !kIsOfAxes) {
      using Total = typename Reducer::template Total<Vector<A>>;
      return {sizeof(Total) / sizeof(Vector<A>), absorb<A, T, Total>, merge_totals<A, Total>,
              finish<A, T, Reducer>};
    }
    return {};
  });
}

template <typename A, typename T, bool kReversed>
void raise_keys(const SegmentCall& call, Range<i64> rows, u32* keys) {
  constexpr i64 kAtOnce = 256;
  const i64 width = call.width, end = rows.end * width;
  const u32 segments = call.segments;
  const T* const x = static_cast<const T*>(call.reduction.x);
  const i32* ids = call.ids + rows.begin;
  for (i64 i = 0; i < segments * width; ++i) keys[i] = key_of_rank(lowest_rank<A>());
  i64 column = 0;
  for (i64 first = rows.begin * width; first < end; first += kAtOnce) {
    const i64 count = least(kAtOnce, end - first);
    A values[kAtOnce];
    u32 own[kAtOnce];
    for (i64 i = 0; i < count; i += kLanes<A>)
      store(values + i, load_widened<A>(x + first + i, x + end));
    for (i64 i = 0; i < count; ++i) own[i] = key_of_rank(ranked<kReversed>(values[i]));
    const auto raise = [&](i64 i, u32 id, i64 at) {
      if (id < segments) keys[at] = greatest(keys[at], own[i]);
    };
    if (width == 1) {
      for (i64 i = 0; i < count; ++i, ++ids) raise(i, *ids, *ids);
      continue;
    }
    for (i64 i = 0; i < count; ++i) {
      raise(i, *ids, *ids * width + column);
      if (++column == width) column = 0, ++ids;
    }
  }
}

template <typename A, bool kReversed>
void finish_keys(u32* keys, i64 count) {
  for (i64 i = 0; i < count; ++i)
    keys[i] = bit_cast<u32>(ranked<kReversed>(rank_of_key<A>(keys[i])));
}

template <typename A, typename T = A>
ExtremesLoops extremes_in(const ReduceCall& call) {
  if (call.op == ReduceOp::kMin) return {raise_keys<A, T, true>, finish_keys<A, true>};
  return {raise_keys<A, T, false>, finish_keys<A, false>};
}

}  // namespace

ExtremesLoops extremes_loops(const ReduceCall& call) {
  if (call.input_type == ElementType::kBF16) return extremes_in<float, BFloat16>(call);
  if (call.input_type == ElementType::kF16) return extremes_in<float, Float16>(call);
  if (call.input_type == ElementType::kF32) return extremes_in<float>(call);
  return call.input_type == ElementType::kI32 ? extremes_in<i32>(call) : extremes_in<u32>(call);
}

SegmentLoops segment_loops(const ReduceCall& call) {
  if (call.input_type == ElementType::kBF16) return loops_in<float, BFloat16>(call);
  if (call.input_type == ElementType::kF16) return loops_in<float, Float16>(call);
  return with_accumulator(call.accumulator,
                          [&](auto a) { return loops_in<decltype(a), decltype(a)>(call); });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
