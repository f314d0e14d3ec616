#include "ops/matmul/cpu/depthwise.h"

#include <algorithm>
#include <cstring>

namespace baracuda::cpu {
namespace {

constexpr i64 kPaddingBytes = 4096;  // that a tap in the padding may move on by

}  // namespace

Depthwise::Depthwise(const MatmulCall& call, const ProductLoops& loops, i64 rows, i64 pitch,
                     ScratchLayout& layout)
    : call_(call),
      convolution_(*call.convolution),
      loops_(loops),
      width_(round_up(pitch, loops.span)),
      tap_count_(round_up(convolution_.taps(), loops.group)) {
  const i64 zipped_bytes = tap_count_ / loops.group * width_ * sizeof(u32);
  const bool has_offsets = call.products[0].b_zero_point.has_value();
  weights_ = layout.add(zipped_bytes);
  ones_ = layout.add(has_offsets * zipped_bytes);
  padding_ = layout.add(kPaddingBytes + width_);
  taps_ = layout.add(tap_count_ * sizeof(char*));
  sums_ = layout.add(has_offsets * (rows * pitch + loops.span) * sizeof(u32));
}

void Depthwise::start(const Elements& w, i64 columns, char* scratch) const {
  std::memset(scratch + padding_, 0, kPaddingBytes + width_);
  loops_.zip_taps(w, convolution_.taps(), columns, scratch + weights_);
  if (!call_.products[0].b_zero_point) return;
  char* const ones = static_cast<char*>(std::memset(scratch + sums_, 1, width_));
  loops_.zip_taps({w.type, ones, ones + width_, 0}, convolution_.taps(), columns, scratch + ones_);
}

void Depthwise::multiply(const Elements& x, const Region& subtile, const u32* offsets, Table tile,
                         char* scratch) const {
  add_up(x, subtile, scratch + weights_, tile, scratch);
  if (!offsets) return;
  const Table sums{scratch + sums_, tile.pitch};
  add_up(x, subtile, scratch + ones_, sums, scratch);
  for (i64 r = 0; r < subtile.rows; ++r) {
    u32* const __restrict acc = reinterpret_cast<u32*>(tile[r]);
    const u32* const of_x = reinterpret_cast<const u32*>(sums[r]);
    for (i64 c = 0; c < subtile.columns; ++c) acc[c] -= offsets[c] * of_x[c];
  }
}

// Neighbouring pixels go to the loop together while none has a tap to the side of the image.
void Depthwise::add_up(const Elements& x, const Region& subtile, const void* weights, Table tile,
                       char* scratch) const {
  const auto& [down, across, channels, groups] = convolution_;
  char* const padding = scratch + padding_;
  const char** const taps = reinterpret_cast<const char**>(scratch + taps_);
  Pixels pixels(call_, subtile.row);
  for (i64 r = 0, count; r < subtile.rows; r += count, pixels.advance(count)) {
    const Patch& patch = pixels.patch();
    const i64 room = across.size - 1 - across.reach() - patch.x;
    count = patch.x < 0 || room < 0
                ? 1
                : std::min({room / across.stride + 1, pixels.left_in_line(), subtile.rows - r});
    if (u8(*padding) != u8(patch.padding))
      std::memset(padding, u8(patch.padding), kPaddingBytes + width_);
    const i64 step = count > 1 ? across.stride * channels : 0;
    const char** next = taps;
    for (i64 i = 0, y = 0; i < down.window; ++i, y += down.dilation) {
      for (i64 j = 0, at = 0; j < across.window; ++j, at += across.dilation) {
        const bool is_inside =
            u64(patch.y + y) < u64(down.size) && u64(patch.x + at) < u64(across.size);
        const u64 offset = patch.offset + (u64(y) * across.size + at) * channels;
        *next++ = is_inside ? x.first + offset : padding;
      }
    }
    std::fill(next, taps + tap_count_, taps[0]);  // their weights are 0
    const bool has_padding = patch.y < 0 || patch.y + down.reach() >= down.size;
    if (has_padding && count > 1) count = least(count, kPaddingBytes / step + 1);
    loops_.sum_taps({x, padding, taps, convolution_.taps(), step, count}, weights, subtile.columns,
                    tile.from_row(r));
  }
}

}  // namespace baracuda::cpu
