// All inline PTX, which stands here so that NVRTC needs no CUDA header. The tests run kernels on
// the host by putting another file in the place of this one.
#pragma once

#include "base/basics.h"

namespace baracuda {

// The last bit of these may be off, and subnormals count as 0, going in and out.

BARACUDA_INLINE float approximate_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

BARACUDA_INLINE float approximate_root(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

BARACUDA_INLINE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// From 2 on, its last two bits may be off.
BARACUDA_INLINE float approximate_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Its relative error is at most 2^-11.
BARACUDA_INLINE float rough_tanh(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

namespace cuda {

// Conversions round to nearest, ties to even. T is Float16 or BFloat16. A u32 holds two of them,
// the first in its low bits.

BARACUDA_INLINE float to_float(Float16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
  return value;
}

// BFloat16 needs sm_80.
template <typename T>
BARACUDA_INLINE T to_half(float value) {
  T half;
  if constexpr (kSame<T, Float16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  } else {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  }
  return half;
}

// Needs sm_80.
template <typename T>
BARACUDA_INLINE u32 to_halves(float first, float second) {
  u32 halves;
  if constexpr (kSame<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(halves) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(halves) : "f"(second), "f"(first));
  }
  return halves;
}

// All ones in each half where !(a <= b) and b is not NaN. Needs sm_80, or sm_90 for BFloat16.
template <typename T>
BARACUDA_INLINE u32 halves_exceed(u32 a, u32 b) {
  u32 above, ordered;
  if constexpr (kSame<T, Float16>) {
    asm("set.gtu.u32.f16x2 %0, %1, %2;" : "=r"(above) : "r"(a), "r"(b));
    asm("set.eq.u32.f16x2 %0, %1, %1;" : "=r"(ordered) : "r"(b));
  } else {
    asm("set.gtu.u32.bf16x2 %0, %1, %2;" : "=r"(above) : "r"(a), "r"(b));
    asm("set.eq.u32.bf16x2 %0, %1, %1;" : "=r"(ordered) : "r"(b));
  }
  return above & ordered;
}

// Both give NaN if either side is NaN, and need sm_80.
template <typename T>
BARACUDA_INLINE u32 max_of_halves(u32 a, u32 b) {
  if constexpr (kSame<T, Float16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

BARACUDA_INLINE float max_of_floats(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Keeps the compiler from working an address out anew for each constant offset from it.
template <typename T>
BARACUDA_INLINE T* pinned(T* address) {
  asm("" : "+l"(address));
  return address;
}

// Keeps the compiler from narrowing arithmetic to 16 bits, which takes more instructions.
BARACUDA_INLINE u32 pinned(u32 number) {
  asm("" : "+r"(number));
  return number;
}

BARACUDA_INLINE void prefetch_into_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Lets a kernel that `starts_early` start, so that its launch costs no time.
BARACUDA_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until that has ended and its writes are visible. Later loads must not be the read-only kind.
BARACUDA_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A cluster's barrier, in two halves, which every thread calls in turn. They need sm_90. Writes
// before `arrive_in_cluster` are visible after the next wait. `start_cluster` orders no memory.

BARACUDA_INLINE void start_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed;");
#endif
}

BARACUDA_INLINE void arrive_in_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
#endif
}

BARACUDA_INLINE void wait_for_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
#endif
}

// Writes to the same shared variable in another block of the cluster.
BARACUDA_INLINE void write_to_block(u32 block, u32* variable, u32 word) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .u64 a; mapa.u64 a, %0, %1; st.u32 [a], %2; }" ::"l"(variable), "r"(block),
               "r"(word)
               : "memory");
#endif
}

// The block's dynamic shared memory.
extern __shared__ uint4 shared_memory[];

}  // namespace cuda
}  // namespace baracuda
