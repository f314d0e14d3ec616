// The loop of each elementwise operation, for the instruction set BARACUDA_INSTRUCTION_SET. An
// operation with no form for vectors takes one word at a time, from arithmetic.h.
#include <math.h>

#include "cpu/simd/conversions.h"
#include "cpu/simd/functions.h"
#include "expression/arithmetic.h"
#include "expression/cpu/each_vector.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

using Type = ElementType;
using Mask = i32;  // the word of a bool

template <typename V>
BARACUDA_INLINE auto as_bools(V comparison) {
  return __builtin_convertvector(comparison, Vector<Mask, kLanesOf<V>>);
}

template <typename V>
BARACUDA_INLINE V rounded_to_even(V x) {
  using Bits = IntegersLike<V>;
  const V whole = constant<V>(FloatFormat<V>::kRounder / 1.5), size = magnitude(x);
  return select(size < whole, V(Bits(size + whole - whole) | (Bits(x) ^ Bits(size))), x);
}

template <typename V>
BARACUDA_INLINE V rounded_down(V x) {
  const V nearest = rounded_to_even(x);
  return nearest - one_if(nearest > x, x);
}

constexpr bool is_function_of_f32(Op op) {
  return is_one_of(op, Op::kExp, Op::kExp2, Op::kExpm1, Op::kLog, Op::kLog1p, Op::kLogistic,
                   Op::kTanh, Op::kErf, Op::kErfc, Op::kSin, Op::kCos);
}

template <Op kOp>
BARACUDA_INLINE Floats function_of_f32(Floats x) {
  if constexpr (kOp == Op::kExp) return functions::exp(x);
  if constexpr (kOp == Op::kExp2) return functions::exp2(x);
  if constexpr (kOp == Op::kExpm1) return functions::expm1(x);
  if constexpr (kOp == Op::kLog) return functions::log(x);
  if constexpr (kOp == Op::kLog1p) return functions::log1p(x);
  if constexpr (kOp == Op::kLogistic) return functions::logistic(x);
  if constexpr (kOp == Op::kTanh) return functions::tanh(x);
  if constexpr (kOp == Op::kErf) return functions::erf(x);
  if constexpr (kOp == Op::kErfc) return functions::erfc(x);
  if constexpr (kOp == Op::kSin) return functions::shifted_sine<0>(x);
  if constexpr (kOp == Op::kCos) return functions::shifted_sine<1>(x);
}

// A function is a long chain of dependent instructions, so several vectors go through it together.
template <Op kOp, int kVectors>
BARACUDA_INLINE void apply_function(char* to, const char* from) {
  Floats x[kVectors];
  Vector<i32> top{};  // as bits, so that a NaN hides no other number
  BARACUDA_UNROLL
  for (int k = 0; k < kVectors; ++k) {
    x[k] = load<Floats>(from + k * kVectorBytes);
    top = select(top < Vector<i32>(x[k]), Vector<i32>(x[k]), top);
  }
  if (kOp == Op::kExp && !any(top > bit_cast<i32>(functions::kLargeExponent))) {
    BARACUDA_UNROLL
    for (Floats& each : x) each = functions::bounded_exp(each);
  } else {
    BARACUDA_UNROLL
    for (Floats& each : x) each = function_of_f32<kOp>(each);
  }
  BARACUDA_UNROLL
  for (int k = 0; k < kVectors; ++k) store(to + k * kVectorBytes, x[k]);
}

template <Op kOp>
__attribute__((flatten)) void function_loop(const Operands& given) {
  constexpr int kVectors = is_one_of(kOp, Op::kExp, Op::kLogistic, Op::kTanh) ? 4 : 1;
  const i64 bytes = given.columns * sizeof(float);
  for (i64 row = 0; row < given.rows; ++row) {
    char* const to = given.to[row];
    const char* const from = given.from[0][row];
    i64 at = 0;
    for (; kVectors > 1 && at + kVectors * kVectorBytes <= bytes; at += kVectors * kVectorBytes) {
      apply_function<kOp, kVectors>(to + at, from + at);
    }
    for (; at < bytes; at += kVectorBytes) apply_function<kOp, 1>(to + at, from + at);
  }
}

