// The gradient of overlapping max windows with wide pixels. A thread owns a few columns of a strip
// of dx, in one vector of channels, and walks down the rows of windows that reach them. It adds
// each dy at its winner, in a ring of rows in shared memory, and stores the rows that it leaves
// behind. No thread touches another's sums, so there are no barriers on the way, and lanes never
// meet in a bank.
#pragma once

#include "ops/pool/cuda/separable/band_task.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct ScatteringConfig : BandConfig<Planned> {
  static constexpr ScatteringLayout kLayout = Planned::kLayout;
};

template <typename Config>
class Scatterer {
  using Index = typename Config::Index;
  using T = typename Config::Input;
  using Dy = typename Config::Output;
  using Offset = typename Config::SavedElement;
  using A = typename Config::Accumulator;
  static constexpr int kVector = Config::kLayout.band.channels;
  static constexpr int kColumns = Config::kLayout.band.columns;
  static constexpr int kWindows = Config::kLayout.band.segment;  // that reach those columns
  static constexpr u32 kRing = Config::kLayout.ring;
  static constexpr u32 kTaps = Config::kWindows.taps();
  // In bytes. After the last column comes a place for the winners of other threads, and then a
  // table: for each slot in which a window may start, where each tap lies.
  static constexpr u32 kChannelPitch = Config::kBlockThreads * sizeof(A);
  static constexpr u32 kRowPitch = kVector * kChannelPitch, kColumnPitch = kRing * kRowPitch;
  static constexpr u32 kElsewhere = kColumns * kColumnPitch, kTable = kElsewhere + kRowPitch;
  static_assert(kTable + kRing * (kTaps + 1) * 4 == Config::kSharedBytes);

 public:
  BARACUDA_INLINE explicit Scatterer(const PoolArguments& arguments) : arguments_(arguments) {
    constexpr Windows<Index> kAll = Config::kWindows.template as<Index>();
    constexpr WindowAxis<Index> kH = kAll.h, kW = kAll.w;
    const BandTask<Config> task(arguments.strips, threadIdx.x);
    const FirstWindow<Index> down(kH, task.phase_h, task.row, 1),
        along(kW, task.phase_w, task.column, 1);
    const Index ih = task.phase_h + task.row * kH.dilation,
                iw = task.phase_w + task.column * kW.dilation;
    const auto places = [](Index positions, Index dilation, Index most) {
      return int(least(ceil_div(greatest<Index>(positions, 0), dilation), most));
    };
    rows_ = task.exists ? places(kH.size - ih, kH.dilation, arguments.strips.rows) : 0;
    columns_ = places(kW.size - iw, kW.dilation, kColumns);
    window_rows_ = rows_ == 0 ? 0
                              : places(kH.outputs - down.output, kH.dilation,
                                       ceil_div(greatest(rows_ - down.start, 0), int(kH.stride)));
    windows_ = places(kW.outputs - along.output, kW.dilation, kWindows);
    top_ = down.start, left_ = along.start;
    dy_ = ((i64(task.sample) * kH.outputs + down.output) * kW.outputs + along.output) *
              Config::kChannels +
          task.channel;
    dx_ = ((i64(task.sample) * kH.size + ih) * kW.size + iw) * Config::kChannels + task.channel;
  }

  BARACUDA_INLINE void run() {
    constexpr int kStride = Config::kWindows.h.stride;
#pragma unroll
    for (int i = 0; i < kWindows; ++i) dy_row_[i].fill({}), offsets_[i].fill(Offset(kNoTap));
    if (window_rows_ > 0) fetch(0);
    fill_shared<Config, kTable / sizeof(A)>(&shared_at<A>(0), A(0));
    for_each_item<Config, kRing*(kTaps + 1)>([](int item, int) {
      constexpr u32 kWidth = Config::kWindows.w.window;
      u32 slot = item;
      const u32 tap = split_off<kTaps + 1>(slot);
      const u32 place = (slot + tap / kWidth) % kRing * kRowPitch + tap % kWidth * kColumnPitch;
      shared_at<u32>(kTable + 4 * item) = tap < kTaps ? place : 1u << 31;
    });
    __syncthreads();

    // The ring holds the rows from `row` on, and that one is in `slot`.
    u32 slot = 0;
#pragma unroll 1
    for (int row = least(top_, 0), done = 0; row < rows_ && rows_ > 0; ++row) {
      if (done < window_rows_ && row == top_ + done * kStride) add_row(slot, ++done);
      leave_row(slot, row);
      slot = slot + 1 == kRing ? 0 : slot + 1;
    }
  }

