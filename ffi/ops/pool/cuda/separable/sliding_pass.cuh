// What the sliding kernel computes. A *pass* lifts a vector of the source to cells, slides a window
// over a line of cells, and finishes a vector of totals as elements of the result.
#pragma once

#include "ops/pool/cuda/separable/slide.cuh"
#include "ops/pool/cuda/separable/winner_key.cuh"
#include "ops/pool/cuda/window_reduction.cuh"

namespace baracuda::cuda {

template <typename Config>
struct PassTypes {
  using Index = typename Config::Index;
  using SavedElement = typename Config::SavedElement;
  using Source = If<Config::kForward, typename Config::Input, typename Config::Output>;
  using Result = If<Config::kForward, typename Config::Output, typename Config::Input>;

  struct Place {
    int kd, row, column;  // in the task
    Index d, h, w;        // in the array
  };

  BARACUDA_INLINE static u32 outside_pair() {
    using Half = typename Config::Paired;
    return narrowed<Half>(float(padding<typename Config::Reducer, Half>())).bits * 0x10001u;
  }

  struct Loaded {
    Fragment<Source, Config::kSourceVector, Config::kSourceMove> source, x;    // x is for a tangent
    Fragment<SavedElement, Config::kSourceVector, Config::kSourceMove> saved;  // backward

    // Stands for elements outside the source.
    BARACUDA_INLINE void clear() {
      if constexpr (!kSame<typename Config::Paired, void>) {
        source.fill(outside_pair());
      } else if constexpr (Config::kForward) {
        source.fill(WindowReduction<Config>::outside());
        if constexpr (Config::kIsTangent) x.fill({});
      } else {
        source.fill({});
        saved.fill(Config::kSaves == Saved::kOffsets ? SavedElement(kNoTap) : 0);
      }
    }
  };

  struct Finished {
    Fragment<Result, Config::kResultVector, Config::kResultMove> results, x;
    Fragment<SavedElement, Config::kResultVector, Config::kResultMove> saved;  // forward
    bool needs_retry[Config::kResultVector];                                   // of a norm
  };

  BARACUDA_INLINE static Windows<Index> windows() {
    constexpr Windows<Index> kWindows = Config::kWindows.template as<Index>();
    return kWindows;
  }

  // For a forward pass. part(i) is the total of element i, which is at place(i).
  template <typename GetPart, typename GetPlace>
  BARACUDA_INLINE static void finish_windows(GetPart part, Finished& finished, double p,
                                             GetPlace place) {
    using Reduce = WindowReduction<Config>;
    typename Reduce::Part parts[Config::kResultVector];
#pragma unroll
    for (int i = 0; i < Config::kResultVector; ++i) {
      const Place own = place(i);
      finished.needs_retry[i] = Reduce::needs_retry(part(i).value, p);
      parts[i] = Reduce::finished(part(i), windows(), own.d, own.h, own.w, p);
      finished.saved.set(i, Reduce::saved(parts[i]));
    }
    finished.results.set_rounded([&](int i) { return parts[i].value; });
  }
};

// For a pass whose cells combine.
template <typename Pass>
struct Slides {
  static constexpr bool kTakesThree = false;  // cells, in one instruction

  template <typename Line, typename Totals>
  BARACUDA_INLINE static void slide_down(const Line& line, Totals& totals) {
    slide<Pass>(line, totals);
  }

  template <typename Line, typename Totals>
  BARACUDA_INLINE static void slide_along(const Line& line, Totals& totals) {
    slide<Pass>(line, totals);
  }
};

// Cells are accumulators. The gradient of a sum is a sum too, and so is that of a norm.
template <typename Config>
struct TotalsPass : PassTypes<Config>, Slides<TotalsPass<Config>> {
  using Types = PassTypes<Config>;
  using Reduce = WindowReduction<Config>;
  using Reducer = typename Config::Reducer;
  using Cell = typename Config::Accumulator;
  using Total = Cell;

