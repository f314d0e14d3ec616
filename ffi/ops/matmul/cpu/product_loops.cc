// The loops of a matrix product, compiled for each instruction set. Each runs within one task, and
// lanes hold neighbouring columns of the result.
// A *micro-panel* is a few packed rows of a. The microkernel keeps its product with a few vectors
// of b's panels in registers. It multiplies those vectors by each row's word, broadcast to every
// lane.
#include "ops/matmul/cpu/product_loops.h"

#include <type_traits>

#include "ops/matmul/cpu/convolution_loops.h"
#include "ops/matmul/cpu/factors.h"

#ifdef __AMX_INT8__
#include "ops/matmul/cpu/amx.h"
#endif

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

#ifdef __AMX_INT8__
template <typename A>
constexpr bool kUsesAmx = kIsInteger<A>;
#else
template <typename A>
constexpr bool kUsesAmx = false;
#endif

// Both follow from the number of registers.
template <typename A>
constexpr int kMicroPanelRows = kUsesAmx<A> ? 32 : 6;
template <typename A>
constexpr int kMicroPanelVectors = kVectorBytes == 64 && !kUsesAmx<A> ? 4 : 2;

// Rows of b that are read side by side. With a pitch of 4096 bytes, 16 would overflow a cache set.
constexpr i64 kBandRows = 8;
constexpr i64 kAheadBytes = 16384;  // of b, which are on their way to the cache

template <typename A>
void pack_micro_panel(const Elements& a, const i64* rows, i64 count, i64 depth, void* to,
                      u32* sums) {
  const i64 next_micro_panel = kMicroPanelRows<A> * a.pitch;
  with_factor<A, u8>(a, [&](const auto factor) {
    for (i64 r = 0; r < count; ++r) {
      const char* const row = a.first + rows[r] * factor.kBytes;
      A* const packed = static_cast<A*>(to) + r * kMicroPanelPitch;
      Vector<A> totals{};
      for_each_vector<A>(depth, [&](i64 first, auto load) {
        const Vector<A> words = load(factor, row);
        __builtin_prefetch(row + first * factor.kBytes + next_micro_panel, 0, 2);
        store(packed + u64(first) / kGroup<A>, words);
        if constexpr (kIsInteger<A>) {
          if (sums) totals = add_products(totals, words, ones());
        }
      });
      if (sums) sums[r] += sum_of_lanes(totals);
    }
  });
}

// Calls use(group, vectors) for each group of a span, in `rows` rows from the start of a band.
template <typename A, bool kIsInside, bool kInOrder, typename Factor, typename Use>
BARACUDA_INLINE void read_span(const Factor& factor, const char* from, i64 rows, i64 ahead,
                               u32* sums, Use use) {
  const i64 pitch = factor.elements.pitch;
  Words totals[kSpanVectors];
  if constexpr (kIsInteger<A>) {
    for (int v = 0; v < kSpanVectors; ++v) totals[v] = load_at(sums + v * kLanes<A>);
  }
#pragma GCC unroll 1
  for (i64 row = 0; row < rows; row += kGroup<A>, from += kGroup<A> * pitch) {
    asm("" : "+r"(from));  // or GCC keeps a pointer for each row, and runs out of registers
    for (int r = 0; r < kGroup<A>; ++r) {
      for (int line = 0; line < kSpan<A> * factor.kBytes; line += 64) {
        __builtin_prefetch(from + r * pitch + ahead + line, 0, 2);
      }
    }
    Vector<A> vectors[kSpanVectors];
    factor.template across<kIsInside, kInOrder>(from, rows - row, vectors);
    use(u64(row) / kGroup<A>, vectors);
    if constexpr (kIsInteger<A>) {
      for (int v = 0; v < kSpanVectors; ++v)
        totals[v] = add_products(totals[v], ones(), vectors[v]);
    }
  }
  if constexpr (kIsInteger<A>) {
    for (int v = 0; v < kSpanVectors; ++v) store(sums + v * kLanes<A>, totals[v]);
  }
}