template <Op kOp, typename V>
BARACUDA_INLINE V on_float_vectors(V a, V b, V c) {
  if constexpr (kOp == Op::kRoundEven) {
    return rounded_to_even(a);
  } else if constexpr (kOp == Op::kFloor) {
    return rounded_down(a);
  } else if constexpr (kOp == Op::kCeil) {
    return -rounded_down(-a);
  } else {
    return on_floats<kOp>(a, b, c);
  }
}

template <Op kOp, typename T>
BARACUDA_INLINE Vector<T> on_integer_vectors(Vector<T> a, [[maybe_unused]] Vector<T> b) {
  using V = Vector<T>;
  using U = Vector<UnsignedLike<T>>;
  constexpr UnsignedLike<T> kLast = 8 * sizeof(T) - 1;
  if constexpr (kOp == Op::kNegate) return -a;
  if constexpr (kOp == Op::kAbsolute) return select(a < V{}, V(-U(a)), a);
  if constexpr (kOp == Op::kAdd) return a + b;
  if constexpr (kOp == Op::kSubtract) return a - b;
  if constexpr (kOp == Op::kMultiply) return a * b;
  if constexpr (kOp == Op::kMaximum) return select(a < b, b, a);
  if constexpr (kOp == Op::kMinimum) return select(b < a, b, a);
  if constexpr (kOp == Op::kNot) return ~a;
  if constexpr (kOp == Op::kAnd) return a & b;
  if constexpr (kOp == Op::kOr) return a | b;
  if constexpr (kOp == Op::kXor) return a ^ b;
  if constexpr (kOp == Op::kShiftLeft) return select(b <= kLast, a << (b & kLast), V{});
  if constexpr (kOp == Op::kShiftRight) {
    return select(U(b) <= kLast, a >> V(U(b) & kLast), a >> kLast >> 1);
  }
}

template <Op kOp, typename T>
using WordsOf = If<signature_of(kOp).arguments == 1, Takes<T, T>,
                   If<signature_of(kOp).arguments == 2,
                      Takes<If<is_comparison(kOp), Mask, T>, T, T>, Takes<T, T, T, T>>>;

template <Op kOp, typename T>
struct OnVectors : WordsOf<kOp, T> {
  using V = Vector<T>;

  BARACUDA_INLINE static auto of(V a, V b = V{}, [[maybe_unused]] V c = V{}) {
    if constexpr (is_comparison(kOp)) {
      return as_bools(operate<kOp>(a, b, c));
    } else if constexpr (kIsInteger<T>) {
      return on_integer_vectors<kOp, T>(a, b);
    } else {
      return on_float_vectors<kOp>(a, b, c);
    }
  }
};

template <Op kOp, typename T>
struct OnWords : WordsOf<kOp, T> {
  BARACUDA_INLINE static T of(T a, T b = {}) {
    if constexpr (kOp == Op::kLgamma) {
      int sign;
      return lgamma_r(a, &sign);
    } else {
      return operate<kOp>(a, b);
    }
  }
};

constexpr bool ignores_sign(Op op) {
  return is_one_of(op, Op::kNegate, Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kEqual,
                   Op::kNotEqual, Op::kNot, Op::kAnd, Op::kOr, Op::kXor, Op::kShiftLeft,
                   Op::kCountOnes, Op::kLeadingZeros);
}

constexpr bool is_short(Op op) {
  return is_comparison(op) ||
         is_one_of(op, Op::kNegate, Op::kAbsolute, Op::kAdd, Op::kSubtract, Op::kMultiply,
                   Op::kMultiplyAdd, Op::kMaximum, Op::kMinimum);
}

// Those that layers and chains run on whole tiles.
template <typename T>
constexpr bool is_unrolled(Op op) {
  if (kSame<T, float>) return is_short(op) && op != Op::kNotEqual;
  if (kSame<T, i32>) return is_one_of(op, Op::kMaximum, Op::kMinimum);
  return kSame<T, u32> && is_one_of(op, Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kEqual);
}

