// Takes the place of ffi/cuda/device/intrinsics.cuh, which says what each function does.
#pragma once

#include "base/basics.h"

namespace baracuda {

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? 0 * x : x; }

inline float approximate_inverse(float x) { return flushed(1 / flushed(x)); }
inline float approximate_root(float x) { return sqrtf(flushed(x)); }
inline float approximate_exp2(float x) { return flushed(__builtin_exp2f(x)); }
inline float approximate_log2(float x) { return __builtin_log2f(flushed(x)); }
inline float rough_tanh(float x) {
  return __uint_as_float(__float_as_uint(__builtin_tanhf(x)) & ~0xfffu);
}

namespace cuda {

inline float to_float(Float16 half) {
  const u32 sign = u32(half.bits >> 15) << 31, rest = half.bits & 0x7fff;
  if (rest >= 0x7c00) return __uint_as_float(rest > 0x7c00 ? 0x7fffffff : sign | 0x7f800000);
  return __uint_as_float(sign | rest << 13) * 0x1p112f;
}

inline float to_float(BFloat16 half) { return __uint_as_float(u32(half.bits) << 16); }

// Drops the low `count` bits, rounding to nearest, ties to even.
inline u32 shortened(u32 bits, int count) {
  return (bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

template <typename T>
T to_half(float value) {
  if (value != value) return {0x7fff};
  if (kSame<T, BFloat16>) return {u16(shortened(__float_as_uint(value), 16))};
  const float size = fabsf(value);
  const u32 rest = size < 0x1p-14f ? u32(rint(size * 0x1p24f))
                                   : shortened(__float_as_uint(size * 0x1p-112f), 13);
  return {u16((__float_as_uint(value) >> 31) << 15 | least(rest, 0x7c00u))};
}

template <typename T>
u32 to_halves(float first, float second) {
  return to_half<T>(first).bits | u32(to_half<T>(second).bits) << 16;
}

template <typename T>
float half_at(u32 halves, int i) {
  return to_float(T{u16(halves >> 16 * i)});
}

template <typename T>
u32 halves_exceed(u32 a, u32 b) {
  u32 mask = 0;
  for (int i = 0; i < 2; ++i) {
    const float x = half_at<T>(a, i), y = half_at<T>(b, i);
    if (!(x <= y) && y == y) mask |= 0xffffu << 16 * i;
  }
  return mask;
}

// In PTX, 0 is larger than -0.
inline float max_of_floats(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7fffffff);
  return a > b || (a == b && __builtin_signbit(b)) ? a : b;
}

template <typename T>
u32 max_of_halves(u32 a, u32 b) {
  return to_halves<T>(max_of_floats(half_at<T>(a, 0), half_at<T>(b, 0)),
                      max_of_floats(half_at<T>(a, 1), half_at<T>(b, 1)));
}

template <typename T>
T pinned(T value) {
  return value;
}

inline void prefetch_into_l2(const void* address) { *static_cast<const volatile u8*>(address); }

// Kernels run one after the other.
inline void let_next_kernel_start() {}
inline void wait_for_previous_kernel() {}

// Waiting for all to arrive at the second half is one of the orders that a GPU may take.
inline void start_cluster() {}
inline void arrive_in_cluster() {}
inline void wait_for_cluster() { sync_cluster(); }
inline void write_to_block(u32 block, u32* variable, u32 word) {
  *static_cast<u32*>(in_block(block, variable)) = word;
}

#define shared_memory static_cast<uint4*>(dynamic_shared_memory)

}  // namespace cuda
}  // namespace baracuda
