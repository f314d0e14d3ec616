// What each elementwise operation does to one word. A GPU runs this. The CPU's interpreter has
// faster loops for most operations, and runs this for the rest.
#pragma once

#include "base/combiners.h"
#include "base/floats.h"
#include "expression/operations.h"

namespace baracuda {

template <typename T>
using UnsignedLike = If<sizeof(T) == 8, u64, u32>;

template <typename T>
inline constexpr bool kIsSigned = T(-1) < T(0);

template <typename To, typename From>
BARACUDA_INLINE To converted(From x) {
  if constexpr (kIsInteger<From> || !kIsInteger<To> || kSame<To, bool>) {
    return To(x);
  } else {
    constexpr To kHighest = ~UnsignedLike<To>{} >> kIsSigned<To>, kLowest = ~kHighest;
    return x >= From(kHighest) ? kHighest : x > From(kLowest) ? To(x) : x == x ? kLowest : 0;
  }
}

template <typename U>
BARACUDA_INLINE U count_ones(U bits) {
  constexpr U kOnes = ~U{};
  bits -= bits >> 1 & kOnes / 3;
  bits = (bits & kOnes / 5) + (bits >> 2 & kOnes / 5);
  return ((bits + (bits >> 4)) & kOnes / 17) * (kOnes / 255) >> 8 * (sizeof(U) - 1);
}

// Where C++ leaves a result undefined, these give XLA's.
template <Op kOp, typename T>
BARACUDA_INLINE T on_integers(T a, T b) {
  using U = UnsignedLike<T>;
  constexpr U kWidth = 8 * sizeof(T);
  const bool is_by_minus_one = kIsSigned<T> && b == T(-1);
  if constexpr (kOp == Op::kNegate) return -U(a);
  if constexpr (kOp == Op::kAbsolute) return kIsSigned<T> && U(a) >> (kWidth - 1) ? -U(a) : U(a);
  if constexpr (kOp == Op::kAdd) return U(a) + U(b);
  if constexpr (kOp == Op::kSubtract) return U(a) - U(b);
  if constexpr (kOp == Op::kMultiply) return U(a) * U(b);
  if constexpr (kOp == Op::kDivide) return b == 0 ? T(-1) : is_by_minus_one ? T(-U(a)) : a / b;
  if constexpr (kOp == Op::kRemainder) return b == 0 ? a : is_by_minus_one ? 0 : a % b;
  if constexpr (kOp == Op::kMaximum) return greatest(a, b);
  if constexpr (kOp == Op::kMinimum) return least(a, b);
  if constexpr (kOp == Op::kNot) return ~a;
  if constexpr (kOp == Op::kAnd) return a & b;
  if constexpr (kOp == Op::kOr) return a | b;
  if constexpr (kOp == Op::kXor) return a ^ b;
  if constexpr (kOp == Op::kShiftLeft) return U(b) < kWidth ? U(a) << b : 0;
  if constexpr (kOp == Op::kShiftRight) return U(b) < kWidth ? a >> b : a >> (kWidth - 1) >> 1;
  if constexpr (kOp == Op::kCountOnes) return count_ones(U(a));
  if constexpr (kOp == Op::kLeadingZeros) {
    U smeared = a;
    for (U shift = 1; shift < kWidth; shift *= 2) smeared |= smeared >> shift;
    return count_ones(~smeared);
  }
}

template <Op kOp>
BARACUDA_INLINE bool on_bools(bool a, bool b) {
  return kOp == Op::kNot ? !a : kOp == Op::kAnd ? a & b : kOp == Op::kOr ? a | b : a != b;
}

#define BARACUDA_FROM_LIBRARY(op, function, ...)    \
  if constexpr (kOp == Op::op && kSame<T, float>) { \
    return BARACUDA_MATH(function##f)(__VA_ARGS__); \
  } else if constexpr (kOp == Op::op) {             \
    return BARACUDA_MATH(function)(__VA_ARGS__);    \
  }

// These are long, so an unrolled kernel calls them.
template <Op kOp, typename T>
BARACUDA_OUT_OF_LINE T long_function(T a, [[maybe_unused]] T b) {
  BARACUDA_FROM_LIBRARY(kRemainder, fmod, a, b)
  BARACUDA_FROM_LIBRARY(kExp, exp, a)
  BARACUDA_FROM_LIBRARY(kExp2, exp2, a)
  BARACUDA_FROM_LIBRARY(kExpm1, expm1, a)
  BARACUDA_FROM_LIBRARY(kLog, log, a)
  BARACUDA_FROM_LIBRARY(kLog1p, log1p, a)
  BARACUDA_FROM_LIBRARY(kTanh, tanh, a)
  BARACUDA_FROM_LIBRARY(kErf, erf, a)
  BARACUDA_FROM_LIBRARY(kErfc, erfc, a)
  BARACUDA_FROM_LIBRARY(kSin, sin, a)
  BARACUDA_FROM_LIBRARY(kCos, cos, a)
  BARACUDA_FROM_LIBRARY(kTan, tan, a)
  BARACUDA_FROM_LIBRARY(kAsin, asin, a)
  BARACUDA_FROM_LIBRARY(kAcos, acos, a)
  BARACUDA_FROM_LIBRARY(kSinh, sinh, a)
  BARACUDA_FROM_LIBRARY(kCosh, cosh, a)
  BARACUDA_FROM_LIBRARY(kAsinh, asinh, a)
  BARACUDA_FROM_LIBRARY(kAcosh, acosh, a)
  BARACUDA_FROM_LIBRARY(kAtanh, atanh, a)
  BARACUDA_FROM_LIBRARY(kCbrt, cbrt, a)
  BARACUDA_FROM_LIBRARY(kAtan2, atan2, a, b)
  BARACUDA_FROM_LIBRARY(kPow, pow, a, b)
  if constexpr (kOp == Op::kLogistic) return 1 / (1 + long_function<Op::kExp>(-a, b));
#ifdef __CUDACC__  // on a CPU it writes to a global variable, so the interpreter calls another
  BARACUDA_FROM_LIBRARY(kLgamma, lgamma, a)
#endif
}

template <Op kOp, typename T>
BARACUDA_INLINE T on_floats(T a, T b, [[maybe_unused]] T c) {
#ifdef __CUDACC__
  if constexpr (kSame<T, float>) {  // activations are made of these
    if constexpr (kOp == Op::kExp) return exponential(a);
    if constexpr (kOp == Op::kExp2) return approximate_exp2(a);
    if constexpr (kOp == Op::kLogistic) return inverse(1 + exponential(-a));
    if constexpr (kOp == Op::kRsqrt) return rsqrtf(a);
    if constexpr (kOp == Op::kExpm1) return expm1f(a);
    if constexpr (kOp == Op::kLog) return logf(a);
    if constexpr (kOp == Op::kLog1p) return log1pf(a);
    if constexpr (kOp == Op::kTanh) return tanhf(a);
    if constexpr (kOp == Op::kErf) return erff(a);
    if constexpr (kOp == Op::kErfc) return erfcf(a);
  }
#endif
  if constexpr (kOp == Op::kNegate) {
    return -a;
  } else if constexpr (kOp == Op::kAbsolute) {
    return magnitude(a);
  } else if constexpr (kOp == Op::kAdd) {
    return a + b;
  } else if constexpr (kOp == Op::kSubtract) {
    return a - b;
  } else if constexpr (kOp == Op::kMultiply) {
    return a * b;
  } else if constexpr (kOp == Op::kDivide) {
    return a / b;  // a GPU's faster division can give less than 1 for a / a
  } else if constexpr (kOp == Op::kMultiplyAdd) {
    return multiply_add(a, b, c);
  } else if constexpr (kOp == Op::kMaximum) {
    return larger(a, b);
  } else if constexpr (kOp == Op::kMinimum) {
    return -larger(-a, -b);
  } else if constexpr (kOp == Op::kSqrt) {
    return square_root(a);
  } else if constexpr (kOp == Op::kRsqrt) {
    return 1 / square_root(a);
  } else if constexpr (is_one_of(kOp, Op::kFloor, Op::kCeil, Op::kRoundEven)) {
    BARACUDA_FROM_LIBRARY(kFloor, floor, a)
    BARACUDA_FROM_LIBRARY(kCeil, ceil, a)
    BARACUDA_FROM_LIBRARY(kRoundEven, rint, a)
  } else {
    return long_function<kOp>(a, b);
  }
}

#undef BARACUDA_FROM_LIBRARY

// For the operations whose arguments all have one type, T. It ignores the arguments that kOp lacks.
template <Op kOp, typename T>
BARACUDA_INLINE auto operate(T a, [[maybe_unused]] T b = {}, [[maybe_unused]] T c = {}) {
  if constexpr (is_comparison(kOp)) {
    if constexpr (kOp == Op::kEqual) return a == b;
    if constexpr (kOp == Op::kNotEqual) return a != b;
    if constexpr (kOp == Op::kLess) return a < b;
    if constexpr (kOp == Op::kLessOrEqual) return a <= b;
  } else if constexpr (kSame<T, bool>) {
    return on_bools<kOp>(a, b);
  } else if constexpr (kIsInteger<T>) {
    return on_integers<kOp>(a, b);
  } else {
    return on_floats<kOp>(a, b, c);
  }
}

}  // namespace baracuda
