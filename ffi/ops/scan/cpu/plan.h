// Divides a scan into *sequences*, which do not depend on each other, and those into *tiles*. A
// result is the total of the earlier tiles, merged with that of the earlier elements of its own.
// The tiles depend only on the shape of a sample, so the threads and the batch change no bit.
#pragma once

#include "ops/scan/cpu/loops.h"

namespace baracuda::cpu {

// What the lanes of a vector hold.
enum class ScanLanes {
  kSamples,  // a sequence is some short samples, and has one tile
  kChunks,   // a sequence is a sample, and a tile is kWidestVector chunks of it
  kColumns   // a sequence is a strip of a sample's columns
};

struct ScanPlan {
  static constexpr i64 kChunk = 64, kShortestChunk = 16;
  static constexpr i64 kWidestStrip = 1024, kNarrowestStrip = 128;
  static constexpr i64 kShortSample = 256, kTileWords = 2048, kFewestSplit = 1 << 18;  // elements

  ScanPlan(const ScanCall& call, i64 threads) : strip(call.columns) {
    while (call.columns < kWidestVector && chunk > kShortestChunk && chunk * strip > kChunk) {
      chunk /= 2;
    }
    const bool is_narrow = call.columns < kWidestVector;
    if (call.length * call.columns <= kShortSample ||
        (is_narrow && 2 * call.length <= kWidestVector * chunk)) {
      lanes = ScanLanes::kSamples;
      tile = chunk = call.length;
      samples = round_up(least(ceil_div(kTileWords, tile * strip), call.batch), kWidestVector);
    } else if (!is_narrow) {
      lanes = ScanLanes::kColumns;
      const i64 for_each_thread = call.columns / ceil_div(threads, call.batch);
      const i64 widest = least(greatest(for_each_thread, kNarrowestStrip), kWidestStrip);
      const i64 even = ceil_div(call.columns, ceil_div(call.columns, widest));
      strip = least(round_up(even, kWidestVector), call.columns);
      tile = chunk;
    } else {
      lanes = ScanLanes::kChunks;
      tile = kWidestVector * chunk;
    }
    strips = ceil_div(call.columns, strip);
    tiles = ceil_div(call.length, tile);
    sequences = lanes == ScanLanes::kSamples ? ceil_div(call.batch, samples) : call.batch * strips;
    // Splitting reads the input twice.
    is_split = tiles > 1 && 2 * sequences <= threads && call.result_elements() >= kFewestSplit;
  }

  ScanLanes lanes;
  i64 chunk = kChunk, tile;     // positions along the scanned axis
  i64 samples = kWidestVector;  // or chunks, in a tile
  i64 strip, strips, tiles, sequences;
  bool is_split;  // threads share a sequence, after a pass that finds the totals of its tiles
};

}  // namespace baracuda::cpu
