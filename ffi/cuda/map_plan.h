// The planner's side of device/map.cuh.
#pragma once

#include "cuda/kernel_source.h"

namespace baracuda::cuda {

// The fields are those of MapConfig.
struct MapPlan {
  i64 vector, unroll, spacing, slab;
  bool has_tail;

  KernelSource& describe(KernelSource& source) const {
    return source.constant("kVector", vector)
        .constant("kUnroll", unroll)
        .constant("kSpacing", spacing)
        .constant("kSlab", slab)
        .constant("kHasTail", has_tail);
  }

  i64 threads(i64 size) const {
    if (slab > 0) return size / slab * ceil_div(slab, spacing * unroll) * (spacing / vector);
    const i64 bands = ceil_div(size, spacing * unroll);
    return greatest(bands * least(spacing, size) / vector, size % vector);
  }
};

}  // namespace baracuda::cuda
