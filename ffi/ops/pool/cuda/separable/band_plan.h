// How the sliding and routing kernels cut a result into tasks. Only the height of a strip depends
// on the batch, and it changes no bit of a result.
#pragma once

#include "ops/pool/cuda/separable/layout.h"
#include "ops/pool/cuda/source.h"

namespace baracuda::cuda {

inline constexpr i64 kSectorBytes = 32;  // the least that the L2 cache moves

// The call, with its unpooled axes joined to the batch or the channels; taps keep their numbers.
// Nothing if a window, stride or padding is far past what shared memory holds.
std::optional<PoolCall> as_band_call(PoolCall call);

// Both take such a call. Nothing if the window does not fit, or is of a kind that the kernel lacks.
std::optional<KernelLaunch> plan_sliding(const PoolCall& call, i64 shared_limit);
std::optional<KernelLaunch> plan_scattering(const PoolCall& call, i64 shared_limit);
std::optional<KernelLaunch> plan_routing(const PoolCall& call, i64 shared_limit);

// Whether the parts of a pixel would not be whole sectors, so that tasks should take it whole.
bool is_narrow_pixel(const PoolCall& call);

// What a kernel asks of one row of its band. Sizes are in cells, which are columns times channels.
struct BandRoom {
  i64 wanted;
  i64 most, most_alone;  // where two blocks share a multiprocessor, and where one has it
  i64 whole_row;         // columns, if one task takes the row
  i64 margin;            // columns beside each task's own, if not
  i64 pixel_bytes = tuning::band::kPixelBytes;  // for each task, unless the pixel is narrow
};

// Leaves the rows and the segment to the caller. Nothing if the window is too wide for the room.
std::optional<Band> choose_band(const PoolCall& call, const BandRoom& room);

// Cuts the tasks into strips of at most `most_rows`. Nothing if most tasks would hold only padding,
// or the gaps of a stride.
std::optional<KernelLaunch> launch_in_strips(const PoolCall& call, KernelSource source,
                                             const Kernel& kernel, const Band& band, i64 threads,
                                             i64 most_rows);

// The constants that both kernels have.
KernelSource band_source(const PoolCall& call, const Band& band);
std::string constants_of(const Band& band);

}  // namespace baracuda::cuda