// Reads b in bands of rows. For each span of a band, it calls visit(group, column, read) with the
// band's first group. read(use) is read_span.
template <typename A, bool kInOrder, typename Visit>
BARACUDA_INLINE void for_each_span(const Elements& b, i64 depth, i64 columns, u32* sums,
                                   Visit visit) {
  with_factor<A, i8>(b, [&](const auto factor) {
    const i64 row_bytes = round_up(columns, kSpan<A>) * factor.kBytes;
    const i64 ahead = greatest(kBandRows, kAheadBytes / row_bytes) * b.pitch;
    for (i64 band = 0; band < depth; band += kBandRows) {
      const char* const first = b.first + band * b.pitch;
      const i64 rows = least(kBandRows, depth - band);
      const auto read_band = [&](auto is_inside) __attribute__((always_inline)) {
        for (i64 column = 0; column < columns; column += kSpan<A>) {
          visit(band / kGroup<A>, column, [&](auto use) __attribute__((always_inline)) {
            read_span<A, is_inside.value, kInOrder>(factor, first + column * factor.kBytes, rows,
                                                    ahead, sums + column, use);
          });
        }
      };
      const bool is_inside =
          rows % kGroup<A> == 0 && (rows - 1) * b.pitch + row_bytes <= b.end - first;
      is_inside ? read_band(std::true_type{}) : read_band(std::false_type{});
    }
  });
}

// The offset of a place in the first group of b, which is given as if its lines were side by side.
BARACUDA_INLINE i64 in_panels(u64 bytes, i64 pitch) {
  return bytes / kPanelLineBytes * pitch + bytes % kPanelLineBytes;
}

template <typename A>
void pack_block(const Elements& b, i64 depth, i64 columns, void* to, u32* sums) {
  const i64 pitch = pitch_of_panels(ceil_div<i64>(depth, kGroup<A>));
  for_each_span<A, true>(
      b, depth, columns, sums,
      [=](i64 first, i64 column, auto read) __attribute__((always_inline)) {
        char* const span = static_cast<char*>(to) + in_panels(column * sizeof(A), pitch);
        read([=](i64 group, const Vector<A>* vectors) {
          for (int v = 0; v < kSpanVectors; ++v) {
            store(span + (first + group) * kPanelLineBytes + in_panels(v * kVectorBytes, pitch),
                  vectors[v]);
          }
        });
      });
}

// Part of a tile, in registers.
template <typename A, int kRows, int kVectors>
struct Sums {
  Vector<A> of[kRows][kVectors];

  template <typename Visit>
  BARACUDA_INLINE void for_each(Visit visit) {
    BARACUDA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      BARACUDA_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(row, v, of[row][v]);
    }
  }

  BARACUDA_INLINE void clear() {
    for_each([](int, int, Vector<A>& sum) { sum = Vector<A>{}; });
  }
  BARACUDA_INLINE void read(Table tile) {
    for_each(
        [=](int row, int v, auto& sum) { sum = load<Vector<A>>(tile[row] + v * kVectorBytes); });
  }
  BARACUDA_INLINE void write(Table tile) {
    for_each([=](int row, int v, auto& sum) { store(tile[row] + v * kVectorBytes, sum); });
  }
  BARACUDA_INLINE void add(const A* a, const Vector<A>* b) {
    for_each([=](int row, int v, Vector<A>& sum) {
      sum = add_products(sum, splat(a[row * kMicroPanelPitch]), b[v]);
    });
  }
};

// With few rows, a microkernel is as fast as b arrives. So it asks for the panels of the next one.
template <int kRows, int kBytes>
BARACUDA_INLINE void prefetch_next(Panels b) {
  constexpr int kPanels = ceil_div<int>(kBytes, kPanelLineBytes);
  for (int i = 0; kRows <= 2 && i < kPanels; ++i)
    __builtin_prefetch(b.first + (kPanels + i) * b.pitch, 0, 2);
}

