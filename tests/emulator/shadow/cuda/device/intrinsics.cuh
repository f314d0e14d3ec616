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

inline i64 wide_product(i32 a, i32 b) { return i64(a) * b; }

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

inline u32 signs_of_halves(u32 halves) { return (halves >> 15 & 0x10001) * 0xffff; }

template <typename T>
T pinned(T value) {
  return value;
}

inline void compute_now(u32&) {}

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

// A copy lands as late as it may, so that a missing wait shows. Until then its place holds garbage.
struct PendingCopy {
  void* to;
  const void* from;
  int bytes;  // 0 ends a group
};
inline PendingCopy* pending_copies() { return static_cast<PendingCopy*>(memory_of_thread()); }
inline int& pending_count() { return pending_copies()[0].bytes; }

template <int kBytes>
void start_copy(void* to, const void* from, bool is_wanted) {
  static constexpr uint4 kZeros{};
  require_aligned(to, kBytes);
  if (is_wanted) require_aligned(from, kBytes);
  __builtin_memset(to, 0xa5, kBytes);
  pending_copies()[++pending_count()] = {to, is_wanted ? from : &kZeros, kBytes};
}

inline void end_group_of_copies() { pending_copies()[++pending_count()] = {}; }

template <int kPending>
void wait_for_copies() {
  PendingCopy* const copies = pending_copies() + 1;
  int done = pending_count();
  for (int groups = 0; done > 0 && (groups += copies[done - 1].bytes == 0) <= kPending;) --done;
  for (int i = 0; i < done; ++i) {
    if (copies[i].bytes > 0) memcpy(copies[i].to, copies[i].from, copies[i].bytes);
  }
  pending_count() -= done;
  for (int i = 0; i < pending_count(); ++i) copies[i] = copies[done + i];
}

// Returns what each lane of the warp offered.
template <typename T>
const T* of_each_lane(T offered) {
  static T of_thread[512];
  __syncwarp();
  of_thread[threadIdx.x] = offered;
  __syncwarp();
  return of_thread + threadIdx.x / 32 * 32;
}

template <bool kTransposes>
void load_matrices_at_once(u32 (&words)[4], const void* row) {
  require_aligned(row, 16);
  const u16* const* rows = of_each_lane(static_cast<const u16*>(row));
  const int quad = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; ++i, rows += 8) {
    words[i] = kTransposes ? rows[pair][quad] | u32(rows[pair + 1][quad]) << 16
                           : rows[quad][pair] | u32(rows[quad][pair + 1]) << 16;
  }
}

template <typename A, typename B>
i32 add_byte_products_at_once(i32 sum, u32 a, u32 b) {
  return sum + A(a) * B(b) + A(a >> 8) * B(b >> 8) + A(a >> 16) * B(b >> 16) +
         A(a >> 24) * B(b >> 24);
}

template <typename Left, typename Right>
void multiply_tiles_at_once(i32 (&sums)[4], const u32 (&left)[4], u32 first, u32 second) {
  struct Words {
    u32 left[4], right[2];
  };
  const Words* const lanes =
      of_each_lane(Words{{left[0], left[1], left[2], left[3]}, {first, second}});
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + i % 2;
    for (int word = 0; word < 8; ++word) {
      sums[i] = add_byte_products_at_once<Left, Right>(
          sums[i], lanes[4 * row + word % 4].left[word / 4 * 2 + i / 2],
          lanes[4 * column + word % 4].right[word / 4]);
    }
  }
}

inline constexpr bool kHasWarpgroups = __CUDA_ARCH__ == 900;

// A product runs as late as it may too, so that a factor that is overwritten too soon shows.
struct PendingProduct {
  void (*run)(const PendingProduct&);  // null ends a group
  i32 (*sums)[4];
  const u32* left;
  const char* rows;
  int first;
};

struct PendingProducts {
  PendingProduct of[16];
  int count;
};
inline PendingProducts& pending_products() {
  return *reinterpret_cast<PendingProducts*>(static_cast<char*>(memory_of_thread()) + (60 << 10));
}

template <typename Left, typename Right, int kPitch>
void run_product(const PendingProduct& product) {
  struct Words {
    u32 of[4];
  };
  const u32* const left = product.left;
  const Words* const quad =
      of_each_lane(Words{{left[0], left[1], left[2], left[3]}}) + threadIdx.x % 32 / 4 * 4;
  for (int i = 0; i < 16 * 4 * 8; ++i) {
    const int eight = i / 32, sum = i / 8 % 4, word = i % 8;
    const int at = (8 * eight + threadIdx.x % 4 * 2 + sum % 2) * kPitch + product.first + 4 * word;
    const u32 right = *reinterpret_cast<const u32*>(product.rows + (at ^ (at / 128 * 16 % kPitch)));
    i32& own = product.sums[eight][sum];
    own = add_byte_products_at_once<Left, Right>(own, quad[word % 4].of[word / 4 * 2 + sum / 2],
                                                 right);
  }
}

template <typename Left, typename Right, int kPitch>
void start_product(i32 (*sums)[4], const u32 (&left)[4], const char* rows, int first) {
  require_aligned(rows, 8 * kPitch);
  PendingProducts& pending = pending_products();
  pending.of[pending.count++] = {run_product<Left, Right, kPitch>, sums, left, rows, first};
}

template <int kPending>
void wait_for_products() {
  auto& [products, count] = pending_products();
  products[count++] = {};
  int done = count;
  for (int groups = 0; done > 0 && (groups += !products[done - 1].run) <= kPending;) --done;
  for (int i = 0; i < done; ++i) {
    if (products[i].run) products[i].run(products[i]);
  }
  count -= done;
  for (int i = 0; i < count; ++i) products[i] = products[done + i];
}

inline void show_writes_to_warpgroups() {}
inline void begin_group_of_products() {}
inline void take_finished(i32&) {}

#define shared_memory static_cast<uint4*>(dynamic_shared_memory)

}  // namespace cuda
}  // namespace baracuda
