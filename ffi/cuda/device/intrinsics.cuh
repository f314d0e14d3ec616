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

// Left to itself, NVRTC widens a factor that a loop keeps, and then multiplies in 64 bits.
BARACUDA_INLINE i64 wide_product(i32 a, i32 b) {
  i64 product;
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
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

// This and max_of_floats need sm_80. If either side is NaN, they give the canonical one: all ones
// but for the sign.
template <typename T>
BARACUDA_INLINE u32 max_of_halves(u32 a, u32 b) {
  if constexpr (kSame<T, Float16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

// All ones in each half whose top bit is set. __byte_perm lacks this mode.
BARACUDA_INLINE u32 signs_of_halves(u32 halves) {
  asm("prmt.b32 %0, %0, 0, 0xbb99;" : "+r"(halves));
  return halves;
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

// Keeps the compiler from moving the work for a word into the branch that uses it.
BARACUDA_INLINE void compute_now(u32& word) { asm volatile("" : "+r"(word)); }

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

// Copies kBytes, which are 4, 8 or 16, from global to shared memory, or else writes zeros. The copy
// may go on until a `wait_for_copies` that follows its `end_group_of_copies`.
template <int kBytes>
BARACUDA_INLINE void start_copy(void* to, const void* from, bool is_wanted) {
#if __CUDA_ARCH__ >= 800
  const u32 address = __cvta_generic_to_shared(to), read = is_wanted ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(kBytes), "r"(read));
  }
#else
  using Chunk = If<kBytes == 16, uint4, If<kBytes == 8, uint2, u32> >;
  *static_cast<Chunk*>(to) = is_wanted ? __ldg(static_cast<const Chunk*>(from)) : Chunk{};
#endif
}

BARACUDA_INLINE void end_group_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Until no more than the latest kPending groups of this thread are unfinished.
template <int kPending>
BARACUDA_INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// tensor_cores.cuh says what the next three do. The first two need sm_75.

template <bool kTransposes>
BARACUDA_INLINE void load_matrices_at_once(u32 (&words)[4], const void* row) {
#if __CUDA_ARCH__ >= 750
  const u32 address = __cvta_generic_to_shared(row);
#define BARACUDA_LOAD(form)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(address))
  if constexpr (kTransposes) {
    BARACUDA_LOAD(".trans");
  } else {
    BARACUDA_LOAD("");
  }
#undef BARACUDA_LOAD
#endif
}

#define BARACUDA_WITH_BYTE_TYPES(use)                  \
  if constexpr (kSame<Left, i8> && kSame<Right, i8>) { \
    use("s8.s8");                                      \
  } else if constexpr (kSame<Left, i8>) {              \
    use("s8.u8");                                      \
  } else if constexpr (kSame<Right, i8>) {             \
    use("u8.s8");                                      \
  } else {                                             \
    use("u8.u8");                                      \
  }

template <typename Left, typename Right>
BARACUDA_INLINE void multiply_tiles_at_once(i32 (&sums)[4], const u32 (&left)[4], u32 first,
                                            u32 second) {
#if __CUDA_ARCH__ >= 800
#define BARACUDA_MULTIPLY(types)                                             \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." types                         \
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])           \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(first), "r"(second))
#elif __CUDA_ARCH__ >= 750
#define BARACUDA_MULTIPLY(types)                                                           \
  BARACUDA_UNROLL                                                                          \
  for (int i = 0; i < 4; ++i)                                                              \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])                                   \
      : "r"(left[i]), "r"(i < 2 ? first : second))
#else
#define BARACUDA_MULTIPLY(types)
#endif
  BARACUDA_WITH_BYTE_TYPES(BARACUDA_MULTIPLY)
#undef BARACUDA_MULTIPLY
}

// It needs sm_61.
template <typename A, typename B>
BARACUDA_INLINE i32 add_byte_products_at_once(i32 sum, u32 a, u32 b) {
#if __CUDA_ARCH__ >= 610
#define BARACUDA_ADD(types) asm("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
  if constexpr (kSame<A, i8> && kSame<B, i8>) {
    BARACUDA_ADD("s32.s32");
  } else if constexpr (kSame<A, i8>) {
    BARACUDA_ADD("s32.u32");
  } else if constexpr (kSame<B, i8>) {
    BARACUDA_ADD("u32.s32");
  } else {
    BARACUDA_ADD("u32.u32");
  }
#undef BARACUDA_ADD
#endif
  return sum;
}

