// Picks the family of kernels for a pool. Results differ in their last bits between families, so
// the choice depends on one sample's shape alone.
#include <numeric>

#include "ops/pool/cuda/backend.h"
#include "ops/pool/cuda/separable/band_plan.h"
#include "ops/pool/cuda/tiled/tile.h"
#include "ops/reduce/cuda/backend.h"

namespace baracuda::cuda {
namespace {

// The taps on each position that the windows pass over.
double overlap(const Windows<i64>& windows) {
  double taps = 1;
  for (const WindowAxis<i64>& axis : {windows.d, windows.h, windows.w}) {
    taps *= 1.0 * axis.window * axis.outputs /
            greatest(axis.size, (axis.outputs - 1) * axis.stride + 1);
  }
  return taps;
}

// Whether a tile would load or store one element at a time.
bool moves_single_elements(const PoolCall& call) {
  return call.channels * (has_wide_pixels(call) ? 1 : call.windows.w.size) % 2 == 1;
}

// Halves leave a tile the least time for each tap. It is short of that where it moves them singly,
// unless a thread takes a whole row, or where it has wide pixels with winners.
double overlap_past_tiled_maxima(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  if (byte_width(call.input_type) != 2) return tuning::kOverlapPastTiledMaxima;
  const bool has_winners = call.saves != Saved::kNothing;
  if (!has_winners && call.channels == 1 && is_float(call.input_type) &&
      std::gcd(w.size, w.outputs) % (kVectorBytes / 2) == 0) {
    return tuning::kOverlapPastTiledPairs;
  }
  const bool takes_rows = !has_winners && w.size * pixel_bytes(call) <= kVectorBytes;
  const bool is_slow = (moves_single_elements(call) && !takes_rows) ||
                       (has_winners && pixel_bytes(call) >= tuning::band::kLineBytes);
  const bool slides_both_ways = h.window > 1 && w.window > 1 && h.stride * w.stride == 1;
  return is_slow && slides_both_ways ? tuning::kOverlapPastSlowMaxima
                                     : tuning::kOverlapPastTiledMaxima;
}

// A separable kernel would cut such a pixel, and two blocks would write parts of one sector.
double overlap_past_tiled_sums(const PoolCall& call) {
  const i64 bytes = pixel_bytes(call);
  const bool splits_sectors = call.channels > tuning::kSplitChannels && bytes % kSectorBytes != 0;
  return splits_sectors && bytes % 4 == 0 ? tuning::kOverlapPastSplitSectors
                                          : tuning::kOverlapPastTiledSums;
}

// A separable kernel costs the same at any stride, whereas a tile costs less for each element.
// Forward, a tile of wide pixels is one window across, so only a stride between planes counts for
// it.
double overlap_past_tiled(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  if (call.is_forward() && h.is_unit() && w.stride > 1 && moves_single_elements(call)) {
    return tuning::kOverlapPastDirect;
  }
  const i64 strides =
      call.is_forward() && has_wide_pixels(call) ? d.stride : d.stride * h.stride * w.stride;
  return strides *
         (call.selects() ? overlap_past_tiled_maxima(call) : overlap_past_tiled_sums(call));
}

// The direct kernels coalesce over a wide pixel, or over a team that covers a long stride. Staged
// samples beat the single loads that an odd row gets from a separable kernel.
double overlap_past_direct(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  if (call.is_forward() && w.size % 2 == 1 && direct_forward_stages(call)) {
    return tuning::kOverlapPastDirect;
  }
  if (!has_wide_pixels(call) && 1.0 * d.stride * h.stride * w.stride < tuning::kCoalescedStride) {
    return tuning::kOverlapPastNarrowDirect;
  }
  const bool has_words = byte_width(call.input_type) >= 4 && call.saves == Saved::kNothing;
  return has_words && has_wide_pixels(call) ? tuning::kOverlapPastDirectWords
                                            : tuning::kOverlapPastDirect;
}

std::optional<KernelLaunch> plan_separable(const PoolCall& call, i64 shared_limit) {
  if (!call.windows.is_strided() || call.input_elements() == 0) return {};
  if (!call.is_forward() && call.scales() && !has_separable_gradient(call.p)) return {};
  const std::optional<PoolCall> collapsed = as_band_call(call);
  if (!collapsed) return {};
  if (call.is_forward() || !call.selects()) return plan_sliding(*collapsed, shared_limit);
  // Routing needs winners that a forward pass chose. A caller's indices may hold anything.
  if (call.saves != Saved::kOffsets) return {};
  if (auto launch = plan_scattering(*collapsed, shared_limit)) return launch;
  if (auto launch = plan_sliding(*collapsed, shared_limit)) return launch;
  return plan_routing(*collapsed, shared_limit);
}

}  // namespace

std::vector<KernelLaunch> PoolBackend::plan(const PoolCall& call, i64 shared_limit) {
  if (const auto reduction = as_reduction_on_cuda(call))
    return ReduceBackend::plan(*reduction, shared_limit);
  if (call.is_tangent && call.selects()) return {plan_picking(call)};
  const bool tiled = fits_a_tile(call);
  if (overlap(call.windows) >= (tiled ? overlap_past_tiled(call) : overlap_past_direct(call))) {
    if (auto separable = plan_separable(call, shared_limit)) return {std::move(*separable)};
  }
  if (tiled) return {plan_tiled(call)};
  if (call.is_forward()) return plan_direct_forward(call);
  return {plan_direct_backward(call)};
}

}  // namespace baracuda::cuda