  BARACUDA_INLINE static Cell nothing() { return Reduce::nothing(); }
  BARACUDA_INLINE static Cell combine(Cell a, Cell b) { return Reducer::combine(a, b); }

  template <typename Value, typename GetPlace>
  BARACUDA_INLINE static void lift(const typename Types::Loaded& loaded, bool exists, Value& cells,
                                   double p, GetPlace place) {
#pragma unroll
    for (int i = 0; i < Config::kSourceVector; ++i) {
      const Cell element = loaded.source.template get_widened<Cell>(i);
      if constexpr (Config::kIsTangent) {
        cells.of[i] = Reduce::lifted(loaded.source.get(i), loaded.x.get(i), p);
      } else if constexpr (Config::kForward) {
        cells.of[i] = Reducer::lift(element, p);
      } else if constexpr (Reducer::kScales) {
        cells.of[i] = separable_coefficient<Reducer>(element, loaded.saved.get(i), p);
      } else {
        const auto own = place(i);
        const Cell coefficient = Reduce::coefficients(loaded.source.get(i), loaded.saved, i,
                                                      Types::windows(), own.d, own.h, own.w, p);
        cells.of[i] = exists || Config::kDivisor >= 1 ? coefficient : 0;
      }
    }
  }

  template <typename Totals, typename GetPlace>
  BARACUDA_INLINE static void finish(const Totals& totals, typename Types::Finished& finished,
                                     double p, GetPlace place) {
    if constexpr (Config::kIsTangent) {
      finished.results.set_rounded([&](int i) {
        return Reduce::tangent(totals.of[i], finished.saved, i, p, finished.needs_retry[i]);
      });
    } else if constexpr (Config::kForward) {
      Types::finish_windows([&](int i) { return typename Reduce::Part{totals.of[i], 0}; }, finished,
                            p, place);
    } else {
      finished.results.set_rounded([&](int i) {
        if constexpr (Reducer::kScales) {
          const Cell x = finished.x.template get_widened<Cell>(i);
          const Cell dx = separable_gradient<Reducer>(totals.of[i], x, p);
          finished.needs_retry[i] = !is_finite(dx);
          return dx;
        } else {
          return Reduce::with_slope(totals.of[i], finished.x, i);
        }
      });
    }
  }
};

// A forward selection of halves, whose cells hold two channels each.
template <typename Config>
struct PairsPass : PassTypes<Config>, Slides<PairsPass<Config>> {
  using Types = PassTypes<Config>;
  using Reducer = typename Config::Reducer;
  using Cell = Pair<typename Config::Paired>;
  using Total = Cell;

  BARACUDA_INLINE static Cell nothing() { return Reducer::lift(Cell{Types::outside_pair()}, 0); }
  BARACUDA_INLINE static Cell combine(Cell a, Cell b) { return Reducer::combine(a, b); }

  template <typename Value, typename GetPlace>
  BARACUDA_INLINE static void lift(const typename Types::Loaded& loaded, bool, Value& cells, double,
                                   GetPlace) {
#pragma unroll
    for (int i = 0; i < Config::kSourceVector; ++i)
      cells.of[i] = Reducer::lift(Cell{loaded.source.get(i)}, 0);
  }

  template <typename Totals, typename GetPlace>
  BARACUDA_INLINE static void finish(const Totals& totals, typename Types::Finished& finished,
                                     double, GetPlace) {
#pragma unroll
    for (int i = 0; i < Config::kResultVector; ++i)
      finished.results.set(i, Reducer::finish(totals.of[i], 0).bits);
  }
};

// A forward pass that saves its winners. Cells are keys.
template <typename Config>
struct WinnersPass : PassTypes<Config>, Slides<WinnersPass<Config>> {
  using Types = PassTypes<Config>;
  using Reduce = WindowReduction<Config>;
  using Reducer = typename Config::Reducer;
  using Input = typename Config::Input;
  using Cell = typename Config::Cell;
  using Total = Cell;
  static constexpr bool kIsShort = sizeof(Cell) == 4;
  static constexpr bool kTakesThree = kIsShort && __CUDA_ARCH__ >= 900;
  using Half = If<kIsHalf<Input>, Input, BFloat16>;  // which holds every byte
  using Key = If<kIsShort, ShortKeys<Half>, LongKey>;

