// Instantiates the loops of reductions for the instruction set BARACUDA_INSTRUCTION_SET. Lanes hold
// neighbouring totals, or neighbouring elements of dx.
#include "ops/reduce/cpu/masks.h"
#include "ops/reduce/cpu/shortcuts.h"
#include "ops/reduce/cpu/tangents.h"
#include "ops/reduce/cpu/words.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

template <typename A, typename Reducer>
void finish(Table totals, i64 lanes, Counts counts, Table outcome) {
  using V = Vector<A>;
  for (i64 at = 0; at < lanes * i64(sizeof(A)); at += sizeof(V)) {
    const auto total = load_fields<typename Reducer::template Total<V>, V>(totals, at);
    store_fields<V>(outcome, at, Reducer::template finish<V>(total, counts));
  }
}

template <typename A, typename Reducer, bool kOfTangent = false>
void to_coefficients(Table given, i64 lanes, Counts counts) {
  using V = Vector<A>;
  for (i64 at = 0; at < lanes * i64(sizeof(A)); at += sizeof(V)) {
    auto own = load_fields<typename Reducer::template Outcome<V>, V>(given, at);
    if (kOfTangent) own.at[0] = constant<V>(1);
    store_fields<V>(given, at, Reducer::template coefficients<V>(own, counts));
  }
}

template <typename A, typename T, typename Reducer>
__attribute__((flatten)) void differentiate(Table coefficients, bool are_uniform, i64 count,
                                            const void* x, void* dx, ReadAhead& given_ahead) {
  using V = Vector<A>;
  ReadAhead ahead = given_ahead;
  using Outcome = typename Reducer::template Outcome<V>;
  const auto write = [&](auto coefficients_at) {
    constexpr i64 kStep = 8 * kCacheLine / sizeof(T);
    for (i64 first = 0, end; first < count; first = end) {
      end = count - first < 2 * kStep ? count : first + kStep;
      ahead.advance((end - first) * sizeof(T));
      write_elements(static_cast<T*>(dx) + first, end - first, [&](i64 i) {
        const V element =
            Reducer::kStats > 0 ? load_widened<A>(static_cast<const T*>(x) + first + i) : V{};
        return narrowed<T>(Reducer::template gradient<V>(coefficients_at(first + i), element));
      });
    }
  };
  if (are_uniform) {
    write([own = load_fields<Outcome, V>(coefficients, 0)](i64) { return own; });
  } else {
    write([=](i64 i) { return load_fields<Outcome, V>(coefficients, i * sizeof(A)); });
  }
  given_ahead = ahead;
}

template <typename Reducer>
constexpr bool kIsDifferentiable = Reducer::kStats > 0 || kSame<Reducer, PlainMean>;

template <typename A, typename T, typename Reducer>
ElementLoops element_loops() {
  using Bits = If<sizeof(A) == 4, u32, u64>;
  ElementLoops loops{};
  loops.transpose = transpose<Bits, If<kIsHalf<T>, T, Bits>>;
  using Fast = TotalLoops<A, FastOf<typename Reducer::template Total<Vector<A>>>>;
  loops.absorb = Fast::template absorb<T>;
  if constexpr (kSame<A, float> && !std::is_base_of_v<SkippingReducer, Reducer> &&
                !kSame<Reducer, Product>) {
    using Own = Shortcuts<A, T, Reducer>;
    loops.shortcuts = {Own::template reduce_lanes<false>, Own::template reduce_lanes<true>,
                       Own::reduce_runs, Own::absorb_runs};
  }
  if constexpr (kIsDifferentiable<Reducer>) loops.differentiate = differentiate<A, T, Reducer>;
  return loops;
}

template <typename A, typename Reducer>
ElementLoops loops_of_x(const ReduceCall& call) {
  if constexpr (kSame<A, float>) {
    if (call.input_type == ElementType::kBF16) return element_loops<A, BFloat16, Reducer>();
    if (call.input_type == ElementType::kF16) return element_loops<A, Float16, Reducer>();
  }
  const bool are_words = call.input_type == call.accumulator && !call.tests_nonzero;
  return are_words ? element_loops<A, A, Reducer>() : ElementLoops{};
}

// To those of a sum.
template <typename A>
void add_tangent_loops(const ReduceCall& call, ReduceLoops& loops) {
  loops.of_x.shortcuts = {};
  with_axis_reducer(call.primal(), [&](auto reducer, const char*) {
    using Reducer = decltype(reducer);
    if constexpr (Reducer::kStats > 0 && Reducer::kResults == 1 && !kIsInteger<A>) {
      loops.tangent = tangent_loops<A, Reducer>(call.input_type);
      loops.to_coefficients = to_coefficients<A, Reducer, true>;
    }
  });
}

template <typename A>
ReduceLoops loops_in(const ReduceCall& call) {
  using Float = If<sizeof(A) == 4, float, double>;
  ReduceLoops loops{};
  loops.widen_x = widening_of<A>(call.input_type, call.tests_nonzero);
  loops.widen_dy = widening_of<A>(call.output_type, false);
  loops.narrow = narrow<Float>;
  loops.repeat = repeat<Float>;
  with_axis_reducer(call, [&](auto reducer, const char*) {
    using Reducer = decltype(reducer);
    if constexpr (is_used<A, Reducer>()) {
      using Total = typename Reducer::template Total<Vector<A>>;
      loops.clear = clear_totals<A, FastOf<Total>>;
      if constexpr (kHasFast<Total>) {
        using Own = TotalLoops<A, Total>;
        loops.slow = {Own::convert_fast, clear_totals<A, Total>, Own::template absorb<A>,
                      Own::take_slow};
      }
      loops.of_words = element_loops<A, A, Reducer>();
      if (!call.has_mask) loops.of_x = loops_of_x<A, Reducer>(call);
      if constexpr (kTakesMask<Reducer> && !kIsInteger<A>) {
        if (call.has_mask) loops.masked = masked_loops<A, Reducer>(call.input_type);
      }
      loops.merge = merge_totals<A, Total>;
      loops.merge_split = merge_split<A, Total>;
      loops.finish = finish<A, Reducer>;
      if constexpr (kIsDifferentiable<Reducer>) loops.to_coefficients = to_coefficients<A, Reducer>;
    }
  });
  if (call.is_tangent()) add_tangent_loops<A>(call, loops);
  return loops;
}

}  // namespace

ReduceLoops reduce_loops(const ReduceCall& call) {
  return with_accumulator(call.accumulator, [&](auto a) { return loops_in<decltype(a)>(call); });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
