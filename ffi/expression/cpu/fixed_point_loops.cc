// The loops of fixed point, for the instruction set BARACUDA_INSTRUCTION_SET.
#include "cpu/simd/scaling.h"
#include "expression/cpu/each_vector.h"
#include "expression/fixed_point.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

constexpr i32 kLongShift = 34;

template <typename T>
struct Clamp : Takes<T, T, T, T> {
  BARACUDA_INLINE static Vector<T> of(Vector<T> x, Vector<T> lowest, Vector<T> highest) {
    x = x < lowest ? lowest : x;
    return highest < x ? highest : x;
  }
};

template <Op kOp>
struct Checked : Takes<u32, u32, u32> {
  static constexpr bool kIsChecked = true;

  BARACUDA_INLINE static Words of(const Operands& given, i64 row, i64 column, Words a, Words b) {
    Words overflows{};
    // An unoptimised build cannot inline through a pointer to a function.
    const Words result =
        checked<kOp>(a, b, overflows, [](Words a, Words b) { return high_product(a, b); });
    if (__builtin_expect(any(overflows), 0) &&
        any(overflows & Words(lane_numbers<Vector<i32>>() < i32(given.columns - column)))) {
      given.overflows->marks[row][column / kWidestVector] = given.overflows->has_any = true;
    }
    return result;
  }
};

template <typename... Arguments>
struct Scaling : Takes<u32, Arguments...> {
  static constexpr bool kReadsAhead = true;
};

template <int kTies>
BARACUDA_INLINE Wide rule(Wide ties) {
  return kTies == kTiesInLastValue ? ties : splat<i64>(kTies);
}

template <int kTies>
struct Scale : Scaling<u32, u32, u32, u32> {
  template <typename... Arguments>
  BARACUDA_INLINE static Words of(Arguments... words) {
    const auto scale = [](Wide acc, Wide multiplier, Wide shift, Wide ties) {
      return rounded_shift(word_product(acc, multiplier), shift, rule<kTies>(ties));
    };
    return in_halves(scale, words...);
  }
};

template <int kTies>
struct ScaleSaturating : Scaling<u32, u32, u32, u32, u32, u32> {
  template <typename... Arguments>
  BARACUDA_INLINE static Words of(Arguments... words) {
    const auto scale = [](Wide acc, Wide low, Wide shift, Wide high, Wide zero_point, Wide ties) {
      return scaled_saturating(acc, low, shift, high, zero_point, rule<kTies>(ties));
    };
    return in_halves(scale, words...);
  }
};

// A shift of kLongShift or more drops the product's low word and two more bits. So only the high
// word is rounded, with its last bit set if the low word is not 0 (a sticky bit).
template <int kTies>
struct ScaleHighWords : Scaling<u32, u32, u32> {
  BARACUDA_INLINE static Words of(Words acc, Words multiplier, Words shift) {
    const Vector<i32> product = high_product(acc, multiplier) | ((acc * multiplier == 0) + 1);
    return Words(rounded_shift(product, splat<i32>(shift[0] - 32), splat(kTies)));
  }
};

// Whether one word serves the whole matrix.
BARACUDA_INLINE bool is_uniform(const Operands& given, int argument) {
  return given.splats >> argument & 1 && (given.rows == 1 || given.from[argument].pitch == 0);
}

// A uniform rule for ties gets a loop of its own, and so does a uniform long shift.
template <template <int> typename Function, int kTies = 0>
void scale(const Operands& given) {
  constexpr int kLast = Function<kTies>::kArguments - 1;
  constexpr u32 kAllButFirst = (2 << kLast) - 2;
  if constexpr (kTies < kTiesInLastValue) {
    if (!is_uniform(given, kLast) || load<i32>(given.from[kLast].words) != kTies) {
      return scale<Function, kTies + 1>(given);
    }
    if (kSame<Function<kTies>, Scale<kTies>> && (given.splats & 1) == 0 && is_uniform(given, 2) &&
        load<i32>(given.from[2].words) >= kLongShift) {
      return given.splats & 2 ? vector_loop<ScaleHighWords<kTies>, 6>(given)
                              : vector_loop<ScaleHighWords<kTies>, 4>(given);
    }
    if (given.splats == kAllButFirst) return vector_loop<Function<kTies>, kAllButFirst>(given);
  }
  vector_loop<Function<kTies>>(given);
}

struct AddScaled : Takes<i32, i32, i32, float, float, float> {
  BARACUDA_INLINE static Vector<i32> of(Vector<i32> a, Vector<i32> b, Floats of_a, Floats of_b,
                                        Floats offset) {
    return added_scaled(__builtin_convertvector(a, Floats), __builtin_convertvector(b, Floats),
                        of_a, of_b, offset,
                        [](Floats x, Floats y, Floats z) { return fused_multiply_add(x, y, z); });
  }
};

struct WideAdd : Takes<i64, i64, i64> {
  BARACUDA_INLINE static i64 of(i64 a, i64 b) { return wide_sum(a, b); }
};

struct WideScale : Takes<i64, i64, i64, i64, i64> {
  BARACUDA_INLINE static i64 of(i64 acc, i64 multiplier, i64 shift, i64 ties) {
    return wide_scaled(acc, multiplier, shift, ties);
  }
};

}  // namespace

OperationLoop fixed_point_loop(const Operation& operation) {
  switch (operation.op) {
    case Op::kClamp:
      return operation.type == ElementType::kI64
                 ? vector_loop<Clamp<i64>>
                 : unrolled_loop<Clamp<i32>>(operation.broadcasts.splats);
    case Op::kScale:
      return scale<Scale>;
    case Op::kScaleSaturating:
      return scale<ScaleSaturating>;
    case Op::kAddScaled:
      return operation.broadcasts.splats == 0b11100 ? vector_loop<AddScaled, 0b11100>
                                                    : vector_loop<AddScaled>;
    case Op::kWideAdd:
      return word_loop<WideAdd>;
    case Op::kWideScale:
      return word_loop<WideScale>;
    case Op::kCheckedAdd:
      return unrolled_loop<Checked<Op::kCheckedAdd>>(operation.broadcasts.splats);
    case Op::kCheckedSubtract:
      return unrolled_loop<Checked<Op::kCheckedSubtract>>(operation.broadcasts.splats);
    default:
      return unrolled_loop<Checked<Op::kCheckedMultiply>>(operation.broadcasts.splats);
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
