// Lays out the routing and the scattering kernel. Alignment changes only the width of moves.
#include <algorithm>
#include <cstdint>
#include <numeric>

#include "ops/pool/cuda/separable/band_plan.h"

namespace baracuda::cuda {
namespace {

using namespace tuning::routing;
namespace band = tuning::band;

constexpr Kernel kKernel{"ops/pool/cuda/separable/routing.cuh", "pool_backward_routing",
                         "RoutingConfig"};

constexpr Kernel kScattering{"ops/pool/cuda/separable/scattering.cuh", "pool_backward_scattering",
                             "ScatteringConfig"};

constexpr i64 kMostRowTaps = 255;      // a byte holds a tap along h, or the mark for none
constexpr i64 kMostColumnTaps = 4096;  // beside taps along h; a multiplication divides by it

// With both, winners of different phases interleave.
bool has_stride_and_dilation(const WindowAxis<i64>& axis) {
  return axis.stride > 1 && axis.dilation > 1;
}

// The most windows that reach `places` of one phase.
i64 reaching(const WindowAxis<i64>& axis, i64 places, i64 alignment = 1) {
  const i64 windows = ceil_div(places + axis.window - 1, axis.stride) + alignment - 1;
  return least(windows, ceil_div(axis.outputs, axis.dilation));
}

}  // namespace

std::optional<KernelLaunch> plan_routing(const PoolCall& call, i64 shared_limit) {
  const auto& [d, h, w] = call.windows;
  if (!d.is_unit() || h.window > kMostRowTaps || (!h.is_unit() && w.window > kMostColumnTaps) ||
      has_stride_and_dilation(h) || has_stride_and_dilation(w)) {
    return {};
  }
  const bool one_row = h.is_unit();
  const i64 height = SlidingAxis::of(h, false).places(), width = SlidingAxis::of(w, false).places();
  const i64 rows = even_part(reaching(h, height), is_narrow_pixel(call) ? kNarrowRows : kRows);
  const i64 cell_bytes = byte_width(call.accumulator) + !one_row;
  const auto room = [&](i64 bytes, i64 threads) {
    const i64 cells = bytes / (cell_bytes * rows) * band::kUsablePercent / 100;
    return one_row ? cells : least(cells, threads * kColumns);
  };
  const std::optional<Band> chosen =
      choose_band(call, {one_row ? band::kOneRowCells : kThreads,
                         room(least(band::kSharedBytes, shared_limit), kMostThreads),
                         room(shared_limit, band::kLoneThreads), width, 0});
  if (!chosen) return {};
  RoutingLayout layout{*chosen, 0, 1};
  Band& band = layout.band;
  if (has_wide_pixels(call) && byte_width(call.output_type) == 2 && !one_row) {
    layout.lanes = std::gcd<i64>(std::gcd(band.channels, 2), call.channels);
  }

  const bool is_dense = band.channels == call.channels && w.dilation == 1;
  const i64 source_vector =
      is_dense && call.channels == 1
          ? std::gcd(w.outputs, kVectorBytes / byte_width(call.output_type) / 2)
          : 1;
  const i64 result_vector = std::gcd(kVectorBytes / byte_width(call.input_type),
                                     is_dense ? std::gcd<i64>(w.size, band.columns) * call.channels
                                              : std::gcd<i64>(band.channels, call.channels));
  const i64 windows = reaching(w, band.columns, source_vector);
  band.segment =
      even_part(ceil_div(windows, source_vector), kSegment / source_vector) * source_vector;
  layout.segments = ceil_div<i64>(windows, band.segment);
  // As many segments in a band as it has columns, so that threads have one of each.
  band.rows = even_part(reaching(h, height),
                        std::clamp<i64>(band.columns / layout.segments, least(rows, kRows), rows));

  const i64 bytes = layout.cells() * cell_bytes + layout.last_columns() * 4;
  if (bytes > shared_limit) return {};
  const i64 most_threads = bytes > band::kSharedBytes ? band::kLoneThreads : kMostThreads;
  const i64 columns = band.tasks * band.width();
  const i64 work = one_row ? greatest<i64>(layout.items(), ceil_div(columns, kSegment)) : columns;
  const i64 threads = whole_warps(even_part(work, most_threads));

  KernelSource source = band_source(call, band);
  source
      .aggregate("cuda::RoutingLayout", "kLayout",
                 constants_of(band) + ", " + listed({layout.segments, layout.lanes}))
      .constant("kSourceVector", source_vector * layout.lanes)
      .constant("kSourceMove", output_alignment(call, source_vector * layout.lanes))
      .constant("kResultVector", result_vector)
      .constant("kResultMove", input_alignment(call, result_vector))
      .shared_bytes(bytes);
  return launch_in_strips(call, source, kKernel, band, threads, INT32_MAX);
}

std::optional<KernelLaunch> plan_scattering(const PoolCall& call, i64 shared_limit) {
  using namespace tuning::scattering;
  const auto& [d, h, w] = call.windows;
  if (!d.is_unit() || h.is_unit() || pixel_bytes(call) < kLeastPixelBytes ||
      call.windows.taps() > kMostTaps || greatest(h.window, w.window) > kWidestWindow ||
      has_stride_and_dilation(h) || has_stride_and_dilation(w)) {
    return {};
  }
  const i64 vector = std::gcd(call.channels, byte_width(call.input_type) == 2 ? 2 : 1);
  const i64 columns = even_part(SlidingAxis::of(w, false).places(), kOwnColumns);
  const i64 threads = tuning::scattering::kBlockThreads;
  const Band band{int(threads), 1, int(columns), int(vector), int(reaching(w, columns))};
  const i64 bytes = threads * (h.window * columns + 1) * vector * byte_width(call.accumulator) +
                    h.window * (call.windows.taps() + 1) * 4;
  if (bytes > shared_limit) return {};

  KernelSource source = band_source(call, band);
  source
      .aggregate("cuda::ScatteringLayout", "kLayout",
                 constants_of(band) + ", " + listed({h.window}))
      .constant("kSourceVector", vector)
      .constant("kSourceMove", output_alignment(call, vector))
      .constant("kResultVector", vector)
      .constant("kResultMove", input_alignment(call, vector))
      .shared_bytes(bytes);
  return launch_in_strips(call, source, kScattering, band, threads, INT32_MAX);
}

}  // namespace baracuda::cuda
