// The integer microkernel for Intel's matrix registers, each of which is 16 rows of 16 words.
// Registers 0 to 3 hold 32 by 32 sums, 4 and 5 the micro-panel of a, and 6 and 7 two panels of b.
// Both are packed as for VNNI, but a micro-panel has 32 rows.
#pragma once

#include <immintrin.h>

#include "ops/matmul/cpu/product_loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET::amx {

inline constexpr i64 kSide = 16, kSideBytes = kSide * sizeof(u32);

struct alignas(64) Configuration {
  u8 palette = 1, reserved[15] = {};
  u16 row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  u8 rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
inline constexpr Configuration kConfiguration;

// Other code on the thread may configure the registers otherwise, so a call holds them briefly.
// GCC's intrinsics do not say which memory they touch, hence the fences.
struct Registers {
  BARACUDA_INLINE Registers() {
    asm volatile("" ::: "memory");
    _tile_loadconfig(&kConfiguration);
  }
  BARACUDA_INLINE ~Registers() {
    _tile_release();
    asm volatile("" ::: "memory");
  }
};

// The micro-panel ends in zeros, so it does not matter what lies past the panel's last group.
template <bool kIsTall, bool kIsWide>
BARACUDA_INLINE void multiply_panels(const u32* micro_panel, Panels b, i64 groups, bool adds,
                                     Table tile) {
  constexpr i64 kPitchOfA = kMicroPanelPitch * sizeof(u32);
  if (adds) {
    _tile_loadd(0, tile[0], tile.pitch);
    if (kIsTall) _tile_loadd(1, tile[kSide], tile.pitch);
    if (kIsWide) _tile_loadd(2, tile[0] + kSideBytes, tile.pitch);
    if (kIsTall && kIsWide) _tile_loadd(3, tile[kSide] + kSideBytes, tile.pitch);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  for (i64 group = 0; group < groups; group += kSide) {
    const char* const lines = b.first + group * kPanelLineBytes;
    _tile_loadd(4, micro_panel + group, kPitchOfA);
    _tile_stream_loadd(6, lines, kPanelLineBytes);
    _tile_dpbusd(0, 4, 6);
    if (kIsTall) _tile_loadd(5, micro_panel + kSide * kMicroPanelPitch + group, kPitchOfA);
    if (kIsTall) _tile_dpbusd(1, 5, 6);
    if (!kIsWide) continue;
    _tile_stream_loadd(7, lines + b.pitch, kPanelLineBytes);
    _tile_dpbusd(2, 4, 7);
    if (kIsTall) _tile_dpbusd(3, 5, 7);
  }
  _tile_stored(0, tile[0], tile.pitch);
  if (kIsTall) _tile_stored(1, tile[kSide], tile.pitch);
  if (kIsWide) _tile_stored(2, tile[0] + kSideBytes, tile.pitch);
  if (kIsTall && kIsWide) _tile_stored(3, tile[kSide] + kSideBytes, tile.pitch);
}

template <bool kIsTall = true>
void multiply(const void* micro_panel, i64 rows, Panels b, i64 depth, i64 columns, bool adds,
              Table tile) {
  if (kIsTall && rows <= kSide)
    return multiply<false>(micro_panel, rows, b, depth, columns, adds, tile);
  const Registers registers;
  const i64 groups = ceil_div<i64>(depth, 4);
  for (i64 column = 0; column < columns; column += 2 * kSide, b.first += 2 * b.pitch) {
    const u32* const a = static_cast<const u32*>(micro_panel);
    const Table part{tile.words + column * sizeof(u32), tile.pitch};
    if (columns - column > kSide) {
      multiply_panels<kIsTall, true>(a, b, groups, adds, part);
    } else {
      multiply_panels<kIsTall, false>(a, b, groups, adds, part);
    }
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET::amx
