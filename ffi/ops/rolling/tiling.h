// How both backends divide a rolled axis. A *tile* is some neighbouring outputs, and a *run* is a
// few of those. The window of each output in a run is a suffix of the run's *head*, a *middle* that
// all share, and a prefix of its *tail* (van Herk; Gil and Werman). The middle is whole runs.
//
// A tile holds on chip the lines that its windows start and end on. If the window is longer than
// the tile, a *gap* lies between those, which is a part of every middle. An earlier pass then cuts
// the axis into *pieces*, two for each tile, so that a gap is some long pieces and a short one.
#pragma once

#include "ops/rolling/scaled.h"

namespace baracuda {

struct RollingTiles {
  i64 length, outputs;
  i64 before, window;  // output o has the window that starts at o - before
  i64 tile;
  int run;  // divides `tile`, and is at most `window`

  BARACUDA_INLINE constexpr i64 count() const { return ceil_div(outputs, tile); }
  BARACUDA_INLINE constexpr i64 gap() const { return greatest<i64>(window - tile, 0); }

  // The lines on chip before the first tail, and all of them.
  BARACUDA_INLINE constexpr i64 halo() const { return window - gap() - 1; }
  BARACUDA_INLINE constexpr i64 lines() const { return halo() + tile; }
  BARACUDA_INLINE constexpr i64 first_head(i64 number) const { return number * tile - before; }
  BARACUDA_INLINE constexpr i64 first_tail(i64 number) const {
    return first_head(number) + window - 1;
  }

  BARACUDA_INLINE constexpr int middle_runs() const { return (halo() + 1) / run - 1; }
  BARACUDA_INLINE constexpr int head_lines() const { return halo() - middle_runs() * run; }

  // Piece 2n + 1 is the `tile` lines from first_piece(n), and piece 2n is the first gap() % tile
  // of them. The second range is what the longer piece adds.
  BARACUDA_INLINE constexpr i64 first_piece(i64 pair) const { return first_head(pair) + halo(); }
  BARACUDA_INLINE constexpr Range<i64> lines_of_piece(int which) const {
    return which == 0 ? Range<i64>{0, gap() % tile} : Range<i64>{gap() % tile, tile};
  }
  BARACUDA_INLINE constexpr i64 pairs() const { return gap() == 0 ? 0 : count() + gap() / tile; }
};

// The total of one tile's gap. piece(n) gives that of a piece.
template <typename Piece>
BARACUDA_INLINE auto total_of_gap(const RollingTiles& tiles, i64 number, Piece piece) {
  constexpr i64 kGroup = 32;  // pairs meet in groups first, so that errors grow slowly
  const i64 end = number + tiles.gap() / tiles.tile;
  auto total = piece(2 * end);
  BARACUDA_COLD_LOOP
  for (i64 first = number; first < end; first += kGroup) {
    auto group = decltype(total)::empty();
    BARACUDA_COLD_LOOP
    for (i64 pair = first; pair < least(first + kGroup, end); ++pair) {
      group = centred_merge(group, piece(2 * pair + 1));
    }
    total = centred_merge(total, group);
  }
  return total;
}

// Calls visit(i, the total of lines 0 to i) for each line, and returns the last total.
template <typename Used, typename V, typename Line, typename Visit>
BARACUDA_INLINE auto scan_run(int run, Line line, Visit visit) {
  auto total = Used::template Total<V>::empty();
  Used::prepare(total, run, line);
  BARACUDA_UNROLL
  for (int i = 0; i < run; ++i) {
    Used::absorb(total, line(i));
    visit(i, total);
  }
  return total;
}

template <typename Used, typename V, typename Line>
BARACUDA_INLINE auto total_of_run(int run, Line line) {
  return scan_run<Used, V>(run, line, [](int, auto) {});
}

// Calls emit(i, results) for each output of a run, last first, and after it has read head(i).
template <typename Used, typename Total, typename Head, typename Emit>
BARACUDA_INLINE void finish_run(int run, int head_lines, Head head, Total suffix,
                                const Total* prefixes, RollingSettings settings, Emit emit) {
  Used::prepare(suffix, head_lines, [&](int i) { return head(head_lines - 1 - i); });
  BARACUDA_UNROLL
  for (int i = greatest(head_lines, run) - 1; i >= 0; --i) {
    if (i < head_lines) Used::absorb(suffix, head(i));
    if (i >= run) continue;
    Total whole = suffix;
    whole.merge(prefixes[i]);
    emit(i, Used::finish(whole, settings));
  }
}

}  // namespace baracuda
