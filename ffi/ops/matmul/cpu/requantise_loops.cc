// The loop of a Requantiser, for the instruction set BARACUDA_INSTRUCTION_SET. Lanes hold
// neighbouring columns. It goes down the rows, with the columns' values in registers.
//
// A fixed-point scale is applied in f32 too. A result that is not clamped is small, so three
// roundings can move it past a tie only from very near one. Those vectors are scaled again,
// exactly.
#include "ops/matmul/cpu/requantise_loops.h"

#include "cpu/simd/scaling.h"
#include "expression/fixed_point.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

using Ints = Vector<i32>;

constexpr float kRounder = FloatFormat<float>::kRounder;

// Returns each result less the lowest one.
__attribute__((noinline)) Words scaled_exactly(const Requantisation& given, i64 column, Words acc) {
  const auto scale = [](Wide acc, Wide multiplier, Wide shift, Wide ties) {
    return rounded_shift(word_product(acc, multiplier), shift, ties);
  };
  const Ints above = Ints(in_halves(scale, acc, load_at(given.multipliers + column),
                                    load_at(given.shifts + column), load_at(given.ties + column))) +
                     (given.zero_point - given.lowest);
  const Ints most = splat(given.highest - given.lowest);
  return Words(above < 0 ? 0 : above > most ? most : above);
}

template <bool kIsExact, int kVectors>
BARACUDA_INLINE void down_rows(const Requantisation& given, i64 column, i64 count) {
  const i32 least_scaled = given.lowest - given.zero_point,
            most_scaled = given.highest - given.zero_point;
  const Floats lowest = splat<float>(least_scaled), highest = splat<float>(most_scaled);
  const float near_tie = 0.5f - (greatest(-least_scaled, most_scaled) + 1) * 0x1p-22f;
  const u32 bits_of_lowest = bit_cast<u32>(kRounder) + least_scaled;
  const u8 lowest_byte = given.lowest;
  Words offsets[kVectors];
  Floats scales[kVectors];
  BARACUDA_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const i64 at = column + v * kLanes<u32>;
    offsets[v] = load<Words>(given.offsets + at) - given.a_offset * load_at(given.b_sums + at);
    scales[v] = load_at(given.scales + at);
  }
  const Table acc{given.acc.words + column * sizeof(u32), given.acc.pitch};
  const Table bytes{given.bytes.words + column, given.bytes.pitch};
  for (i64 row = 0, rows = given.rows; row < rows; ++row) {
    const auto sum = [&](int v) { return load<Words>(acc[row] + v * kVectorBytes) + offsets[v]; };
    Words results[kVectors];
    Floats farthest{};
    BARACUDA_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats scaled = __builtin_convertvector(Ints(sum(v)), Floats) * scales[v];
      const Floats clamped = lesser_or_second(greater_or_second(scaled, lowest), highest);
      const Floats rounded = clamped + kRounder;
      results[v] = Words(rounded) - bits_of_lowest;
      if (kIsExact) farthest = greater_or_second(magnitude(rounded - kRounder - clamped), farthest);
    }
    if (kIsExact && __builtin_expect(any(near_tie - farthest), 0)) {
      BARACUDA_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        results[v] = scaled_exactly(given, column + v * kLanes<u32>, sum(v));
      }
    }
    if constexpr (kVectors == 4) {
      store(bytes[row], as_bytes(results) + lowest_byte);
    } else if (count == kLanes<u32>) {
      store(bytes[row], low_bytes(results[0]) + lowest_byte);
    } else {
      for (i64 i = 0; i < count; ++i) bytes[row][i] = results[0][i] + lowest_byte;
    }
  }
}

// The last vectors may overlap earlier ones.
template <bool kIsExact>
void requantise_all(const Requantisation& given) {
  constexpr i64 kOne = kLanes<u32>, kFour = 4 * kOne;
  const i64 columns = given.columns;
  if (columns < kOne) return down_rows<kIsExact, 1>(given, 0, columns);
  i64 column = 0;
  for (; columns >= kFour && columns - column > 2 * kOne; column += kFour) {
    down_rows<kIsExact, 4>(given, least(column, columns - kFour), kFour);
  }
  for (; column < columns; column += kOne) {
    down_rows<kIsExact, 1>(given, least(column, columns - kOne), kOne);
  }
}

}  // namespace

void requantise(const Requantisation& given) {
  given.multipliers ? requantise_all<true>(given) : requantise_all<false>(given);
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
