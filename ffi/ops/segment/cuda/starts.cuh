// A thread finds where one segment starts among the sorted ids. Each round of its search tries
// kProbes places at once. Whatever the ids are, no start lies before an earlier one.
#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/intrinsics.cuh"
#include "ops/segment/cuda/arguments.h"

namespace baracuda::cuda {

template <typename Planned>
struct StartsConfig : KernelConfig<Planned, GroupArguments> {
  using Position = typename Planned::Position;
};

template <typename Config>
BARACUDA_INLINE void find_starts(const GroupArguments& arguments) {
  using Index = typename Config::Index;
  constexpr int kProbes = 3;
  const Index number = Index(blockIdx.x) * Config::kBlockThreads + threadIdx.x;
  const Index count = arguments.segments + 1, sample = number / count, segment = number % count;
  wait_for_previous_kernel();
  if (sample >= arguments.batch) return;
  const u32* const ids =
      (arguments.is_sorted ? arguments.ids : arguments.scratch) + sample * arguments.rows;
  Range<Index> open{0, Index(arguments.rows)};
  while (!open.empty()) {
    const Index step = open.size() / (kProbes + 1) + 1;
    int below = 0;
    BARACUDA_UNROLL
    for (int i = 1; i <= kProbes; ++i) {
      const Index place = open.begin + i * step - 1;
      below += (place < open.end) & (i32(__ldca(ids + least(place, open.end - 1))) < segment);
    }
    open = {open.begin + below * step, least(open.begin + (below + 1) * step - 1, open.end)};
  }
  static_cast<typename Config::Position*>(arguments.starts)[number] = open.begin;
}

}  // namespace baracuda::cuda