template <typename T>
constexpr bool has_vector_form(Op op) {
  if (kIsInteger<T>) {
    return !is_one_of(op, Op::kDivide, Op::kRemainder, Op::kCountOnes, Op::kLeadingZeros);
  }
  return is_short(op) ||
         is_one_of(op, Op::kDivide, Op::kFloor, Op::kCeil, Op::kRoundEven, Op::kSqrt, Op::kRsqrt);
}

template <Op kOp, typename Given>
OperationLoop loop_of([[maybe_unused]] Broadcasts given) {
  using T = If<kIsInteger<Given> && ignores_sign(kOp), UnsignedLike<Given>, Given>;
  if constexpr ((signature_of(kOp).kinds & (kIsInteger<T> ? kIntegers : kFloats)) == 0) {
    return nullptr;
  } else if constexpr (kSame<T, float> && is_function_of_f32(kOp)) {
    return function_loop<kOp>;
  } else if constexpr (!has_vector_form<T>(kOp)) {
    return word_loop<OnWords<kOp, T>>;
  } else if constexpr (is_unrolled<T>(kOp)) {
    using Function = OnVectors<kOp, T>;
    OperationLoop holding = nullptr;
    if constexpr (kSame<T, float> && is_one_of(kOp, Op::kAdd, Op::kSubtract, Op::kMultiply)) {
      holding = loop_that_holds<Function, 0b01, 0b10>(given);
    } else if constexpr (kOp == Op::kMultiplyAdd) {
      holding = loop_that_holds<Function, 0b001, 0b010, 0b101, 0b110>(given);
    }
    return holding ? holding : unrolled_loop<Function>(given.splats);
  } else {
    return vector_loop<OnVectors<kOp, T>>;
  }
}

// A bool counts as a u32.
template <typename Body>
BARACUDA_INLINE OperationLoop with_word(Type type, Body body) {
  if (type == Type::kF32) return body(float{});
  if (type == Type::kF64) return body(double{});
  if (type == Type::kI32) return body(i32{});
  if (type == Type::kI64) return body(i64{});
  return type == Type::kU64 ? body(u64{}) : body(u32{});
}

constexpr int kFirstArithmetic = int(Op::kNegate), kLastArithmetic = int(Op::kPow);

template <typename T, int... kIndex>
OperationLoop arithmetic_loop(Op op, Broadcasts given, std::integer_sequence<int, kIndex...>) {
  static constexpr OperationLoop (*kChoosers[])(Broadcasts) = {
      loop_of<Op(kFirstArithmetic + kIndex), T>...};
  return kChoosers[int(op) - kFirstArithmetic](given);
}

template <typename T>
struct Selection : Takes<T, Mask, T, T> {
  BARACUDA_INLINE static auto of(Vector<Mask, kLanes<T>> holds, Vector<T> a, Vector<T> b) {
    return select(__builtin_convertvector(holds, Vector<T>) < 0, a, b);
  }
};

template <typename To, typename From>
struct Conversion : Takes<To, From> {
  template <typename V>
  BARACUDA_INLINE static auto of(V x) {
    if constexpr (kSame<V, From>) {
      return converted<To>(x);
    } else if constexpr (kSame<From, float> && kSame<To, i32>) {
      const Floats within = select(x < 0x1p31f, functions::at_least(-0x1p31f, x), Floats{});
      return select(x >= 0x1p31f, splat(0x7fffffff), __builtin_convertvector(within, Vector<i32>));
    } else {
      return __builtin_convertvector(x, Vector<To, kLanesOf<V>>);
    }
  }
};

template <typename To>
struct FromBool : Takes<To, Mask> {
  BARACUDA_INLINE static auto of(Vector<Mask, kLanes<To>> x) {
    return __builtin_convertvector(x & 1, Vector<To>);
  }
};

template <typename From>
struct ToBool : Takes<Mask, From> {
  BARACUDA_INLINE static auto of(Vector<From> x) { return as_bools(x != 0); }
};

