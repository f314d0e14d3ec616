// Element types and integer helpers. Everything in base/ is compiled for the CPU and by NVRTC,
// which has no standard library, so it includes nothing from outside.
#pragma once

// Always inlined: an out-of-line copy built for AVX-512 could be linked into baseline code.
#ifdef __CUDACC__
#define BARACUDA_INLINE __forceinline__
#define BARACUDA_COLD_LOOP _Pragma("unroll 1")  // unrolling would only cost compile time
#define BARACUDA_UNROLL _Pragma("unroll")
#else
#define BARACUDA_INLINE inline __attribute__((always_inline))
#define BARACUDA_COLD_LOOP
#define BARACUDA_UNROLL _Pragma("GCC unroll 16")
#endif

namespace baracuda {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

struct Float16 {
  u16 bits;
};
struct BFloat16 {
  u16 bits;
};

template <bool kCondition, typename Then, typename Else>
struct Choose {
  using Type = Then;
};
template <typename Then, typename Else>
struct Choose<false, Then, Else> {
  using Type = Else;
};
template <bool kCondition, typename Then, typename Else>
using If = typename Choose<kCondition, Then, Else>::Type;

template <typename A, typename B>
inline constexpr bool kSame = false;
template <typename A>
inline constexpr bool kSame<A, A> = true;

template <typename T>
inline constexpr bool kIsHalf = kSame<T, Float16> || kSame<T, BFloat16>;
template <typename T>
inline constexpr bool kIsInteger = !kIsHalf<T> && !kSame<T, float> && !kSame<T, double>;

template <typename T, typename... Choices>
BARACUDA_INLINE constexpr bool is_one_of(T value, Choices... choices) {
  return ((value == choices) || ...);
}

template <typename I>
BARACUDA_INLINE constexpr I least(I a, I b) {
  return b < a ? b : a;
}

template <typename I>
BARACUDA_INLINE constexpr I greatest(I a, I b) {
  return a < b ? b : a;
}

// Both take a numerator of either sign and a positive denominator.
template <typename I>
BARACUDA_INLINE constexpr I floor_div(I a, I b) {
  return b == 1 ? a : (a < 0 ? a - b + 1 : a) / b;
}

template <typename I>
BARACUDA_INLINE constexpr I ceil_div(I a, I b) {
  return floor_div<I>(a + b - 1, b);
}

template <typename I>
BARACUDA_INLINE constexpr I round_up(I a, I multiple) {
  return ceil_div(a, multiple) * multiple;
}

BARACUDA_INLINE constexpr bool is_power_of_two(i64 n) { return n > 0 && (n & (n - 1)) == 0; }

template <typename T>
struct Named {
  const char* name;
  T value;
};

// [begin, end), empty when end <= begin.
template <typename I>
struct Range {
  I begin, end;

  BARACUDA_INLINE constexpr bool empty() const { return end <= begin; }
  BARACUDA_INLINE constexpr I size() const { return greatest<I>(end - begin, 0); }
  BARACUDA_INLINE constexpr bool holds(I i) const { return begin <= i && i < end; }
};

}  // namespace baracuda
