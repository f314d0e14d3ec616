// Pooling with any window. A thread owns one element of the result and loops over what reaches it.
// Sums run in the order of the tiled kernels, so the choice of kernel changes no bit.
#pragma once

#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/pool_thread.cuh"

namespace baracuda::cuda {

// A long sum in f32 would lose digits.
template <typename Config>
using DirectSum = If<(Config::Reducer::kAverages && Config::kWindows.taps() > 4096), double,
                     Accumulator<typename Config::Element>>;

template <typename Config>
BARACUDA_INLINE void pool_forward_direct(const PoolArguments& arguments) {
  using T = typename Config::Element;
  using Reducer = typename Config::Reducer;
  using Index = typename Config::Index;
  using Part = Partial<DirectSum<Config>, u32>;

  const PoolThread<Config> thread(arguments);
  if (thread.idle) return;
  const auto& [d, h, w] = thread.windows;
  const Index od = thread.tile_d, oh = thread.tile_h, ow = thread.tile_w;
  const Range<Index> planes = d.real_taps(od), rows = h.real_taps(oh), columns = w.real_taps(ow);
  const T* __restrict__ x = static_cast<const T*>(arguments.source) + thread.channel;

  Part total{Reducer::identity(), thread.first_real_tap(od, oh, ow)};
  for (Index kd = planes.begin; kd < planes.end; ++kd) {
    for (Index kh = rows.begin; kh < rows.end; ++kh) {
      const T* row = x + thread.input_row(d.position(od, kd), h.position(oh, kh));
      Part part{Reducer::identity(), kNoTap};
      for (Index kw = columns.begin; kw < columns.end; ++kw) {
        const Part next{widened(row[w.position(ow, kw) * thread.channels]),
                        u32(thread.windows.tap(kd, kh, kw))};
        part = merge_in_order<Reducer>(part, next);
      }
      total = merge_in_order<Reducer>(total, part);
    }
  }

  if constexpr (Reducer::kAverages) total.value /= thread.divisor(od, oh, ow);
  const Index at = thread.output_row(od, oh) + ow * thread.channels + thread.channel;
  static_cast<T*>(arguments.result)[at] = narrowed<T>(total.value);
  if constexpr (Config::kOffsets) {
    static_cast<typename Config::Offset*>(arguments.offsets)[at] = total.tap;
  }
}

// Calls visit(output, tap) for each window with a tap on `position`, in rising order.
template <typename Index, typename Visit>
BARACUDA_INLINE void for_windows_on(const WindowAxis<Index>& axis, Index position, Visit visit) {
  const Range<Index> reaching = axis.windows_on({position, position + 1});
  for (Index output = reaching.begin; output < reaching.end; ++output) {
    const Index distance = position - axis.position(output, 0);
    if (distance % axis.dilation == 0) visit(output, distance / axis.dilation);
  }
}

template <typename Config>
BARACUDA_INLINE void pool_backward_direct(const PoolArguments& arguments) {
  using T = typename Config::Element;
  using Index = typename Config::Index;

  const PoolThread<Config> thread(arguments);
  if (thread.idle) return;
  const T* __restrict__ dy = static_cast<const T*>(arguments.source);
  const auto* __restrict__ offsets = static_cast<const typename Config::Offset*>(arguments.offsets);

  DirectSum<Config> sum = 0;
  for_windows_on(thread.windows.d, thread.tile_d, [&](Index od, Index kd) {
    for_windows_on(thread.windows.h, thread.tile_h, [&](Index oh, Index kh) {
      const Index row = thread.output_row(od, oh) + thread.channel;
      for_windows_on(thread.windows.w, thread.tile_w, [&](Index ow, Index kw) {
        const Index at = row + ow * thread.channels;
        if constexpr (Config::Reducer::kAverages) {
          sum += widened(dy[at]) / thread.divisor(od, oh, ow);
        } else if (offsets[at] == u32(thread.windows.tap(kd, kh, kw))) {
          sum += widened(dy[at]);
        }
      });
    });
  });

  const Index row = thread.input_row(thread.tile_d, thread.tile_h) + thread.channel;
  static_cast<T*>(arguments.result)[row + thread.tile_w * thread.channels] = narrowed<T>(sum);
}

}  // namespace baracuda::cuda