// A microkernel for panels whose words hold the groups that add_products takes.
template <typename A, int kRows, int kVectors>
__attribute__((noinline)) void multiply_words(const A* micro_panel, Panels b, i64 depth, bool adds,
                                              Table tile) {
  Sums<A, kRows, kVectors> sums;
  adds ? sums.read(tile) : sums.clear();
  const A* const end = micro_panel + ceil_div<i64>(depth, kGroup<A>);
  do {
    Vector<A> vectors[kVectors];
    BARACUDA_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      vectors[v] = load<Vector<A>>(b.first + in_panels(v * kVectorBytes, b.pitch));
    }
    sums.add(micro_panel, vectors);
    prefetch_next<kRows, kVectors * kVectorBytes>(b);
    b.first += kPanelLineBytes;
  } while (++micro_panel < end);
  sums.write(tile);
}

template <size_t... kLane>
BARACUDA_INLINE Words sums_of_pairs(Words low, Words high, std::index_sequence<kLane...>) {
  return shuffled<2 * kLane...>(low, high) + shuffled<2 * kLane + 1 ...>(low, high);
}

// One for packed weights where add_products takes 16 bits. It widens them as it goes, so a column
// takes two lanes, which are added at the end.
template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_bytes(const u32* micro_panel, Panels b, i64 depth,
                                              bool adds, Table tile) {
  Sums<u32, kRows, 2 * kVectors> halves;
  halves.clear();
  const u32* const end = micro_panel + ceil_div<i64>(depth, 2);
  do {
    Words vectors[2 * kVectors];
    BARACUDA_UNROLL
    for (int v = 0; v < 2 * kVectors; ++v) {
      const char* const bytes = b.first + in_panels(v * kVectorBytes / 2, b.pitch);
      vectors[v] = Words(sign_extended(load<Vector<i8, kLanes<i16>>>(bytes)));
    }
    halves.for_each([&](int row, int v, Words& sum) {
      sum = add_products(sum, Words(splat(load<u64>(micro_panel + row * kMicroPanelPitch))),
                         vectors[v]);
    });
    prefetch_next<kRows, kVectors * kVectorBytes>(b);
    b.first += kPanelLineBytes;
  } while ((micro_panel += 2) < end);
  Words stored[kRows][2 * kVectors];  // or GCC keeps the sums in memory throughout
  halves.write({opaque(reinterpret_cast<char*>(stored)), sizeof stored[0]});
  for (int row = 0; row < kRows; ++row) {
    for (int v = 0; v < kVectors; ++v) {
      char* const to = tile[row] + v * kVectorBytes;
      const Words sum = sums_of_pairs(stored[row][2 * v], stored[row][2 * v + 1],
                                      std::make_index_sequence<kLanes<u32>>());
      store(to, adds ? sum + load<Words>(to) : sum);
    }
  }
}

// Takes kVectors at a time, and what is left with fewer.
template <typename A, bool kWidens, int kRows, int kVectors>
BARACUDA_INLINE void multiply_from(i64 column, const A* micro_panel, Panels b, i64 depth,
                                   i64 columns, bool adds, Table tile) {
  for (; columns - column > (kVectors - 1) * kLanes<A>; column += kVectors * kLanes<A>) {
    const Panels own{b.first + in_panels(column * sizeof(A), b.pitch), b.pitch};
    const Table part{tile.words + column * sizeof(A), tile.pitch};
    if constexpr (kWidens) {
      multiply_bytes<kRows, kVectors>(micro_panel, own, depth, adds, part);
    } else {
      multiply_words<A, kRows, kVectors>(micro_panel, own, depth, adds, part);
    }
  }
  if constexpr (kVectors > 1) {
    multiply_from<A, kWidens, kRows, kVectors - 1>(column, micro_panel, b, depth, columns, adds,
                                                   tile);
  }
}

