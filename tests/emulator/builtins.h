// What NVRTC gives a kernel without any include, as far as the kernels use it. This file includes
// no system header, because parsing one would take longer than compiling most kernels.
#pragma once

#include "block.h"

#define __global__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __forceinline__ inline
#define __noinline__
#define __shared__ static  // the runner gives each block its own

extern "C" {
void* memcpy(void*, const void*, __SIZE_TYPE__);
int abs(int);
float fabsf(float), sqrtf(float), log1pf(float);
float powf(float, float), fmaxf(float, float), fmaf(float, float, float);
double fabs(double), sqrt(double), log1p(double);
double pow(double, double), fmax(double, double), fma(double, double, double);
#define BOTH(name)     \
  double name(double); \
  float name##f(float)
BOTH(exp);
BOTH(exp2);
BOTH(expm1);
BOTH(log);
BOTH(tanh);
BOTH(erf);
BOTH(erfc);
BOTH(lgamma);
BOTH(cbrt);
BOTH(sin);
BOTH(cos);
BOTH(tan);
BOTH(asin);
BOTH(acos);
BOTH(sinh);
BOTH(cosh);
BOTH(asinh);
BOTH(acosh);
BOTH(atanh);
BOTH(floor);
BOTH(ceil);
BOTH(rint);
#undef BOTH
float fmodf(float, float), atan2f(float, float);
double fmod(double, double), atan2(double, double);
}

inline float rsqrtf(float x) { return 1 / sqrt(x); }

inline bool __any_sync(unsigned lanes, bool holds) {
  for (int apart = 1; apart < 32; apart *= 2) holds |= __shfl_xor_sync(lanes, holds, apart);
  return holds;
}

inline unsigned __ballot_sync(unsigned lanes, bool holds) {
  unsigned bits = unsigned(holds) << threadIdx.x % 32;
  for (int apart = 1; apart < 32; apart *= 2) bits |= __shfl_xor_sync(lanes, bits, apart);
  return bits;
}

inline bool __syncthreads_or(bool holds) {
  static bool found;
  found = false;
  __syncthreads();
  found |= holds;
  __syncthreads();
  return found;
}

inline void __syncwarp() { __shfl_xor_sync(~0u, 0, 0); }

inline int max(int a, int b) { return a < b ? b : a; }
inline long long max(long long a, long long b) { return a < b ? b : a; }
inline float fmax(float a, float b) { return fmaxf(a, b); }
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

// Vectors in global memory go through these. The sanitizers check the alignment of all the rest.

template <typename T>
T __ldg(const T* from) {
  require_aligned(from, sizeof(T));
  return *from;
}

template <typename T>
T __ldca(const T* from) {
  return __ldg(from);
}

template <typename T>
void __stwb(T* to, T value) {
  require_aligned(to, sizeof(T));
  *to = value;
}

inline void atomicMax(unsigned* to, unsigned value) {
  if (value > *to) *to = value;
}

inline void atomicOr(unsigned* to, unsigned value) { *to |= value; }

inline unsigned atomicAdd(unsigned* to, unsigned value) { return (*to += value) - value; }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline int __double2loint(double value) { return __builtin_bit_cast(long long, value); }
inline int __double2hiint(double value) { return __builtin_bit_cast(long long, value) >> 32; }

inline unsigned long long joined_words(unsigned high, unsigned low) {
  return static_cast<unsigned long long>(high) << 32 | low;
}

inline double __hiloint2double(int high, int low) {
  return __builtin_bit_cast(double, joined_words(high, low));
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return joined_words(high, low) >> shift % 32;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return joined_words(high, low) << (shift < 32 ? shift : 32) >> 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned bytes = 0;
  for (int i = 0; i < 4; ++i) {
    bytes |= (joined_words(high, low) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  }
  return bytes;
}

inline int __float2int_rn(float x) {
  return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : x <= -0x1p31f ? ~0x7fffffff : int(rintf(x));
}

inline unsigned long __cvta_generic_to_shared(const void* address) {
  return reinterpret_cast<unsigned long>(address);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __mulhi(int a, int b) { return 1LL * a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
