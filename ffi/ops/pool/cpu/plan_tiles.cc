// Cuts the gradient of a selection or a norm into tiles of dx.
#include <algorithm>

#include "ops/pool/cpu/kernels.h"
#include "ops/pool/cpu/plan.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTile = 16384;
constexpr i64 kLargestTile = 1 << 18;   // it stays in L2
constexpr i64 kNumberedTile = 1 << 30;  // its positions fit in 32 bits
constexpr i64 kFewVisits = 8;           // to each window
constexpr i64 kChunk = 2048;            // dy staged at once

// A window that overlaps two tiles is visited by both, so a tile should be several windows wide.
double wanted_extent(const WindowAxis<i64>& axis) {
  const i64 wanted = greatest(6 * (axis.extent() - axis.stride), 4 * axis.stride);
  return std::clamp<i64>(axis.size, 1, wanted);
}

// The pixels that a window spans in memory, if more than a few tiles might lie within that. Each of
// those would look at the window's winner, which for a very wide window takes quadratic time.
double wide_span(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const auto span = [](const WindowAxis<i64>& axis, double inner) {
    const bool is_wide = axis.extent() > kFewVisits * axis.stride;
    return is_wide ? least(axis.extent(), axis.size) * inner : 0;
  };
  return std::max({span(d, 1.0 * h.size * w.size), span(h, w.size), span(w, 1)});
}

}  // namespace

PoolPlan plan_tiles(const PoolCall& call, Path* path) {
  const auto& [d, h, w] = call.windows;
  const double pixels = d.window > 1   ? wanted_extent(d) * h.size * w.size
                        : h.window > 1 ? wanted_extent(h) * w.size
                                       : wanted_extent(w);
  TilePlan plan;
  plan.slice = slice_within(least<i64>(4 * kLargestTile / pixels, kTile), call.channels);
  const double needed = call.selects() ? wide_span(call) * plan.slice : 0;
  const double most = std::clamp<double>(needed, kLargestTile, kNumberedTile);
  const i64 budget = std::clamp<double>(pixels * plan.slice, kTile, most);
  plan.tile_w = evened(w.size, fit(budget, plan.slice, w.size));
  plan.tile_h = evened(h.size, fit(budget, plan.slice * w.size, h.size));
  plan.tile_d = evened(d.size, fit(budget, plan.slice * w.size * h.size, d.size));
  const bool sliced = plan.slice < call.channels;
  plan.chunk_outputs = fit(kChunk, plan.slice, w.outputs);
  const i64 line = plan.tile_w * plan.slice, tile = plan.tile_d * plan.tile_h * line;
  const bool sums_in_dx = call.input_type == call.accumulator && !call.reads_x() && !sliced;
  plan.tile_length = sums_in_dx ? 0 : with_slack(tile);
  const bool may_be_sparse = call.op == PoolOp::kMax && !sums_in_dx && !sliced;
  plan.log_length = may_be_sparse ? with_slack(tile / kSparseness) : 0;
  plan.line_length = call.selects() ? 0 : with_slack(line);
  plan.chunk_length = with_slack(plan.chunk_outputs * plan.slice);

  const size_t scratch = (1 + call.reads_x()) * plan.tile_length + 3 * plan.log_length +
                         2 * plan.line_length + 4 * plan.chunk_length + kScratchSlack;
  const i64 tiles =
      ceil_div(d.size, plan.tile_d) * ceil_div(h.size, plan.tile_h) * ceil_div(w.size, plan.tile_w);
  const double windows = 1.0 * call.windows.outputs() * plan.slice / tiles;
  if (path) {
    path->insert({{"kernel", "tiles"},
                  {"tiles", tiles},
                  {"slices", ceil_div(call.channels, plan.slice)},
                  {"sums_in_dx", sums_in_dx},
                  {"may_be_sparse", may_be_sparse}});
  }
  return {tiles * ceil_div(call.channels, plan.slice),
          1,
          tile + 4 * windows,
          scratch * byte_width(call.accumulator),
          0,
          [plan, run = pool_kernels().pool_backward](const PoolCall& call, Range<i64> tasks, Pieces,
                                                     void* scratch) {
            run(call, plan, tasks, scratch);
          }};
}

}  // namespace baracuda::cpu
