// How the sliding kernel's totals leave it.
#pragma once

#include "cuda/device/flat_copy.cuh"
#include "ops/pool/cuda/separable/patch.cuh"
#include "ops/pool/cuda/separable/sliding_pass.cuh"

namespace baracuda::cuda {

// One array of results. A block of whole planes with unaligned rows gathers them in shared memory.
template <typename Config, typename T>
class SlidingSink {
  static constexpr bool kGathers = Config::kLayout.gathered_bytes > 0;
  static constexpr i64 kPlane =
      plane_results(Config::kWindows, Config::kForward) * Config::kChannels;
  static constexpr int kChunk = 16 / sizeof(T),
                       kMost = kGathers ? Config::kLayout.band.tasks * kPlane : 0;

 public:
  static constexpr int kBytes = gathering_bytes(kMost, sizeof(T));

  BARACUDA_INLINE SlidingSink(void* array, void* shared)
      : array_(static_cast<T*>(array)), shared_(static_cast<T*>(shared)) {}

  BARACUDA_INLINE T* at(i64 element) const {
    if constexpr (!kGathers) return pinned(array_ + element);
    return shared_ + past_alignment<kChunk>(array_ + first()) + int(element - first());
  }

  template <typename Vector>
  BARACUDA_INLINE static void put(const Vector& vector, T* to) {
    if constexpr (kGathers) {
      *to = vector.get(0);
    } else {
      vector.store_all(to);
    }
  }

  // Every thread must call it, after a barrier.
  BARACUDA_INLINE void flush(i64 planes) const {
    copy_flat<Config, ceil_div(kMost, kChunk)>(
        array_ + first(), least<i64>(planes * kPlane - first(), kMost), shared_);
  }

 private:
  BARACUDA_INLINE static i64 first() { return i64(blockIdx.x) * kMost; }

  T *array_, *shared_;
};

template <typename Config>
class SlidingResults {
  using Pass = SlidingPass<Config>;
  using Result = typename Pass::Result;
  using SavedElement = typename Config::SavedElement;
  using Reducer = typename Config::Reducer;
  static constexpr bool kSaves = Config::kForward && Config::kWritesSaved;
  static constexpr int kLength = Config::kResultVector;

 public:
  // Finishes and stores total(r, c) for a patch of results. Only the first `wanted` are.
  template <int kRows, int kColumns, typename GetTotal>
  BARACUDA_INLINE static void store(const PoolArguments& arguments, const BandTask<Config>& task,
                                    int row, int column, int channel, int wanted, GetTotal total) {
    const Patch<Config, false, kRows, kColumns> patch(task, 0, row, column, channel, wanted);
    Result* const results = result_sink(arguments).at(patch.base());
    SavedElement* const saved = saved_sink(arguments).at(patch.base());
    const Result* const x = pinned(static_cast<const Result*>(arguments.x) + patch.base());
    // All loads come first, because the compiler moves none above a store.
    typename Pass::Finished finished[kRows * kColumns];
#pragma unroll
    for (int place = 0; place < kRows * kColumns; ++place) {
      const int r = place / kColumns, c = place % kColumns;
      if constexpr (!Config::kForward && Reducer::kHasSlope) {
        finished[place].x.fill({});
        if (patch.exists(r, c)) finished[place].x.load_all(x + patch.offset(r, c));
      } else if constexpr (Config::kIsTangent && Reducer::kScales) {
        finished[place].saved.fill({});
        if (patch.exists(r, c)) finished[place].saved.load_all(saved + patch.offset(r, c));
      }
    }
    u32 retries[kLength] = {};
    static_assert(!Reducer::kScales || kRows * kColumns <= 32);
    patch.with_rows_of_windows([&](auto row_of) {
#pragma unroll
      for (int place = 0; place < kRows * kColumns; ++place) {
        const int r = place / kColumns, c = place % kColumns;
        typename Pass::Finished& own = finished[place];
        Pass::finish(total(r, c), own, arguments.p, [&](int i) -> typename Pass::Place {
          const int across = c + patch.template column_of<kLength>(i);
          return {0,          row + r,   column + across,
                  task.plane, row_of(r), patch.columns.position(across)};
        });
        own.results.compute_now();
        if constexpr (kSaves) own.saved.compute_now();
        if (kSaves && patch.exists(r, c))
          SlidingSink<Config, SavedElement>::put(own.saved, saved + patch.offset(r, c));
        if (patch.exists(r, c))
          SlidingSink<Config, Result>::put(own.results, results + patch.offset(r, c));
#pragma unroll
        for (int i = 0; Reducer::kScales && i < kLength; ++i) {
          retries[i] |= u32(own.needs_retry[i] && patch.exists(r, c)) << place % 32;
        }
      }
    });
    if constexpr (Reducer::kScales) {
      for (int i, place; take_lowest_bit(retries, i, place);) {
        retry(arguments, patch.base() + patch.offset(place / kColumns, place % kColumns) + i);
      }
    }
  }

  // Every thread must call it, after a barrier.
  BARACUDA_INLINE static void flush(const PoolArguments& arguments) {
    result_sink(arguments).flush(arguments.strips.tasks);
    if constexpr (kSaves) saved_sink(arguments).flush(arguments.strips.tasks);
  }

 private:
  // Clears one bit, and says which. Returns whether there was any.
  BARACUDA_INLINE static bool take_lowest_bit(u32 (&masks)[kLength], int& mask, int& bit) {
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      if (masks[i] == 0) continue;
      mask = i, bit = __ffs(masks[i]) - 1;
      masks[i] &= masks[i] - 1;
      return true;
    }
    return false;
  }

  // Computes one element of the result again, tap by tap, and overwrites it.
  BARACUDA_INLINE static void retry(const PoolArguments& arguments,
                                    typename Config::Index element) {
    using Index = typename Config::Index;
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    constexpr Windows<i64> kAll = Config::kWindows;
    constexpr bool kForward = Config::kForward;
    const Index channel = split_off<Config::kChannels>(element);
    const Index w = split_off<SlidingAxis::of(kAll.w, kForward).results>(element);
    const Index h = split_off<SlidingAxis::of(kAll.h, kForward).results>(element);
    const Index d = split_off<SlidingAxis::of(kAll.d, kForward).results>(element);
    using Reduce = WindowReduction<Config>;
    constexpr auto kRetry = kForward ? Reduce::retry_with_scaling : Reduce::retry_gradient;
    kRetry(arguments, Windows<Index>(kWindows), Config::kChannels, element, d, h, w, channel);
  }

  BARACUDA_INLINE static u8* past_cells() {
    return reinterpret_cast<u8*>(shared_memory) + Config::kSharedBytes -
           Config::kLayout.gathered_bytes;
  }

  BARACUDA_INLINE static SlidingSink<Config, Result> result_sink(const PoolArguments& arguments) {
    return {arguments.result, past_cells()};
  }

  BARACUDA_INLINE static SlidingSink<Config, SavedElement> saved_sink(
      const PoolArguments& arguments) {
    return {arguments.saved, past_cells() + SlidingSink<Config, Result>::kBytes};
  }
};

}  // namespace baracuda::cuda
