// The operations of an expression, and the types that each takes.
//
// A node computes in a *word type*: f32, f64, i32, u32, i64, u64 or bool. Narrower elements are
// widened when they are loaded.
#pragma once

#include "base/element_type.h"

namespace baracuda {

// Exported programs hold these numbers, so a new operation takes the next one.
enum class Op {
  // The immediate of the first three is the number of a view, and that of a constant is its bits.
  kLoad,
  kStore,
  kIota,  // the view's offset itself
  kConstant,

  kConvert,  // as XLA's: a float saturates on its way to an integer, and NaN gives 0
  kNarrow,   // rounds or wraps to the ElementType in the immediate, and widens again
  kBitcast,
  kSelect,  // a condition, the value if it holds, and the value if not

  kNegate,
  kAbsolute,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,  // with an immediate of 1, an f32 at either end of its range may be a step off
  kRemainder,
  kMultiplyAdd,
  kMaximum,
  kMinimum,

  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,

  kNot,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,  // arithmetic for a signed type
  kCountOnes,
  kLeadingZeros,

  kFloor,
  kCeil,
  kRoundEven,
  kSqrt,
  kRsqrt,
  kExp,
  kExp2,
  kExpm1,
  kLog,
  kLog1p,
  kLogistic,
  kTanh,  // with an immediate of 1, an f32 need only be right to 10 bits
  kErf,
  kErfc,  // as for kTanh
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kCbrt,
  kLgamma,
  kAtan2,
  kPow,

  // Reductions along the reduced axes. Only kField may read one. reducers.h lists their fields.
  kReduceSum,
  kReduceProduct,
  kReduceMax,
  kReduceMin,
  kReduceAnd,
  kReduceOr,
  kReduceXor,
  kReduceSquares,
  kReduceMoments,
  kReduceExponentials,
  kField,      // the immediate is its number
  kSumAcross,  // a sum across rows, which only kStore may read

  // The reader makes a kLoad of these, and marks its view. See View.
  kLoadOverhanging,
  kLoadOverwritten,
  kLoadGathered,  // in the place of its arguments stand the view of its indices, and their pitch

  kReduceNanMoments,  // a reduction that skips NaN

  // Only the lowering of a chain makes the rest, which no attribute can name. Those on i32 and i64
  // are defined in fixed_point.h.
  kProduct = 256,  // an element of a matmul's product, whose number is the immediate
  kClamp,          // a value, the least that it may be, and then the most
  kScale,          // a * multiplier / 2^shift, rounded by a rule for ties; it wraps
  kScaleSaturating,
  kAddScaled,
  kWideAdd,
  kWideScale,
  // These wrap. Where one overflows, the nodes after kExactly run too, and their store comes last.
  // Those read no earlier node, and are right anywhere, so a kernel may run them more widely.
  kCheckedAdd,
  kCheckedSubtract,
  kCheckedMultiply,
  kExactly,
};

inline constexpr int kOpCount = int(Op::kReduceNanMoments) + 1;  // that an attribute can name

// The word types that an operation takes.
enum Kinds { kFloats = 1, kIntegers = 2, kBools = 4, kNumbers = 3, kBits = 6, kAllKinds = 7 };

struct Signature {
  int arguments;
  Kinds kinds;  // of its last argument, or of itself if it has none
};

BARACUDA_INLINE constexpr bool is_comparison(Op op) {
  return is_one_of(op, Op::kEqual, Op::kNotEqual, Op::kLess, Op::kLessOrEqual);
}

BARACUDA_INLINE constexpr bool is_fixed_point(Op op) { return op >= Op::kClamp; }

BARACUDA_INLINE constexpr bool is_checked(Op op) {
  return is_one_of(op, Op::kCheckedAdd, Op::kCheckedSubtract, Op::kCheckedMultiply);
}

BARACUDA_INLINE constexpr bool is_reduction(Op op) {
  return is_one_of(op, Op::kReduceSum, Op::kReduceProduct, Op::kReduceMax, Op::kReduceMin,
                   Op::kReduceAnd, Op::kReduceOr, Op::kReduceXor, Op::kReduceSquares,
                   Op::kReduceMoments, Op::kReduceExponentials, Op::kReduceNanMoments);
}

BARACUDA_INLINE constexpr bool has_moments(Op op) {
  return is_one_of(op, Op::kReduceMoments, Op::kReduceNanMoments);
}

BARACUDA_INLINE constexpr Signature signature_of(Op op) {
  if (is_one_of(op, Op::kLoad, Op::kConstant)) return {0, kAllKinds};
  if (op == Op::kIota) return {0, kIntegers};
  if (is_one_of(op, Op::kStore, Op::kConvert, Op::kField)) return {1, kAllKinds};
  if (op == Op::kSelect) return {3, kAllKinds};
  if (op == Op::kMultiplyAdd) return {3, kFloats};
  if (is_one_of(op, Op::kNarrow, Op::kBitcast, Op::kNegate, Op::kAbsolute, Op::kReduceSum,
                Op::kReduceProduct, Op::kReduceMax, Op::kReduceMin)) {
    return {1, kNumbers};
  }
  if (is_comparison(op) || is_one_of(op, Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kDivide,
                                     Op::kRemainder, Op::kMaximum, Op::kMinimum)) {
    return {2, kNumbers};
  }
  if (op == Op::kNot) return {1, kBits};
  if (is_one_of(op, Op::kAnd, Op::kOr, Op::kXor)) return {2, kBits};
  if (is_one_of(op, Op::kShiftLeft, Op::kShiftRight)) return {2, kIntegers};
  if (is_one_of(op, Op::kCountOnes, Op::kLeadingZeros, Op::kReduceAnd, Op::kReduceOr,
                Op::kReduceXor)) {
    return {1, kIntegers};
  }
  return {is_one_of(op, Op::kAtan2, Op::kPow) ? 2 : 1, kFloats};
}

BARACUDA_INLINE constexpr Kinds kind_of(ElementType type) {
  return is_float(type) ? kFloats : type == ElementType::kBool ? kBools : kIntegers;
}

BARACUDA_INLINE constexpr ElementType word_type(ElementType type) {
  if (type == ElementType::kBool || byte_width(type) >= 4) return type;
  return is_float(type) ? ElementType::kF32 : ElementType::kI32;
}

// Of an integer type of 8 or 16 bits.
BARACUDA_INLINE constexpr Range<i32> range_of(ElementType type) {
  const i32 values = 1 << 8 * byte_width(type);
  const i32 lowest = is_one_of(type, ElementType::kI8, ElementType::kI16) ? -values / 2 : 0;
  return {lowest, lowest + values};
}

BARACUDA_INLINE constexpr int field_count(Op reduction, bool of_floats) {
  if (reduction == Op::kReduceProduct) return of_floats ? 5 : 1;
  if (has_moments(reduction)) return reduction == Op::kReduceMoments ? 4 : 5;
  return is_one_of(reduction, Op::kReduceSquares, Op::kReduceExponentials) ? 2 : 1;
}

}  // namespace baracuda