// Most rows that it fills are those of a packed tile, so they are short.
void repeat_words(const Operands& given) {
  const i64 bytes = given.columns * sizeof(u32);
  const Table to = given.to, from = given.from[0];
  for (i64 row = 0, rows = given.rows; row < rows; ++row) {
    const Words same = splat(load<u32>(from[row]));
#pragma GCC unroll 1
    for (i64 at = 0; at < bytes; at += kWidestVector * sizeof(u32)) {
      BARACUDA_UNROLL
      for (int k = 0; k < kWidestVector / kLanes<u32>; ++k)
        store(to[row] + at + k * kVectorBytes, same);
    }
  }
}

OperationLoop copy_loop(Type type, u32 splats) {
  if (word_bytes(type) == 8) return vector_loop<Conversion<u64, u64>>;
  return splats ? repeat_words : vector_loop<Conversion<u32, u32>, 0>;
}

OperationLoop conversion_loop(Type to, Type from, u32 splats) {
  if (to == from) return copy_loop(to, splats);
  return with_word(from, [=](auto argument) -> OperationLoop {
    using From = decltype(argument);
    if (to == Type::kBool) return vector_loop<ToBool<From>>;
    return with_word(to, [=](auto result) -> OperationLoop {
      using To = decltype(result);
      if (from == Type::kBool) return vector_loop<FromBool<To>>;
      if constexpr (kIsInteger<From> || !kIsInteger<To> || (kSame<From, float> && kSame<To, i32>)) {
        return vector_loop<Conversion<To, From>>;
      } else {
        return word_loop<Conversion<To, From>>;
      }
    });
  });
}

template <typename Narrow, typename T>
struct Narrowing : Takes<T, T> {
  BARACUDA_INLINE static Vector<T> of(Vector<T> x) {
    if constexpr (kSame<Narrow, BFloat16> && kSame<T, float>) {
      return Floats(x == x ? rounded_to_bfloat16(x) & 0xffff0000 : splat(kQuietNan));
    } else if constexpr (kIsHalf<Narrow>) {
      const auto halves = narrowed<Narrow>(x);
      return load_widened<T>(reinterpret_cast<const Narrow*>(&halves));
    } else {
      constexpr int kDropped = 32 - 8 * sizeof(Narrow);
      using Extended = Vector<If<kIsSigned<Narrow>, i32, u32>>;
      return Vector<T>(Extended(x << kDropped) >> kDropped);
    }
  }
};

template <typename Half>
OperationLoop rounding_loop(Type type) {
  return type == Type::kF32 ? vector_loop<Narrowing<Half, float>, 0>
                            : vector_loop<Narrowing<Half, double>>;
}

OperationLoop narrowing_loop(Type narrow, Type type) {
  if (narrow == Type::kBF16) return rounding_loop<BFloat16>(type);
  if (narrow == Type::kF16) return rounding_loop<Float16>(type);
  if (narrow == Type::kI8) return vector_loop<Narrowing<i8, u32>>;
  if (narrow == Type::kU8) return vector_loop<Narrowing<u8, u32>>;
  return narrow == Type::kI16 ? vector_loop<Narrowing<i16, u32>> : vector_loop<Narrowing<u16, u32>>;
}

}  // namespace

OperationLoop operation_loop(const Operation& operation) {
  const Op op = operation.op;
  const Type type = operation.type;
  const u32 splats = operation.broadcasts.splats;
  if (is_fixed_point(op)) return fixed_point_loop(operation);
  if (op == Op::kConvert) return conversion_loop(type, operation.argument_type, splats);
  if (op == Op::kNarrow) return narrowing_loop(Type(operation.immediate), type);
  if (op == Op::kBitcast) return copy_loop(type, splats);
  if (op == Op::kSelect) {
    return word_bytes(type) == 8 ? vector_loop<Selection<i64>>
                                 : unrolled_loop<Selection<i32>>(splats);
  }
  return with_word(operation.argument_type, [=](auto word) {
    return arithmetic_loop<decltype(word)>(
        op, operation.broadcasts,
        std::make_integer_sequence<int, kLastArithmetic - kFirstArithmetic + 1>{});
  });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
