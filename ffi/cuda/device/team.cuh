// Merges the values of a *team*: kMembers threads of a block, a power of two, that are kStride
// lanes apart. Teams fill aligned runs of kMembers * kStride threads. merge(a, b) returns the value
// of both.
#pragma once

#include "base/floats.h"
#include "cuda/device/intrinsics.cuh"

namespace baracuda::cuda {

// Which members meet first. The tree fixes the bits of a sum, so a kernel must keep its own.
enum class Tree { kNearFirst, kFarFirst };

template <typename T>
struct WordsOf {
  u32 at[sizeof(T) / 4];
};

// The value of the lane whose number differs from this one's in those bits. Every lane must call
// it.
template <typename T>
BARACUDA_INLINE T exchanged(T own, int lane_bits) {
  WordsOf<T> other = bit_cast<WordsOf<T>>(own);
#pragma unroll
  for (u32& word : other.at) word = __shfl_xor_sync(~0u, word, lane_bits);
  return bit_cast<T>(other);
}

template <int kMembers, typename T>
BARACUDA_INLINE T from_first_member(T own) {
  return kMembers > 1 ? exchanged(own, threadIdx.x % kMembers) : own;
}

// Every lane of the warp must call it, and each gets its team's value.
template <int kMembers, int kStride = 1, Tree kTree = Tree::kNearFirst, typename T, typename Merge>
BARACUDA_INLINE T merged_in_warp(T own, Merge merge) {
#pragma unroll
  for (int done = 1; done < kMembers; done *= 2) {
    const int apart = kTree == Tree::kNearFirst ? done : kMembers / 2 / done;
    own = merge(own, exchanged(own, apart * kStride));
  }
  return own;
}

// Each warp merges its own lanes, and then the warps' values meet after one barrier. Every thread
// of the block must call it, and only once for a team of several warps. The team's first warp gets
// the value, or with kToAll every warp. A team may be any number of whole warps, if T has `empty`.
template <typename Config, int kMembers, bool kToAll = false, typename T, typename Merge>
BARACUDA_INLINE T merged_in_team(T own, Merge merge) {
  own = merged_in_warp<least(kMembers, 32)>(own, merge);
  if constexpr (kMembers > 32) {
    constexpr int kWarps = kMembers / 32;
    __shared__ T of_warps[Config::kBlockThreads / 32];
    const int warp = threadIdx.x / 32;
    if (threadIdx.x % 32 == 0) of_warps[warp] = own;
    __syncthreads();
    if (kToAll || threadIdx.x % kMembers < 32) {
      const int first = kToAll ? warp / kWarps * kWarps : warp;
      if constexpr (is_power_of_two(kWarps)) {
        own = merged_in_warp<kWarps>(of_warps[first + threadIdx.x % kWarps], merge);
      } else {
        constexpr int kPlaces = kWarps < 4 ? 4 : kWarps < 8 ? 8 : kWarps < 16 ? 16 : 32;
        own = T::empty();
        if (threadIdx.x % kPlaces < kWarps) own = of_warps[first + threadIdx.x % kPlaces];
        own = merged_in_warp<kPlaces>(own, merge);
      }
    }
  }
  return own;
}

// All threads of a block have the same value, and all get that of the cluster. Every thread must
// call it, once, after a barrier of the cluster: a block's shared memory exists only once it
// has started.
template <int kBlocks, typename T, typename Merge>
BARACUDA_INLINE T merged_in_cluster(T own, Merge merge) {
  __shared__ WordsOf<T> of_blocks[kBlocks];
  if (threadIdx.x < kBlocks) {
    const WordsOf<T> words = bit_cast<WordsOf<T>>(own);
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / 4; ++i) {
      write_to_block(threadIdx.x, &of_blocks[blockIdx.x % kBlocks].at[i], words.at[i]);
    }
  }
  arrive_in_cluster();
  wait_for_cluster();
  own = bit_cast<T>(of_blocks[0]);
#pragma unroll
  for (int block = 1; block < kBlocks; ++block) own = merge(own, bit_cast<T>(of_blocks[block]));
  return own;
}

// For a strided team, whose warps may hold a single member. The team is halved through shared
// memory until one warp holds it. Every thread must call it, once. Member 0 gets the values.
template <typename Config, int kMembers, int kStride, typename T, int kCount, typename Merge>
BARACUDA_INLINE void merge_in_strided_team(T (&own)[kCount], Merge merge) {
  constexpr int kInWarp = least(kMembers, 32 / kStride);
  if constexpr (kMembers > kInWarp) {
    __shared__ T offered[kCount][Config::kBlockThreads];  // each is written once
    const int member = threadIdx.x / kStride % kMembers;
#pragma unroll
    for (int apart = kMembers / 2; apart >= kInWarp; apart /= 2) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (member / apart == 1) offered[i][threadIdx.x] = own[i];
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (member < apart) own[i] = merge(own[i], offered[i][threadIdx.x + apart * kStride]);
      }
    }
  }
#pragma unroll
  for (T& each : own) each = merged_in_warp<kInWarp, kStride, Tree::kFarFirst>(each, merge);
}

template <typename T>
struct Scanned {
  T before, all;  // the values of the earlier members, and of the whole team
};

// Every lane of the warp must call it. merge(a, b) is always given the earlier value first.
template <int kMembers, int kStride, typename T, typename Merge>
BARACUDA_INLINE Scanned<T> scanned_in_warp(T own, Merge merge) {
  if constexpr (kMembers == 1) return {T::empty(), own};
  const int member = threadIdx.x / kStride % kMembers;
  const auto of_member = [member](T value, int other) {
    return exchanged(value, (member ^ other) % unsigned(kMembers) * kStride);
  };
#pragma unroll
  for (int apart = 1; apart < kMembers; apart *= 2) {
    const T earlier = of_member(own, member - apart);
    if (member >= apart) own = merge(earlier, own);
  }
  const T before = of_member(own, member - 1);
  return {member > 0 ? before : T::empty(), of_member(own, kMembers - 1)};
}

// Scans kCount values of each member. A team may have as many warps as one warp has members. Every
// thread of the block must call it, with a `turn` that alternates between 0 and 1.
template <typename Config, int kMembers, int kStride, typename T, int kCount, typename Merge>
BARACUDA_INLINE void scan_in_team(Scanned<T> (&values)[kCount], int turn, Merge merge) {
  constexpr int kInWarp = least(kMembers, 32 / kStride), kWarps = kMembers / kInWarp;
  static_assert(kWarps <= kInWarp);
#pragma unroll
  for (Scanned<T>& each : values) each = scanned_in_warp<kInWarp, kStride>(each.all, merge);
  if constexpr (kWarps > 1) {
    __shared__ T of_warps[2][kCount][Config::kBlockThreads / 32][kStride];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % kStride;
    const int read = threadIdx.x / kStride % kWarps;  // the warp whose value this member takes
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (threadIdx.x % 32 < kStride) of_warps[turn][i][warp][lane] = values[i].all;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Scanned<T> warps = scanned_in_warp<kWarps, kStride>(
          of_warps[turn][i][warp / kWarps * kWarps + read][lane], merge);
      const T before = exchanged(warps.before, (read ^ warp % kWarps) * kStride);
      values[i] = {merge(before, values[i].before), warps.all};
    }
  }
}

}  // namespace baracuda::cuda
