// A block moves a run of an array to or from shared memory in aligned vectors, whatever the run's
// own alignment. Its threads take the vectors in turn.
#pragma once

#include "cuda/device/indices.cuh"

namespace baracuda::cuda {

// The elements from the last address that is aligned to kChunk of them, up to `address`.
template <int kChunk, typename T>
BARACUDA_INLINE int past_alignment(const T* address) {
  return reinterpret_cast<u64>(address) / sizeof(T) % kChunk;
}

// Copies `length` elements from x[first] on, at most kMost, as far as x has them. Every thread must
// call it. Returns where they start in shared memory.
template <typename Config, int kMost, typename T, typename Index>
BARACUDA_INLINE const T* stage_flat(const T* x, Index size, Index first, int length) {
  constexpr int kChunk = 16 / sizeof(T), kChunks = ceil_div(kMost + kChunk - 1, kChunk);
  __shared__ uint4 chunks[kChunks];
  const int lead = past_alignment<kChunk>(x + first);
  const Index begin = first - lead;
  if (begin >= 0 && begin <= size - kChunks * kChunk) {
    const uint4* const from = reinterpret_cast<const uint4*>(x + begin);
    uint4 loaded[ceil_div(kChunks, Config::kBlockThreads)];
    for_each_item<Config, kChunks>([&](int i, int round) {
      if (i * kChunk < lead + length) loaded[round] = __ldg(from + i);
    });
    for_each_item<Config, kChunks>([&](int i, int round) {
      if (i * kChunk < lead + length) chunks[i] = loaded[round];
    });
  } else {  // at an end of the array, a vector could reach outside it
#pragma unroll 8
    for (int i = threadIdx.x; i < least<Index>(length, size - first); i += Config::kBlockThreads) {
      reinterpret_cast<T*>(chunks)[lead + i] = x[first + i];
    }
  }
  __syncthreads();
  return reinterpret_cast<const T*>(chunks) + lead;
}

// Writes `length` elements, at most kChunks vectors of them. They are numbered from the last
// aligned address before `first`: write_chunk(to, i) writes a vector, and element(i) gives one.
template <typename Config, int kChunks, typename T, typename WriteChunk, typename Element>
BARACUDA_INLINE void write_flat(T* first, int length, WriteChunk write_chunk, Element element) {
  constexpr int kChunk = 16 / sizeof(T);
  const int lead = past_alignment<kChunk>(first), end = lead + length;
  const int whole_begin = lead ? kChunk : 0, whole_end = greatest(whole_begin, end & -kChunk);
  T* const to = first - lead;
  for_each_item<Config, kChunks>([&](int item, int) {
    const int i = whole_begin + item * kChunk;
    if (i < whole_end) write_chunk(to + i, i);
  });
  if (threadIdx.x >= 2 * kChunk) return;
  const bool is_before = threadIdx.x < kChunk;
  const int i = is_before ? threadIdx.x : whole_end + threadIdx.x - kChunk;
  if (lead <= i && i < end && (!is_before || i < whole_begin)) to[i] = element(i);
}

// The same from `staged`, which is aligned and starts with as many elements as `first` is not.
template <typename Config, int kChunks, typename T>
BARACUDA_INLINE void copy_flat(T* first, int length, const T* staged) {
  const auto write_chunk = [staged](T* to, int i) {
    __stwb(reinterpret_cast<uint4*>(to), *reinterpret_cast<const uint4*>(staged + i));
  };
  write_flat<Config, kChunks>(first, length, write_chunk, [staged](int i) { return staged[i]; });
}

}  // namespace baracuda::cuda