// A *warpgroup* is four warps, whose products go on in the background. Only sm_90 has them.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWarpgroups = true;
#define BARACUDA_IN_WARPGROUP(...) asm volatile(__VA_ARGS__)
#else
inline constexpr bool kHasWarpgroups = false;
#define BARACUDA_IN_WARPGROUP(...)
#endif

// Comes after a thread's writes to shared memory, and before the barrier that leads to a product.
BARACUDA_INLINE void show_writes_to_warpgroups() {
  BARACUDA_IN_WARPGROUP("fence.proxy.async.shared::cta;" :: : "memory");
}

// Comes after writing the registers that the next products read.
BARACUDA_INLINE void begin_group_of_products() {
  BARACUDA_IN_WARPGROUP("wgmma.fence.sync.aligned;" :: : "memory");
}

// Ends the group, and waits until no more than the latest kPending groups are unfinished.
template <int kPending>
BARACUDA_INLINE void wait_for_products() {
  BARACUDA_IN_WARPGROUP("wgmma.commit_group.sync.aligned;" :: : "memory");
  BARACUDA_IN_WARPGROUP("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from reading a sum before the wait that precedes this.
BARACUDA_INLINE void take_finished(i32& sum) { BARACUDA_IN_WARPGROUP("" : "+r"(sum)::"memory"); }

// As 16 calls of multiply_tiles in each warp, whose right factors are 128 rows of kPitch bytes in
// shared memory. `rows` is aligned to 8 rows, whose 16-byte chunks are permuted: the bits of an
// offset from 128 up flip those from 16 up, within the row. The product takes 32 bytes from
// `first`.
template <typename Left, typename Right, int kPitch>
BARACUDA_INLINE void start_product(i32 (*sums)[4], const u32 (&left)[4], const char* rows,
                                   int first) {
  constexpr u64 kLayout = u64(kPitch == 128 ? 1 : 2) << 62 | u64(8 * kPitch / 16) << 32 | 1 << 16;
  [[maybe_unused]] const u64 descriptor =
      kLayout | (u32(__cvta_generic_to_shared(rows)) + first) / 16 % (1 << 14);
#define BARACUDA_FOUR(i) "+r"(sums[i][0]), "+r"(sums[i][1]), "+r"(sums[i][2]), "+r"(sums[i][3])
#define BARACUDA_SIXTEEN(i) \
  BARACUDA_FOUR(i), BARACUDA_FOUR(i + 1), BARACUDA_FOUR(i + 2), BARACUDA_FOUR(i + 3)
#define BARACUDA_TEN(i)                                                                            \
  "%" #i "0, %" #i "1, %" #i "2, %" #i "3, %" #i "4, %" #i "5, %" #i "6, %" #i "7, %" #i "8, %" #i \
  "9, "
#define BARACUDA_START(types)                                                                      \
  BARACUDA_IN_WARPGROUP(                                                                           \
      "wgmma.mma_async.sync.aligned.m64n128k32.s32." types " {" BARACUDA_TEN() BARACUDA_TEN(1)     \
          BARACUDA_TEN(2) BARACUDA_TEN(3) BARACUDA_TEN(4) BARACUDA_TEN(                            \
              5) "%60, %61, %62, %63}, {%64, %65, %66, %67}, %68, 1;" : BARACUDA_SIXTEEN(0),       \
      BARACUDA_SIXTEEN(4), BARACUDA_SIXTEEN(8), BARACUDA_SIXTEEN(12) : "r"(left[0]), "r"(left[1]), \
      "r"(left[2]), "r"(left[3]), "l"(descriptor))
  BARACUDA_WITH_BYTE_TYPES(BARACUDA_START)
}

// The block's dynamic shared memory.
extern __shared__ uint4 shared_memory[];

}  // namespace cuda
}  // namespace baracuda