  BARACUDA_INLINE static Cell nothing() { return Key::kNone; }
  BARACUDA_INLINE static Cell combine(Cell a, Cell b) {
    if constexpr (kTakesThree)
      return pinned(greatest(a, b));  // or the compiler regroups the operands
    return greatest(a, b);
  }

  template <typename Value, typename GetPlace>
  BARACUDA_INLINE static void lift(const typename Types::Loaded& loaded, bool exists, Value& cells,
                                   double, GetPlace place) {
    constexpr int kLength = Config::kSourceVector;
#pragma unroll
    for (int i = 0; i < kLength; i += kIsShort ? 2 : 1) {
      const auto lifted = [&](int i) { return Reduce::lifted(loaded.source.get(i), 0); };
      if constexpr (kIsShort) {
        const int j = least(i + 1, kLength - 1);
        Pair<Half> pair;
        if constexpr (kIsHalf<Input>) {
          pair = Reducer::lift(
              i == j ? Pair<Half>{loaded.source.get(i).bits} : loaded.source.get_pair(i, j), 0);
        } else {
          pair = narrowed<Half>(lifted(i), lifted(j));
        }
        const uint2 keys =
            Key::template of<Reducer::kSkipsNan>(pair, exists, positions(place, i, j));
        cells.of[j] = keys.y, cells.of[i] = keys.x;
      } else {
        const Cell key = Key::template of<Reducer::kSkipsNan>(lifted(i), position(place(i)));
        cells.of[i] = exists ? key : nothing();
      }
    }
  }

  template <typename Totals, typename GetPlace>
  BARACUDA_INLINE static void finish(const Totals& keys, typename Types::Finished& finished, double,
                                     GetPlace place) {
    constexpr int kLength = Config::kResultVector;
    constexpr bool kMayBeEmpty = Config::kHasEmptyWindows || Reducer::kSkipsNan;
    if constexpr (kIsShort && !kMayBeEmpty && kSame<Half, Input> &&
                  kSame<Half, typename Config::Output>) {
#pragma unroll
      for (int i = 0; i < kLength; i += 2) {
        const int j = least(i + 1, kLength - 1);
        const auto [values, taps] = Key::winners(keys.of[i], keys.of[j], positions(place, i, j));
        finished.results.set_pair(i, Reducer::finish(values, 0));
        finished.saved.set_pair(i, taps);
      }
    } else {
      const auto part = [&](int i) -> typename Reduce::Part {
        if (kMayBeEmpty && Key::is_none(keys.of[i])) return {Reduce::nothing(), kNoTap};
        return Key::winner(keys.of[i], position(place(i)));
      };
      Types::finish_windows(part, finished, 0, place);
    }
  }

 private:
  // Within any one window, positions are its taps plus a constant.
  BARACUDA_INLINE static u32 position(typename Types::Place place) {
    return Config::kWindows.template as<u32>().tap(place.kd, place.row, place.column + kVectorLead);
  }

