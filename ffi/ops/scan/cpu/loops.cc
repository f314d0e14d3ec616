// Instantiates the loops of scans for the instruction set BARACUDA_INSTRUCTION_SET.
#include "ops/scan/cpu/loops.h"

#include "cpu/simd/totals.h"
#include "ops/reduce/cpu/words.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

template <typename A, typename Scanner>
struct Loops {
  using V = Vector<A>;
  using Total = typename Scanner::template Total<V>;

  static void join(Table earlier, Table later, i64 lanes, Table both) {
    for (i64 at = 0; at < lanes * i64(sizeof(A)); at += sizeof(V)) {
      store_fields<V>(both, at,
                      joined(load_fields<Total, V>(earlier, at), load_fields<Total, V>(later, at)));
    }
  }

  template <bool kEmits>
  BARACUDA_INLINE static void walk(Table totals, i64 lanes, ScanLines lines, Table carries) {
    for (i64 at = 0; at < lanes * i64(sizeof(A)); at += sizeof(V)) {
      const Total carry = load_fields<Total, V>(carries, at);
      Total total = load_fields<Total, V>(totals, at);
      for (i64 line = 0; line < lines.count; ++line) {
        Fields<V, Scanner::kInputs> inputs;
        BARACUDA_UNROLL
        for (int i = 0; i < Scanner::kInputs; ++i)
          inputs.at[i] = load<V>(lines.tables[i][line] + at);
        const Total before = joined(carry, total);
        total.merge(Scanner::lift(inputs));
        const auto results = Scanner::emit(inputs, before, joined(carry, total));
        BARACUDA_UNROLL
        for (int i = 0; i < kEmits * Scanner::kResults; ++i)
          store(lines.tables[i][line] + at, results.at[i]);
      }
      store_fields<V>(totals, at, total);
    }
  }

  static void absorb(Table totals, i64 lanes, const ScanLines& lines) {
    walk<false>(totals, lanes, lines, totals);
  }

  static void scan(Table totals, i64 lanes, const ScanLines& lines, Table carries) {
    walk<true>(totals, lanes, lines, carries);
  }
};

template <typename A, typename Scanner>
constexpr bool is_scanned() {
  if constexpr (Scanner::kInputs == 1) return is_used<A, typename Scanner::Reducer>();
  return !kIsInteger<A>;
}

template <typename A>
ScanLoops loops_in(const ScanCall& call) {
  using Bits = If<sizeof(A) == 4, u32, u64>;
  ScanLoops loops{};
  loops.narrow = narrow<If<sizeof(A) == 4, float, double>>;
  loops.transpose = transpose<Bits, Bits>;
  with_scanner(call, [&](auto scanner, const char*) {
    using Scanner = decltype(scanner);
    if constexpr (is_scanned<A, Scanner>()) {
      using Own = Loops<A, Scanner>;
      for (int i = 0; i < Scanner::kInputs; ++i) {
        loops.widen[i] = widening_of<A>(call.input_types[i], false);
      }
      loops.clear = clear_totals<A, typename Own::Total>;
      loops.join = Own::join;
      loops.absorb = Own::absorb;
      loops.scan = Own::scan;
    }
  });
  return loops;
}

}  // namespace

ScanLoops scan_loops(const ScanCall& call) {
  return with_accumulator(call.accumulator, [&](auto a) { return loops_in<decltype(a)>(call); });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