 private:
  template <typename Value>
  BARACUDA_INLINE static Value& shared_at(u32 byte) {
    return *reinterpret_cast<Value*>(reinterpret_cast<u8*>(shared_memory) + byte);
  }

  BARACUDA_INLINE void fetch(int window_row) {
    constexpr WindowAxis<i64> kH = Config::kWindows.h, kW = Config::kWindows.w;
    const i64 first = dy_ + window_row * (kH.dilation * kW.outputs * Config::kChannels);
    const Dy* const dy = pinned(static_cast<const Dy*>(arguments_.source) + first);
    const Offset* const offsets = pinned(static_cast<const Offset*>(arguments_.saved) + first);
    const int count = pinned(u32(windows_));
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      if (i < count) dy_row_[i].load_all(dy + i * kW.dilation * Config::kChannels);
      if (i < count) offsets_[i].load_all(offsets + i * kW.dilation * Config::kChannels);
    }
  }

  // The next row is in flight during the additions, each of which waits for the one before it.
  BARACUDA_INLINE void add_row(u32 slot, int next_row) {
    constexpr WindowAxis<u32> kW = Config::kWindows.w.template as<u32>();
    u32 winners[kWindows][kVector];
    A terms[kWindows][kVector];
    const u32 own = threadIdx.x * sizeof(A), table = pinned(kTable + slot * (kTaps + 1) * 4);
    const u32 left = pinned(left_ * kColumnPitch + own);
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      const u32 start = left + i * kW.stride * kColumnPitch;
#pragma unroll
      for (int v = 0; v < kVector; ++v) {
        const u32 tap = least<u32>(pinned(offsets_[i].get(v)), kTaps);
        winners[i][v] = least(shared_at<u32>(table + 4 * tap) + start, kElsewhere + own);
        terms[i][v] = dy_row_[i].template get_widened<A>(v);
      }
    }
    if (next_row < window_rows_) fetch(next_row);
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
#pragma unroll
      for (int v = 0; v < kVector; ++v)
        terms[i][v] += shared_at<A>(winners[i][v] + v * kChannelPitch);
#pragma unroll
      for (int v = 0; v < kVector; ++v)
        shared_at<A>(winners[i][v] + v * kChannelPitch) = terms[i][v];
    }
  }

  BARACUDA_INLINE void leave_row(u32 slot, int row) const {
    constexpr WindowAxis<i64> kH = Config::kWindows.h, kW = Config::kWindows.w;
    constexpr i64 kStep = kW.dilation * Config::kChannels;
    const i64 first = dx_ + row * (kH.dilation * kW.size * Config::kChannels);
    T* const dx = pinned(static_cast<T*>(arguments_.result) + first);
    const u32 own = pinned(slot * kRowPitch + u32(threadIdx.x * sizeof(A)));
    const int count = pinned(u32(row < 0 ? 0 : columns_));
    Fragment<T, kVector, Config::kResultMove> x[kColumns], results[kColumns];
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      x[c].fill({});
      if (Config::Reducer::kHasSlope && c < count) {
        x[c].load_all(static_cast<const T*>(arguments_.x) + first + c * kStep);
      }
      results[c].set_rounded([&](int v) {
        const A sum = shared_at<A>(own + c * kColumnPitch + v * kChannelPitch);
        return WindowReduction<Config>::with_slope(sum, x[c], v);
      });
      results[c].compute_now();
    }
#pragma unroll
    for (int i = 0; i < kColumns * kVector; ++i)
      shared_at<A>(own + i / kVector * kColumnPitch + i % kVector * kChannelPitch) = 0;
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      if (c < count) results[c].store_all(dx + c * kStep);
    }
  }

  const PoolArguments& arguments_;
  int rows_, columns_, window_rows_, windows_;  // that exist
  int top_, left_;  // of the first window, from this thread's first place
  i64 dy_, dx_;
  Fragment<Dy, kVector, Config::kSourceMove> dy_row_[kWindows];
  Fragment<Offset, kVector, Config::kSourceMove> offsets_[kWindows];
};

template <typename Config>
BARACUDA_INLINE void pool_backward_scattering(const PoolArguments& arguments) {
  Scatterer<Config>(arguments).run();
}

}  // namespace baracuda::cuda
