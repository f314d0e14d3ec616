// Makes an OperationLoop from a function of vectors. Lanes hold neighbouring columns.
#pragma once

#include "cpu/simd/simd.h"
#include "expression/cpu/loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// A function derives from this, which names the words of its result and its arguments. Its `of`
// takes vectors with as many lanes as the widest of those words allows.
template <typename Result, typename... Arguments>
struct Takes {
  using Types = Takes;
  static constexpr bool kIsChecked = false;  // whether `of` is first told where its vectors are
  static constexpr bool kReadsAhead = false;
  static constexpr int kArguments = sizeof...(Arguments);
  static constexpr int kCount =
      sizeof(Result) == 8 || ((sizeof(Arguments) == 8) || ...) ? kLanes<u64> : kLanes<u32>;
};

inline constexpr u32 kAnySplats = ~0u;

BARACUDA_INLINE constexpr bool has_bit(u32 bits, size_t number) { return bits >> number & 1; }

// One argument's vectors along a row.
template <typename T, int kCount, bool kMaySplat, bool kIsKnown>
class RowReader {
 public:
  using V = Vector<T, kCount>;
  static constexpr bool kMayStream = !(kMaySplat && kIsKnown);

  BARACUDA_INLINE RowReader(const char* row, bool is_splat) : next_(row) {
    if (kMaySplat) same_ = load<T>(row) - V{};
    if (kMaySplat && kMayStream && is_splat) {
      next_ = reinterpret_cast<const char*>(&same_);
      step_ = 0;
    }
  }

  BARACUDA_INLINE V at(i64 column) const {
    return kMayStream ? load<V>(next_ + column * step_) : same_;
  }

 private:
  V same_{};
  const char* next_;
  i64 step_ = sizeof(T);
};

// Where the splats are known when compiling, they stay in registers and the loop is unrolled.
template <typename Function, u32 kSplats, typename Result, typename... Arguments, size_t... kIndex>
BARACUDA_INLINE void each_vector(const Operands& given, Takes<Result, Arguments...>,
                                 std::index_sequence<kIndex...>) {
  constexpr int kCount = Function::kCount;
  constexpr bool kIsKnown = kSplats != kAnySplats;
  const i64 columns = given.columns;
  ReadAhead ahead = Function::kReadsAhead ? *given.ahead : ReadAhead();  // a store may alias it
  char* to = given.to.words;
  const char* from[] = {given.from[kIndex].words...};
  const auto along_row = [&]([[maybe_unused]] i64 row,
                             const auto&... readers) __attribute__((always_inline)) {
    const auto step = [&](i64 i) __attribute__((always_inline)) {
      if constexpr (Function::kIsChecked) {
        store(to + i * sizeof(Result), Function::of(given, row, i, readers.at(i)...));
      } else {
        store(to + i * sizeof(Result), Function::of(readers.at(i)...));
      }
    };
    i64 i = 0;
    for (; kIsKnown && i + 4 * kCount <= columns; i += 4 * kCount) {
      if (Function::kReadsAhead) ahead.advance(4 * kCount * sizeof(Result));
      BARACUDA_UNROLL
      for (int j = 0; j < 4; ++j) step(i + j * kCount);
    }
#pragma GCC unroll 1
    for (; i < columns; i += kCount) {
      if (Function::kReadsAhead) ahead.advance(least<i64>(kCount, columns - i) * sizeof(Result));
      step(i);
    }
  };
  for (i64 row = 0, rows = given.rows; row < rows; ++row, to += given.to.pitch) {
    along_row(row, RowReader<Arguments, kCount, has_bit(kSplats, kIndex), kIsKnown>(
                       from[kIndex], has_bit(given.splats, kIndex))...);
    ((from[kIndex] += given.from[kIndex].pitch), ...);
  }
  if (Function::kReadsAhead) *given.ahead = ahead;
}

