// Instantiates the loops of a segment's softmax for the instruction set BARACUDA_INSTRUCTION_SET.
#include "cpu/simd/totals.h"
#include "ops/segment/cpu/loops.h"
#include "ops/segment/cpu/stores.h"
#include "ops/segment/softmax.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

template <typename A, typename T, int kInputs>
struct SoftmaxLoops {
  using V = Vector<A>;
  using Row = typename Softmax<kInputs>::template Row<V>;
  using Total = typename Softmax<kInputs>::template Total<V>;
  using Coefficients = typename Softmax<kInputs>::template Coefficients<V>;

  BARACUDA_INLINE static T* elements(u64 address) { return reinterpret_cast<T*>(address); }

  BARACUDA_INLINE static Row load_row(const Strip& strip, u64 x, i64 lane) {
    Row row;
    BARACUDA_UNROLL
    for (int k = 0; k < kInputs; ++k) {
      row.at[k] = load_widened<A>(elements(x + k * strip.to_dy) + lane,
                                  elements(address(strip.end) + k * strip.to_dy));
    }
    return row;
  }

  // Exponentials are costly, so there is a loop for each number of rows.
  template <int kRows>
  BARACUDA_INLINE static void absorb_group(const Strip& strip, i64 place, i64 left, bool is_first,
                                           Table totals) {
    if constexpr (kRows > 1) {
      if (left < kRows) return absorb_group<kRows - 1>(strip, place, left, is_first, totals);
    }
    u64 own[kRows], later[kRows];
    BARACUDA_UNROLL
    for (int i = 0; i < kRows; ++i) {
      own[i] = strip.address_at(place + i);
      later[i] = strip.address_at(place + i + strip.ahead);
    }
    for (i64 lane = 0; lane < strip.lanes; lane += kLanes<A>) {
      Row rows[kRows];
      BARACUDA_UNROLL
      for (int i = 0; i < kRows; ++i) {
        __builtin_prefetch(elements(later[i]) + lane);
        if (kInputs > 1) __builtin_prefetch(elements(later[i] + strip.to_dy) + lane);
        __builtin_prefetch(elements(own[i] + strip.to_result) + lane, 1);
        rows[i] = load_row(strip, own[i], lane);
      }
      Total total = Total::empty();
      if (is_first) {
        total.template absorb<true>(rows);
      } else {
        total = load_fields<Total, V>(totals, lane * sizeof(A));
        total.absorb(rows);
      }
      store_fields<V>(totals, lane * sizeof(A), total);
    }
  }

  static void absorb(const Strip& given, Range<i64> rows, Table totals, Table) {
    const Strip strip = given;  // a vector store may alias the original
    for (i64 place = rows.begin; place < rows.end; place += kRowsAtOnce) {
      absorb_group<kRowsAtOnce>(strip, place, rows.end - place, place == rows.begin, totals);
    }
  }

  static void write(const Strip& given, Range<i64> rows, Table totals, Table spare) {
    const Strip strip = given;
    for (i64 at = 0; at < strip.lanes * i64(sizeof(A)); at += sizeof(V)) {
      store_fields<V>(spare, at, Coefficients::of(load_fields<Total, V>(totals, at)));
    }
    for (i64 place = rows.begin; place < rows.end; ++place) {
      const u64 x = strip.address_at(place), later = strip.address_at(place + strip.ahead);
      for (i64 lane = 0; lane < strip.lanes; lane += kLanes<A>) {
        __builtin_prefetch(elements(later) + lane);
        if (kInputs > 1) __builtin_prefetch(elements(later + strip.to_dy) + lane);
        __builtin_prefetch(elements(later + strip.to_result) + lane, 1);
        const auto coefficients = load_fields<Coefficients, V>(spare, lane * sizeof(A));
        const V result = coefficients.result(load_row(strip, x, lane));
        if constexpr (kIsHalf<T>) {
          store_first<T>(elements(x + strip.to_result), lane, narrowed<T>(result),
                         strip.lanes - lane);
        } else {
          store_first<T>(elements(x + strip.to_result), lane, result, strip.lanes - lane);
        }
      }
    }
  }

  static SegmentLoops loops() {
    return {1 + kInputs, absorb, merge_totals<A, Total>, nullptr, write};
  }
};

template <typename A, typename T>
SegmentLoops loops_in(const SoftmaxCall& call) {
  return call.inputs == 1 ? SoftmaxLoops<A, T, 1>::loops() : SoftmaxLoops<A, T, 2>::loops();
}

}  // namespace

SegmentLoops softmax_loops(const SoftmaxCall& call) {
  const ElementType type = call.reduction.input_type;
  if (type == ElementType::kBF16) return loops_in<float, BFloat16>(call);
  if (type == ElementType::kF16) return loops_in<float, Float16>(call);
  return type == ElementType::kF32 ? loops_in<float, float>(call) : loops_in<double, double>(call);
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
