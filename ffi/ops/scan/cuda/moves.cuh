// Moves a thread's elements of one array. Along a row, a run of several moves would make each of
// them touch many sectors, and fill none. So a team's lanes move neighbouring chunks instead, and
// *exchange* them through shared memory.
#pragma once

#include "cuda/device/fragment.cuh"

namespace baracuda::cuda {

// A warp's runs lie at most kPitch bytes apart. That has a gap, so that they start in different
// banks.
template <typename Config>
struct ExchangeArea {
  static constexpr int kPitch = greatest(Config::kLines * Config::kWidestBytes, 16) + 16;

  BARACUDA_INLINE static u8* of_warp() {
    __shared__ uint4 area[Config::kBlockThreads * kPitch / 16];
    return reinterpret_cast<u8*>(area) + threadIdx.x / 32 * 32 * kPitch;
  }
};

// Every lane must call its functions.
template <typename Config, typename T>
class Moves {
  static constexpr int kCount = Config::kLines * Config::kVector;
  static constexpr int kWide = least<int>(16 / sizeof(T), kCount),
                       kLanes = least(Config::kDown, 32);
  static constexpr bool kExchanges = Config::kExchanges && kCount > least(Config::kChunk, kWide);
  static constexpr int kChunk = kExchanges ? least(Config::kChunk, kWide) : Config::kChunk;

 public:
  using Moved = Fragment<T, kCount, kChunk>;
  using Run = Fragment<T, kCount, kExchanges ? kWide : kChunk>;

  template <typename Place>
  BARACUDA_INLINE static void load(const void* array, Place place, Moved& moved) {
    moved.load(array, of_moves(place), {});
  }

  // From where `run_of` left it.
  BARACUDA_INLINE static void read_exchanged(Run& run) {
    if constexpr (kExchanges) {
      BARACUDA_UNROLL
      for (int i = 0; i < kCount / kWide; ++i) run.load_shared_chunk(at(own_run(), i * kWide), i);
    }
  }

  BARACUDA_INLINE static Run run_of(const Moved& moved) {
    if constexpr (kExchanges) {
      Run run;
      __syncwarp();
      BARACUDA_UNROLL
      for (int i = 0; i < kCount / kChunk; ++i) moved.store_shared_chunk(moved_at(i), i);
      __syncwarp();
      read_exchanged(run);
      return run;
    } else {
      return moved;
    }
  }

  template <typename Place, typename A>
  BARACUDA_INLINE static void store(void* array, Place place, const A (&values)[kCount]) {
    Run run;
    run.set_narrowed(values);
    if constexpr (kExchanges) {
      Moved moved;
      __syncwarp();
      BARACUDA_UNROLL
      for (int i = 0; i < kCount / kWide; ++i) run.store_shared_chunk(at(own_run(), i * kWide), i);
      __syncwarp();
      BARACUDA_UNROLL
      for (int i = 0; i < kCount / kChunk; ++i) moved.load_shared_chunk(moved_at(i), i);
      moved.store(array, of_moves(place));
    } else {
      run.store(array, place);
    }
  }

 private:
  BARACUDA_INLINE static int lane() { return threadIdx.x % kLanes; }

  // Among those of the team's lanes, in the order of memory.
  BARACUDA_INLINE static int own_run() { return Config::kReversed ? kLanes - 1 - lane() : lane(); }

  BARACUDA_INLINE static T* at(u32 run, u32 element) {
    constexpr int kPitch = kCount + (kCount > kWide ? kWide : 0);
    T* const area = reinterpret_cast<T*>(ExchangeArea<Config>::of_warp());
    return area + (threadIdx.x % 32 - lane() + run) * kPitch + element;
  }

  BARACUDA_INLINE static T* moved_at(int chunk) {
    const u32 element = (chunk * kLanes + lane()) * kChunk;
    return at(element / kCount, element % kCount);
  }

  template <typename Place>
  BARACUDA_INLINE static Place of_moves(Place place) {
    if constexpr (kExchanges) {
      place.first += lane() * kChunk - own_run() * kCount;
      place.stride = kLanes * kChunk;
    }
    return place;
  }
};

}  // namespace baracuda::cuda