template <typename Function, u32 kSplats = kAnySplats>
__attribute__((flatten)) void vector_loop(const Operands& given) {
  each_vector<Function, kSplats>(given, typename Function::Types{},
                                 std::make_index_sequence<Function::kArguments>{});
}

// For a function so short and so common that each pattern of splats is worth a loop.
template <typename Function, u32 kSplats = 0>
OperationLoop unrolled_loop(u32 splats) {
  if constexpr (kSplats + 1 == 1 << Function::kArguments) {
    return vector_loop<Function>;
  } else {
    return splats == kSplats ? vector_loop<Function, kSplats>
                             : unrolled_loop<Function, kSplats + 1>(splats);
  }
}

// Goes down kVectors neighbouring vectors of each row, from `column` on.
template <typename Function, u32 kHeld, int kVectors, size_t... kIndex>
BARACUDA_INLINE void down_rows(const Operands& given, i64 column, std::index_sequence<kIndex...>) {
  const i64 first = column * sizeof(float), pitches[] = {given.from[kIndex].pitch...};
  const char* from[] = {given.from[kIndex].words + first...};
  Floats held[kVectors][sizeof...(kIndex)];
  BARACUDA_UNROLL
  for (int k = 0; k < kVectors; ++k) {
    ((held[k][kIndex] = load<Floats>(from[kIndex] + k * kVectorBytes)), ...);
  }
  const auto [words, pitch] = given.to;
  for (char *to = words + first, *const end = to + given.rows * pitch; to != end; to += pitch) {
    BARACUDA_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      store(
          to + k * kVectorBytes,
          Function::of(has_bit(kHeld, kIndex) ? held[k][kIndex]
                                              : load<Floats>(from[kIndex] + k * kVectorBytes)...));
    }
    ((from[kIndex] += pitches[kIndex]), ...);
  }
}

// For a function of f32 with no splats. A short one spends most of its time on loads.
template <typename Function, u32 kHeld>
__attribute__((flatten)) void holding_loop(const Operands& given) {
  constexpr int kVectors = __builtin_popcount(kHeld) > 2 ? 2 : 4;  // as the registers allow
  constexpr auto kEach = std::make_index_sequence<Function::kArguments>{};
  i64 i = 0;
  for (; i + kVectors * kLanes<float> <= given.columns; i += kVectors * kLanes<float>) {
    down_rows<Function, kHeld, kVectors>(given, i, kEach);
  }
  for (; i < given.columns; i += kLanes<float>) down_rows<Function, kHeld, 1>(given, i, kEach);
}

// Both give null unless the broadcasts are among the patterns.
template <typename Function, u32... kPatterns>
OperationLoop loop_with_splats(Broadcasts given) {
  OperationLoop loop = nullptr;
  ((loop = given.splats == kPatterns ? vector_loop<Function, kPatterns> : loop), ...);
  return loop;
}

template <typename Function, u32... kPatterns>
OperationLoop loop_that_holds(Broadcasts given) {
  OperationLoop loop = nullptr;
  ((loop = given.held == kPatterns ? holding_loop<Function, kPatterns> : loop), ...);
  return given.splats == 0 ? loop : nullptr;
}

// For a function whose `of` takes single words.
template <typename Function, typename Result, typename... Arguments, size_t... kIndex>
BARACUDA_INLINE void each_word(const Operands& given, Takes<Result, Arguments...>,
                               std::index_sequence<kIndex...>) {
  const i64 steps[] = {i64(given.splats >> kIndex & 1 ? 0 : sizeof(Arguments))...};
  for (i64 row = 0; row < given.rows; ++row) {
#pragma GCC unroll 1
    for (i64 i = 0; i < given.columns; ++i) {
      store<Result>(given.to[row] + i * sizeof(Result),
                    Function::of(load<Arguments>(given.from[kIndex][row] + i * steps[kIndex])...));
    }
  }
}

template <typename Function>
void word_loop(const Operands& given) {
  each_word<Function>(given, typename Function::Types{},
                      std::make_index_sequence<Function::kArguments>{});
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
