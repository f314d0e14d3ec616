#include "ops/pool/cuda/separable/band_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace baracuda::cuda {
namespace {

using namespace tuning::band;

constexpr i64 kColumnUnit = 8;        // keeps every task's first column aligned
constexpr i64 kMostPlaces = 1 << 15;  // keeps the arithmetic within a band in 32 bits

// Parts of a pixel that are as even as whole sectors allow.
i64 part_of_pixel(const PoolCall& call, i64 most) {
  const i64 unit = std::gcd(call.channels, least(most, kSectorBytes / byte_width(call.input_type)));
  return even_part(call.channels / unit, most / unit) * unit;
}

// Each cut through a pixel splits a sector between two blocks. Avoiding that pays for longer where
// a thread moves words, and hardly at all where it moves single halves. A wide halo outweighs both.
i64 whole_pixel_bytes(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  if (!h.is_unit() && w.window > tuning::sliding::kShortWindow) return kWholePixelBytes;
  if (byte_width(call.input_type) >= 4)
    return call.saves == Saved::kNothing ? kWholeWordsBytes : kWholePixelBytes;
  return call.channels * w.size % 2 == 1 ? kPixelBytes : kWholePixelBytes;
}

}  // namespace

std::optional<PoolCall> as_band_call(PoolCall call) {
  auto& [d, h, w] = call.windows;
  for (WindowAxis<i64>* axis : {&d, &h, &w}) {
    if (axis->window == 1) axis->dilation = 1;
    if (axis->outputs == 1) axis->stride = 1;
    if (std::max({axis->window, axis->stride, axis->pad_low / axis->dilation}) > kMostPlaces)
      return {};
  }
  for (int joins = 0; joins < 2 && w.is_unpooled(); ++joins) {
    call.channels *= w.size;
    call.windows = {{}, d, h};
  }
  for (WindowAxis<i64>* axis : {&d, &h}) {
    if (!axis->is_unpooled()) break;
    call.batch *= std::exchange(*axis, {}).size;
  }
  return call;
}

bool is_narrow_pixel(const PoolCall& call) {
  const i64 bytes = pixel_bytes(call);
  return bytes % kSectorBytes != 0 && bytes <= whole_pixel_bytes(call);
}

// A task takes as much of a pixel as leaves room for the row, or for a few halos of it. Less than
// a sector wastes bandwidth, so a wider halo is put up with first, and then a lone block.
std::optional<Band> choose_band(const PoolCall& call, const BandRoom& room) {
  const SlidingAxis w = SlidingAxis::of(call.windows.w, call.is_forward());
  const i64 width = byte_width(call.input_type), halo = w.window - 1;
  const auto fit = [&](i64 channels, i64 cells, i64 least_columns) -> std::optional<Band> {
    const i64 wanted = greatest(room.wanted / channels - room.margin, kHalos * halo);
    if (room.whole_row <= least(cells / channels, 2 * wanted + room.margin)) {
      // Tasks share no data, so smaller blocks lose nothing, and wait less at barriers.
      const i64 tasks = least(room.wanted / 2, cells) / (room.whole_row * channels);
      return Band{int(greatest<i64>(tasks, 1)), 0, int(w.places()), int(channels), 0};
    }
    const i64 units =
        least(greatest(wanted, kColumnUnit), cells / channels - room.margin) / kColumnUnit;
    if (units < 1) return {};
    const i64 columns = even_part(ceil_div(w.places(), kColumnUnit), units) * kColumnUnit;
    if (columns + kColumnUnit <= least(least_columns, w.places())) return {};
    return Band{1, 0, int(least(columns, w.places())), int(channels), 0};
  };
  for (i64 most = (is_narrow_pixel(call) ? whole_pixel_bytes(call) : room.pixel_bytes) / width;
       most >= 1; most /= 2) {
    const i64 channels = part_of_pixel(call, most);
    const bool is_wide = most * width > kSectorBytes && !is_narrow_pixel(call);
    if (auto band = fit(channels, room.most, is_wide ? kHalos * halo : halo)) return band;
    if (is_wide) continue;
    if (auto band = fit(channels, room.most_alone, most > 1 ? halo : halo / 4)) return band;
  }
  return {};
}

std::string constants_of(const Band& band) {
  return "{" + listed({band.tasks, band.rows, band.columns, band.channels, band.segment}) + "}";
}

KernelSource band_source(const PoolCall& call, const Band& band) {
  const auto& [d, h, w] = call.windows;
  // A strip may overhang the plane by its own height.
  const i64 overhang = greatest<i64>((band.columns + 2 * band.segment + kColumnUnit) * w.dilation,
                                     2 * band.rows * h.dilation + h.size + h.outputs);
  return pool_source(call, call.windows, overhang)
      .constant("kForward", call.is_forward())
      .constant("kChannels", call.channels);
}

std::optional<KernelLaunch> launch_in_strips(const PoolCall& call, KernelSource source,
                                             const Kernel& kernel, const Band& band, i64 threads,
                                             i64 most_rows) {
  const auto along = [&](const WindowAxis<i64>& axis) {
    return SlidingAxis::of(axis, call.is_forward());
  };
  const SlidingAxis d = along(call.windows.d), h = along(call.windows.h), w = along(call.windows.w);
  const i64 bands = ceil_div<i64>(h.places(), band.rows),
            tiles = ceil_div<i64>(w.places(), band.columns);
  // This also keeps the number of a task within the index type.
  const i64 elements = greatest(call.windows.inputs(), call.windows.outputs());
  if (1.0 * d.results * h.phases() * bands * w.phases() * tiles > elements) return {};
  const i64 across = call.batch * d.results * h.phases() * w.phases() * tiles *
                     ceil_div<i64>(call.channels, band.channels);
  const i64 tallest = least(greatest(kStripRows, kStripHalos * (h.window - 1)), most_rows);
  const i64 filling = ceil_div(kBusyCells, across * band.width());
  const i64 fewest = ceil_div(bands, greatest<i64>(tallest / band.rows, 1));
  const i64 rows = band.rows * ceil_div(bands, greatest(fewest, filling));
  const i64 strips = ceil_div(h.places(), rows);

  PoolArguments arguments = pool_arguments(call);
  arguments.strips = {across * strips, rows, Divider::by(strips)};
  return source.launch(kernel, label_of(call), ceil_div<i64>(across * strips, band.tasks), threads,
                       arguments);
}

}  // namespace baracuda::cuda
