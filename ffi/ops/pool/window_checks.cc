#include "ops/pool/window_checks.h"

#include <numeric>

namespace baracuda {
namespace {

using Axes = std::vector<WindowAxis<i64>>;

// With these bounds no window arithmetic overflows 64 bits.
constexpr i64 kMaxAttribute = (1LL << 31) - 1;
constexpr i64 kMaxSize = 1LL << 60;
constexpr i64 kMaxProduct = 1LL << 62;  // of an adaptive axis's size and outputs

void read_field(const Attributes& attributes, const char* name, Axes& axes,
                i64 WindowAxis<i64>::* field) {
  const Shape values = attributes.integers(name);
  require(values.size() == axes.size(), "stride, dilation and padding must be as long as window");
  for (size_t i = 0; i < axes.size(); ++i) axes[i].*field = values[i];
}

void place_strided(const Attributes& attributes, Axes& axes) {
  read_field(attributes, "window", axes, &WindowAxis<i64>::window);
  read_field(attributes, "stride", axes, &WindowAxis<i64>::stride);
  read_field(attributes, "dilation", axes, &WindowAxis<i64>::dilation);
  read_field(attributes, "pad_low", axes, &WindowAxis<i64>::pad_low);
  read_field(attributes, "pad_high", axes, &WindowAxis<i64>::pad_high);
  const bool ceil_mode = attributes.flag("ceil_mode");
  for (WindowAxis<i64>& axis : axes) {
    for (i64 value : {axis.window, axis.stride, axis.dilation}) {
      require(1 <= value && value <= kMaxAttribute,
              "window, stride and dilation must be from 1 to 2^31 - 1");
    }
    for (i64 value : {axis.pad_low, axis.pad_high}) {
      require(0 <= value && value <= kMaxAttribute, "padding must be from 0 to 2^31 - 1");
    }
    const i64 slack = axis.size + axis.pad_low + axis.pad_high - axis.extent();
    axis.outputs = (ceil_mode ? ceil_div(slack, axis.stride) : floor_div(slack, axis.stride)) + 1;
    if (ceil_mode && axis.start(axis.outputs - 1) >= axis.size) --axis.outputs;
    require(axis.outputs >= 1, "the window leaves no output");
  }
}

void place_adaptive(const Attributes& attributes, Axes& axes) {
  read_field(attributes, "outputs", axes, &WindowAxis<i64>::outputs);
  for (WindowAxis<i64>& axis : axes) {
    const i64 size = axis.size, outputs = axis.outputs;
    require(size >= 1 && 1 <= outputs && outputs <= least(kMaxSize, kMaxProduct / size),
            "adaptive sizes and outputs must be at least 1, with a product of at most 2^62");
    axis.window = ceil_div(size + outputs - std::gcd(size, outputs), outputs);
    axis.stride = ceil_div(size, outputs);
    if (size % outputs != 0) axis.placement = Placement::kAdaptive;
  }
}

void place_fractional(const Attributes& attributes, Axes& axes) {
  read_field(attributes, "outputs", axes, &WindowAxis<i64>::outputs);
  read_field(attributes, "window", axes, &WindowAxis<i64>::window);
  for (WindowAxis<i64>& axis : axes) {
    require(axis.size <= kMaxAttribute && axis.window >= 1 && axis.outputs >= 1 &&
                axis.outputs <= axis.size - axis.window + 1,
            "fractional windows must fit in an axis of at most 2^31 - 1 elements");
    axis.placement = Placement::kFractional;
    axis.stride = axis.outputs == 1 ? 1 : ceil_div(axis.size - axis.window, axis.outputs - 1);
  }
}

}  // namespace

CheckedWindows read_windows(const Attributes& attributes, Placement placement, const Shape& shape,
                            i64 most_taps) {
  const bool strided = placement == Placement::kStrided;
  const size_t rank = attributes.integers(strided ? "window" : "outputs").size();
  CheckedWindows checked{Planes(shape, rank, attributes.flag("channels_last")), {}, {}};

  Axes axes;
  for (i64 size : checked.input.sizes) {
    require(0 <= size && size <= kMaxSize, "a pooled axis must have from 0 to 2^60 elements");
    axes.push_back({size});
  }
  if (strided) place_strided(attributes, axes);
  if (placement == Placement::kAdaptive) place_adaptive(attributes, axes);
  if (placement == Placement::kFractional) place_fractional(attributes, axes);

  for (const WindowAxis<i64>& axis : axes) {
    require(axis.window <= most_taps, "the window has too many taps");
    most_taps /= axis.window;
    checked.outputs.push_back(axis.outputs);
  }
  axes.insert(axes.begin(), 3 - rank, {});
  checked.windows = {axes[0], axes[1], axes[2]};
  return checked;
}

}  // namespace baracuda