  template <typename GetPlace>
  BARACUDA_INLINE static u32 positions(GetPlace place, int i, int j) {
    return position(place(i)) + (i == j ? 0 : position(place(j)) << 16);
  }
};

template <typename A>
struct Routed {
  A sum;
  u32 tap;
};

// The gradient of a selection with a short window, in which each place looks at all that reach it.
// The windows of one column that have their winner in one row have the same winner. So dy goes down
// to the winners' rows with its tap along w, and then along to their columns.
template <typename Config>
struct ShortRoutingPass : PassTypes<Config> {
  using Types = PassTypes<Config>;
  using Total = typename Config::Accumulator;
  using Cell = Routed<Total>;
  static constexpr u32 kPlanes = Config::kWindows.d.window, kRows = Config::kWindows.h.window;
  static constexpr u32 kColumns = Config::kWindows.w.window, kNone = 0xff;
  static_assert(kRows * kColumns <= kNone && kRows <= 32 && kColumns <= 32);

  BARACUDA_INLINE static Cell nothing() { return {0, kNone}; }

  // Of several planes.
  BARACUDA_INLINE static Cell combine(Cell a, Cell b) {
    return {a.sum + b.sum, least(a.tap, b.tap)};
  }

  template <typename Value, typename GetPlace>
  BARACUDA_INLINE static void lift(const typename Types::Loaded& loaded, bool, Value& cells, double,
                                   GetPlace place) {
#pragma unroll
    for (int i = 0; i < Config::kSourceVector; ++i) {
      const u32 tap = pinned(loaded.saved.get(i)) - (kPlanes - 1 - place(i).kd) * kRows * kColumns;
      cells.of[i] = {loaded.source.template get_widened<Total>(i), tap};
      if (kPlanes > 1 && tap >= kRows * kColumns) cells.of[i] = nothing();
    }
  }

  template <typename Line, typename Totals>
  BARACUDA_INLINE static void slide_down(const Line& line, Totals& totals) {
    route<kRows, kColumns>(line, totals, nothing(), [](Cell& total, Cell cell, bool is_first) {
      total = {is_first ? cell.sum : total.sum + cell.sum, cell.tap};
    });
  }

  template <typename Line, typename Totals>
  BARACUDA_INLINE static void slide_along(const Line& line, Totals& totals) {
    route<kColumns, 1>(line, totals, Total(0), [](Total& total, Cell cell, bool is_first) {
      total = is_first ? cell.sum : total + cell.sum;
    });
  }

  template <typename Totals, typename GetPlace>
  BARACUDA_INLINE static void finish(const Totals& totals, typename Types::Finished& finished,
                                     double, GetPlace) {
    finished.results.set_rounded(
        [&](int i) { return WindowReduction<Config>::with_slope(totals.of[i], finished.x, i); });
  }

 private:
  // Adds each cell to the total that its tap names, where kInner taps make one step along the line.
  // One instruction turns the bits of a mask into conditions, so each place costs one addition.
  template <int kWindow, u32 kInner, typename Value, typename Totals, int kCount, typename Empty,
            typename Add>
  BARACUDA_INLINE static void route(const Value (&line)[kCount + kWindow - 1],
                                    Totals (&totals)[kCount], Empty empty, Add add) {
#pragma unroll
    for (int v = 0; v < sizeof(Value) / sizeof(Cell); ++v) {
#pragma unroll
      for (int i = 0; i < kCount + kWindow - 1; ++i) {
        if (i < kCount) totals[i].of[v] = empty;
        const Cell cell = line[i].of[v];
        const u32 mask = __funnelshift_lc(0, 2, tap_quotient<u8, kInner>(cell.tap));
#pragma unroll
        for (int k = 0; k < kWindow; ++k) {
          const int to = i - (kWindow - 1) + k;
          if (is_below(to, kCount) && (mask & 2 << k)) {
            add(totals[to].of[v], {cell.sum, cell.tap - k * kInner}, to == i);
          }
        }
      }
    }
  }
};

template <typename Config>
using SlidingPass =
    If<Config::kSaves != Saved::kOffsets,
       If<kSame<typename Config::Paired, void>, TotalsPass<Config>, PairsPass<Config>>,
       If<Config::kForward, WinnersPass<Config>, ShortRoutingPass<Config>>>;

}  // namespace baracuda::cuda
