// The tangent of a selection, which is that of each window's winner. A thread writes its vectors of
// the result (see cuda/device/map.cuh), and loads each of their elements on its own.
#pragma once

#include "cuda/device/map.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct PickingConfig : PoolConfig<Planned>, MapConfig<Planned> {
  static constexpr i64 kChannels{Planned::kChannels};
};

// Where in x the window of element `first + i` has its tap `offset`. What a vector's elements have
// in common is worked out from `first` alone, so that the compiler does it once.
template <typename Config, int kLength, typename Unsigned>
BARACUDA_INLINE Unsigned place_of_winner(const float* samples, Unsigned first, int i,
                                         Unsigned offset) {
  constexpr Windows<Unsigned> kWindows = Config::kWindows.template as<Unsigned>();
  constexpr Unsigned kChannels = Config::kChannels, kRow = kWindows.w.outputs * kChannels;
  const Unsigned in_row = kRow % kLength == 0 ? i : 0, in_pixel = kChannels % kLength == 0 ? i : 0;
  Unsigned sample = first + (i - in_row);
  Unsigned ow = split_off<kRow>(sample) + (in_row - in_pixel);
  const Unsigned channel = split_off<kChannels>(ow) + in_pixel;
  const Unsigned oh = split_off<kWindows.h.outputs>(sample);
  const Unsigned od = split_off<kWindows.d.outputs>(sample);
  const auto windows = Windows<Unsigned>(kWindows).of_plane(samples, sample * kChannels + channel);
  const Unsigned corner = sample * windows.inputs() + windows.corner(od, oh, ow);
  return corner * kChannels + channel + windows.distance(offset) * kChannels;
}

template <typename Config>
BARACUDA_INLINE void pool_picking(const PoolArguments& arguments) {
  using Index = typename Config::Index;
  using Unsigned = UnsignedOf<Index>;
  using Input = typename Config::Input;
  using Offset = typename Config::SavedElement;
  constexpr i64 kInputs = Config::kWindows.inputs() * Config::kChannels;
  constexpr i64 kOutputs = Config::kWindows.outputs() * Config::kChannels;
  constexpr u32 kTaps = Config::kWindows.taps();
  const Unsigned inputs = arguments.batch * kInputs;
  for_own_vectors<Config>(Index(arguments.batch * kOutputs), [&](auto own) {
    constexpr int kLength = decltype(own)::kLength, kCount = decltype(own)::kCount;
    // Vectors past the end repeat the first, so that no load waits on a branch.
    const auto start_of = [&](int v) -> Unsigned { return own.has(v) ? own.at(v) : own.first; };
    Fragment<Offset, kLength> offsets[kCount];
#pragma unroll
    for (int v = 0; v < kCount; ++v)
      offsets[v].load_all(static_cast<const Offset*>(arguments.saved) + start_of(v));

    Input t[kCount][kLength] = {}, x[kCount][kLength] = {};
#pragma unroll
    for (int v = 0; v < kCount; ++v) {
#pragma unroll
      for (int i = 0; i < kLength; ++i) {
        const Unsigned offset = offsets[v].get(i);
        const Unsigned at =
            place_of_winner<Config, kLength>(arguments.samples, start_of(v), i, offset);
        if (offset >= kTaps || at >= inputs) continue;  // offsets may hold anything
        t[v][i] = load_element(static_cast<const Input*>(arguments.source) + at);
        if (Config::Reducer::kHasSlope)
          x[v][i] = load_element(static_cast<const Input*>(arguments.x) + at);
      }
    }

#pragma unroll
    for (int v = 0; v < kCount; ++v) {
      Fragment<Input, kLength> picked;
#pragma unroll
      for (int i = 0; i < kLength; ++i) {
        if constexpr (Config::Reducer::kHasSlope) {
          picked.set(i, narrowed<Input>(WindowReduction<Config>::lifted(t[v][i], x[v][i], 0)));
        } else {
          picked.set(i, t[v][i]);
        }
      }
      if (own.has(v)) picked.store_all(static_cast<Input*>(arguments.result) + own.at(v));
    }
  });
}

}  // namespace baracuda::cuda
