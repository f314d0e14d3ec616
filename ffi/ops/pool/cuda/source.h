// What the planners of the pooling kernels share.
#pragma once

#include <optional>

#include "cuda/kernel_source.h"
#include "cuda/plan.h"
#include "ops/pool/call.h"
#include "ops/pool/cuda/arguments.h"
#include "ops/pool/cuda/tuning.h"

namespace baracuda::cuda {

inline i64 pixel_bytes(const PoolCall& call) { return call.channels * byte_width(call.input_type); }
inline bool has_wide_pixels(const PoolCall& call) { return pixel_bytes(call) >= kVectorBytes; }

// The call must fit a tile.
KernelLaunch plan_tiled(const PoolCall& call);
// Whether plan_direct_forward copies x to shared memory.
bool direct_forward_stages(const PoolCall& call);
std::vector<KernelLaunch> plan_direct_forward(const PoolCall& call);
KernelLaunch plan_direct_backward(const PoolCall& call);
// The tangent of a selection.
KernelLaunch plan_picking(const PoolCall& call);

// The most elements, up to the power of two `limit`, that can move at once: in x and dx, and in y,
// dy and what is saved.
i64 input_alignment(const PoolCall& call, i64 limit);
i64 output_alignment(const PoolCall& call, i64 limit);

// The constants that every pooling kernel has. A thread may reach `overhang` windows past the last.
KernelSource pool_source(const PoolCall& call, const Windows<i64>& windows, i64 overhang);
PoolArguments pool_arguments(const PoolCall& call);
inline const char* label_of(const PoolCall& call) { return call.facts().reducer; }

}  // namespace baracuda::cuda
