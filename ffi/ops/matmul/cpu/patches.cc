#include "ops/matmul/cpu/patches.h"

namespace baracuda::cpu {

Pixels::Pixels(const MatmulCall& call, i64 row)
    : call_(call),
      convolution_(*call.convolution),
      row_(row),
      down_(row / convolution_.across.outputs % convolution_.down.outputs),
      across_(row % convolution_.across.outputs) {
  image_ = call.row_offset(call.operands[call.products[0].a], row);
  start_line();
}

void Pixels::start_line() {
  const i64 y = convolution_.down.start(down_), x = convolution_.across.start(across_);
  patch_ = {y, x, image_ + (u64(y) * convolution_.across.size + x) * convolution_.channels,
            call_.a_zero_point(row_)};
}

void Pixels::advance(i64 count) {
  row_ += count;
  across_ += count;
  if (across_ < convolution_.across.outputs) {
    patch_.x += count * convolution_.across.stride;
    patch_.offset += u64(count * convolution_.across.stride) * convolution_.channels;
    return;
  }
  if (row_ == call_.rows) return;
  across_ = 0;
  if (++down_ == convolution_.down.outputs) {
    down_ = 0;
    image_ = call_.row_offset(call_.operands[call_.products[0].a], row_);
  }
  start_line();
}

Patches::Patches(const MatmulCall& call, const ProductLoops& loops, i64 block_depth)
    : call_(call), loops_(loops), blocks_(ceil_div(call.products[0].depth, block_depth)) {
  const auto& [down, across, channels, groups] = *call.convolution;
  const i64 own = call.convolution->group_channels();
  for (i64 first = 0, length; first < call.products[0].depth; first += length) {
    const i64 tap = first / own, channel = first % own;
    const i64 y = tap / across.window * down.dilation, x = tap % across.window * across.dilation;
    length = least(own - channel, block_depth - first % block_depth);
    const Run run{y, x, (u64(y) * across.size + x) * channels + channel, length};
    auto& [by_tap, by_line] = blocks_[first / block_depth];
    by_tap.push_back(run);
    if (!by_line.empty() && by_line.back().y == y &&
        by_line.back().offset + by_line.back().length == run.offset) {
      by_line.back().length += length;
    } else {
      by_line.push_back(run);
    }
  }
}

void Patches::pack(const Elements& x, i64 row, i64 rows, i64 block, void* to, u32* sums) const {
  const auto runs = [](const std::vector<Run>& all) {
    return Range<const Run*>{all.data(), all.data() + all.size()};
  };
  Patch patches[kMostMicroPanelRows];
  Pixels pixels(call_, row);
  const i64 stride = call_.convolution->across.stride;
  const u64 step = u64(stride) * call_.convolution->channels;
  for (i64 r = 0, count; r < rows; r += count) {
    count = least(pixels.left_in_line(), rows - r);
    const auto [y, left, offset, padding] = pixels.patch();
    for (i64 i = 0; i < count; ++i)
      patches[r + i] = {y, left + i * stride, offset + i * step, padding};
    if (r + count < rows) pixels.advance(count);
  }
  loops_.pack_patches(
      {x, *call_.convolution, runs(blocks_[block].by_tap), runs(blocks_[block].by_line)}, patches,
      rows, to, sums);
}

}  // namespace baracuda::cpu
