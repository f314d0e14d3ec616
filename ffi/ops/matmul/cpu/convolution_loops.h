// The loops that read a convolution's input, for the instruction set being compiled.
#pragma once

#include "ops/matmul/cpu/factors.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// Each run is copied in whole vectors, and the next one overwrites what went too far.
inline void pack_patches(const PatchSource& source, const Patch* patches, i64 count, void* to,
                         u32* sums) {
  constexpr i64 kWidth = sizeof(u32) / kGroup<u32>, kElements = kVectorBytes / kWidth;
  const u64 height = source.convolution.down.size, width = source.convolution.across.size;
  const i64 reach = source.convolution.across.reach();
  const Range<const Run*> by_tap = source.by_tap, by_line = source.by_line;
  with_factor<u32, u8>(source.x, [&](const auto factor) {
    for (i64 r = 0; r < count; ++r) {
      const auto [y, x, offset, zero_point] = patches[r];
      const Words padding = ones() * u8(zero_point ^ factor.kFlip);
      const Range<const Run*> runs = x >= 0 && u64(x + reach) < width ? by_line : by_tap;
      char* const packed = static_cast<char*>(to) + r * kMicroPanelPitch * sizeof(u32);
      char* next = packed;
      for (const Run* run = runs.begin; run != runs.end; ++run) {
        const i64 length = run->length;
        i64 i = 0;
        if (u64(y + run->y) < height && u64(x + run->x) < width) {
          const char* const from = factor.elements.first + (offset + run->offset);
          do store(next + i * kWidth, factor.along(from + i));
          while ((i += kElements) < length);
        } else {
          do store(next + i * kWidth, in_register(padding));
          while ((i += kElements) < length);
        }
        next += length * kWidth;
      }
      store(next, Words{});
      if (!sums) continue;
      Words totals{};
      for (const char* at = packed; at < next; at += kVectorBytes) {
        totals = add_products(totals, load<Words>(at), ones());
      }
      sums[r] += sum_of_lanes(totals);
    }
  });
}

// In a depthwise convolution, lanes hold channels, and a word holds a group of taps.

inline void zip_taps(const Elements& w, i64 taps, i64 columns, void* to) {
  const ByteFactor<i8, false> factor{w};
  Words* next = static_cast<Words*>(to);
  for (i64 column = 0; column < columns; column += kSpan<u32>) {
    for (i64 tap = 0; tap < taps; tap += kGroup<u32>, next += kSpanVectors) {
      factor.across<false, false>(w.first + tap * w.pitch + column, taps - tap, next);
    }
  }
}

// Takes the even parts of all the vectors, and then the odd ones.
template <size_t... kLane>
BARACUDA_INLINE void deinterleave_parts(Words* vectors, std::index_sequence<kLane...>) {
  const Words a = vectors[0], b = vectors[1], c = vectors[2], d = vectors[3];
  vectors[0] = shuffled<kLane / 4 * 8 + kLane % 4 ...>(a, b);
  vectors[1] = shuffled<kLane / 4 * 8 + kLane % 4 ...>(c, d);
  vectors[2] = shuffled<kLane / 4 * 8 + kLane % 4 + 4 ...>(a, b);
  vectors[3] = shuffled<kLane / 4 * 8 + kLane % 4 + 4 ...>(c, d);
}

// With a kCount, the loop over the taps is unrolled.
template <typename Factor, bool kIsInside, i64 kCount>
void sum_taps_of(const Taps& given, const Words* weights, i64 columns, Table tile) {
  const auto [input, padding, all, count, step, pixels] = given;
  const char* own[kCount + 1];  // a store to the tile could change `all`
  for (i64 t = 0; t < kCount; ++t) own[t] = all[t];
  const char* const* const taps = kCount > 0 ? own : all;
  const char *const end = input.end, *const outside = padding;
  for (i64 pixel = 0; pixel < pixels; ++pixel) {
    const Words* w = weights;
    for (i64 column = 0; column < columns; column += kSpan<u32>) {
      const i64 offset = opaque(pixel * step + column);
      Words sums[kSpanVectors]{};
      const auto add_group = [&](i64 first) __attribute__((always_inline)) {
        Words x[kSpanVectors];
        Factor::zip(
            [&](int r) __attribute__((always_inline)) {
              if (kCount > 0 && first + r >= kCount) return Vector<i8>{};
              const char* const tap = taps[first + r];
              const auto bytes = kIsInside || tap == outside
                                     ? load<Vector<i8>>(tap + offset)
                                     : load_before<Vector<i8>>(tap + offset, end);
              return in_register(bytes) ^ Factor::kFlip;
            },
            x);
        BARACUDA_UNROLL
        for (int v = 0; v < kSpanVectors; ++v)
          sums[v] = in_register(add_products(sums[v], x[v], *w++));
      };
      if constexpr (kCount > 0) {
        BARACUDA_UNROLL
        for (i64 first = 0; first < kCount; first += kGroup<u32>) add_group(first);
      } else {
        for (i64 first = 0; first < count; first += kGroup<u32>) add_group(first);
      }
      BARACUDA_UNROLL
      for (int parts = 1; parts < kVectorBytes / kPartBytes; parts *= 2) {
        deinterleave_parts(sums, std::make_index_sequence<kLanes<u32>>());
      }
      BARACUDA_UNROLL
      for (int v = 0; v < kSpanVectors; ++v) {
        store(tile[pixel] + column * sizeof(u32) + v * kVectorBytes, sums[v]);
      }
    }
  }
}

inline void sum_taps(const Taps& taps, const void* weights, i64 columns, Table tile) {
  const i64 read = (taps.pixels - 1) * taps.step + round_up(columns, kSpan<u32>);
  bool is_inside = true;
  for (i64 t = 0; t < taps.count; ++t) {
    is_inside &= taps.of[t] == taps.padding || read <= taps.x.end - taps.of[t];
  }
  with_factor<u32, u8>(taps.x, [&](auto factor) {
    using Factor = decltype(factor);
    const auto loop = !is_inside        ? sum_taps_of<Factor, false, 0>
                      : taps.count == 9 ? sum_taps_of<Factor, true, 9>
                                        : sum_taps_of<Factor, true, 0>;
    loop(taps, static_cast<const Words*>(weights), columns, tile);
  });
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