template <typename A, bool kWidens, int kRows = kMicroPanelRows<A>>
void multiply(const void* micro_panel, i64 rows, Panels b, i64 depth, i64 columns, bool adds,
              Table tile) {
  if constexpr (kUsesAmx<A>) {
#ifdef __AMX_INT8__
    amx::multiply(micro_panel, rows, b, depth, columns, adds, tile);
#endif
  } else {
    if constexpr (kIsInteger<A> && kRows > 1) {
      constexpr int kFewer = greatest(kRows - 2, 1);
      if (rows <= kFewer)
        return multiply<A, kWidens, kFewer>(micro_panel, rows, b, depth, columns, adds, tile);
    }
    constexpr int kVectors = kMicroPanelVectors<A> / (kWidens && kRows > 2 ? 2 : 1);
    multiply_from<A, kWidens, kRows, kVectors>(0, static_cast<const A*>(micro_panel), b, depth,
                                               columns, adds, tile);
  }
}

template <typename A, int kRows = 1>
void stream(const void* micro_panel, i64 rows, const Elements& b, i64 depth, i64 columns,
            Table tile, u32* b_sums) {
  if constexpr (kRows < kStreamRows) {
    if (rows > kRows)
      return stream<A, 2 * kRows>(micro_panel, rows, b, depth, columns, tile, b_sums);
  }
  for_each_span<A, false>(b, depth, columns, b_sums,
                          [=](i64 first, i64 column, auto read) __attribute__((always_inline)) {
                            const Table span{tile.words + column * sizeof(A), tile.pitch};
                            Sums<A, kRows, kSpanVectors> sums;
                            sums.read(span);
                            read([&](i64 group, const Vector<A>* vectors) {
                              sums.add(static_cast<const A*>(micro_panel) + first + group, vectors);
                            });
                            sums.write(span);
                          });
}

template <typename A>
void dot(const Elements& a, const Elements& b, i64 depth, void* to, u32* a_sum, u32* b_sum) {
  with_factor<A, u8>(a, [&](const auto row) {
    with_factor<A, i8>(b, [&](const auto column) {
      Vector<A> products{}, a_sums{}, b_sums{};
      for_each_vector<A>(depth, [&](i64, auto load) {
        const Vector<A> left = load(row, a.first), right = load(column, b.first);
        products = add_products(products, left, right);
        if constexpr (kIsInteger<A>) {
          a_sums = add_products(a_sums, left, ones());
          b_sums = add_products(b_sums, ones(), right);
        }
      });
      store(to, sum_of_lanes(products));
      *a_sum = sum_of_lanes(a_sums);
      *b_sum = sum_of_lanes(b_sums);
    });
  });
}

void subtract_outer(Table tile, i64 rows, i64 columns, const u32* by_row, const u32* by_column) {
  for (i64 column = 0; column < columns; column += kLanes<u32>) {
    const Words terms = load_at(by_column + column);
    for (i64 row = 0; row < rows; ++row) {
      char* const words = tile[row] + column * sizeof(u32);
      store(words, load<Words>(words) - by_row[row] * terms);
    }
  }
}

template <typename A>
constexpr ProductLoops kLoops{kMicroPanelRows<A>,
                              kGroup<A>,
                              kSpan<A>,
                              kMicroPanelVectors<A> * kLanes<A>,
                              pack_micro_panel<A>,
                              pack_block<A>,
                              multiply<A, false>,
                              multiply<A, kGroup<A> == 2>,
                              stream<A>,
                              unzip<A>,
                              dot<A>,
                              subtract_outer,
                              pack_patches,
                              zip_taps,
                              sum_taps};

}  // namespace

ProductLoops product_loops(ElementType accumulator) {
  if (accumulator == ElementType::kU32) return kLoops<u32>;
  return accumulator == ElementType::kF32 ? kLoops<float> : kLoops<double>;
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
