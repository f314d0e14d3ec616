// The loops between arrays and words, for the instruction set BARACUDA_INSTRUCTION_SET. Lanes hold
// neighbouring columns.
#include "cpu/simd/conversions.h"
#include "expression/cpu/loops.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {
namespace {

struct Bool {
  u8 byte;
};

// Words of the other types are moved as their bits.
template <typename T>
using WordOf = If<kIsHalf<T>, float, If<sizeof(T) == 8, u64, i32>>;

template <typename T>
BARACUDA_INLINE auto widened(const T* from) {
  if constexpr (kSame<T, Bool>) {
    return load_widened<i32>(&from->byte) != 0;
  } else {
    return load_widened<WordOf<T>>(from);
  }
}

template <typename T>
BARACUDA_INLINE WordOf<T> widened_one(T element) {
  if constexpr (kIsHalf<T>) {
    return from_halves<T>(Halves{element.bits})[0];
  } else if constexpr (kSame<T, Bool>) {
    return -(element.byte != 0);
  } else {
    return element;
  }
}

template <typename T, typename V>
BARACUDA_INLINE auto elements_of(V words) {
  if constexpr (kIsHalf<T>) {
    return to_halves<T>(words);
  } else if constexpr (kSame<T, Bool>) {
    return truncated<u8>(words & 1);
  } else {
    return words;
  }
}

// Calls body(i) for vectors that cover at least one vector's columns. The last two may overlap.
template <int kCount, typename Body>
BARACUDA_INLINE void cover(i64 columns, Body body) {
  i64 i = 0;
  for (; i + 4 * kCount <= columns; i += 4 * kCount) {
    BARACUDA_UNROLL
    for (int j = 0; j < 4; ++j) body(i + j * kCount);
  }
#pragma GCC unroll 1
  for (; i < columns; i += kCount) body(least(i, columns - kCount));
}

template <typename T>
__attribute__((flatten)) void load_elements(const Move& given) {
  using W = WordOf<T>;
  const auto [array, offset, row_stride, column_stride, words, rows, columns] = given;
  for (i64 row = 0; row < rows; ++row) {
    const T* const from = static_cast<const T*>(array) + offset + row * row_stride;
    W* const to = reinterpret_cast<W*>(words[row]);
    if (columns >= kLanes<W> && column_stride == 1) {
      cover<kLanes<W>>(columns, [=](i64 i) { store(to + i, widened(from + i)); });
    } else if (columns >= kLanes<W> && column_stride == 0) {
      const auto same = splat(widened_one(*from));
      cover<kLanes<W>>(columns, [=](i64 i) { store(to + i, same); });
    } else {
      for (i64 i = 0; i < columns; ++i) {
        store(to + i, widened_one(load<T>(opaque(from + i * column_stride))));
      }
    }
  }
}

// Two vectors share the packing, and the test for NaN.
BARACUDA_INLINE void store_pair(BFloat16* to, const float* from) {
  const Floats first = load_at(from), second = load_at(from + kLanes<float>);
  if (__builtin_expect(!any(is_unordered(first, second)), 1)) {
    return store(to, high_halves(rounded_to_bfloat16(first), rounded_to_bfloat16(second)));
  }
  store(to, to_halves<BFloat16>(first));
  store(to + kLanes<float>, to_halves<BFloat16>(second));
}

template <typename T>
__attribute__((flatten)) void store_elements(const Move& given) {
  using W = WordOf<T>;
  const auto [array, offset, row_stride, column_stride, words, rows, columns] = given;
  for (i64 row = 0; row < rows; ++row) {
    T* const to = static_cast<T*>(array) + offset + row * row_stride;
    const W* const from = reinterpret_cast<const W*>(words[row]);
    if constexpr (kSame<T, BFloat16>) {
      if (columns >= kLanes<T> && column_stride == 1) {
        cover<kLanes<T>>(columns, [=](i64 i) { store_pair(to + i, from + i); });
        continue;
      }
    }
    if (columns >= kLanes<W> && column_stride == 1) {
      cover<kLanes<W>>(columns, [=](i64 i) { store(to + i, elements_of<T>(load_at(from + i))); });
      continue;
    }
    for (i64 i = 0; i < columns; i += kLanes<W>) {
      const auto elements = elements_of<T>(load_at(from + i));
      const i64 count = opaque(least<i64>(columns - i, kLanes<W>));  // so that it is not unrolled
      for (i64 lane = 0; lane < count; ++lane) {
        store(to + (i + lane) * column_stride, elements[lane]);
      }
    }
  }
}

// The compiler vectorises this better than it does a vector's conversion.
template <typename T, bool kSaturates>
void store_integers(const Move& given) {
  constexpr i32 kValues = 1 << 8 * sizeof(T), kLowest = T(-1) < 0 ? -kValues / 2 : 0;
  const auto narrow = [](i32 word) {
    return kSaturates ? greatest(kLowest, least(word, kLowest + kValues - 1)) : word;
  };
  const auto [array, offset, row_stride, column_stride, words, rows, columns] = given;
  for (i64 row = 0; row < rows; ++row) {
    T* __restrict const to = static_cast<T*>(array) + offset + row * row_stride;
    const i32* __restrict const from = reinterpret_cast<const i32*>(words[row]);
    if (column_stride == 1) {
      for (i64 i = 0; i < columns; ++i) to[i] = narrow(from[i]);
    } else {
      for (i64 i = 0; i < columns; ++i) *opaque(to + i * column_stride) = narrow(from[i]);
    }
  }
}

template <typename W>
void write_offsets(const Move& given) {
  const auto [array, offset, row_stride, column_stride, words, rows, columns] = given;
  for (i64 row = 0; row < rows; ++row) {
    W* const to = reinterpret_cast<W*>(words[row]);
    W next = offset + row * row_stride;
    for (i64 i = 0; i < columns; ++i, next += W(column_stride)) to[i] = next;
  }
}

template <typename T>
MoveLoop load_or_store(Op op, [[maybe_unused]] bool saturates) {
  if (op == Op::kLoad) return load_elements<T>;
  if constexpr (sizeof(T) < 4 && !kIsHalf<T> && !kSame<T, Bool>) {
    return saturates ? store_integers<T, true> : store_integers<T, false>;
  } else {
    return store_elements<T>;
  }
}

}  // namespace

MoveLoop move_loop(Op op, ElementType type, bool saturates) {
  if (op == Op::kIota) return byte_width(type) == 8 ? write_offsets<u64> : write_offsets<u32>;
  switch (type) {
    case ElementType::kF16:
      return load_or_store<Float16>(op, saturates);
    case ElementType::kBF16:
      return load_or_store<BFloat16>(op, saturates);
    case ElementType::kBool:
      return load_or_store<Bool>(op, saturates);
    case ElementType::kI8:
      return load_or_store<i8>(op, saturates);
    case ElementType::kU8:
      return load_or_store<u8>(op, saturates);
    case ElementType::kI16:
      return load_or_store<i16>(op, saturates);
    case ElementType::kU16:
      return load_or_store<u16>(op, saturates);
    default:
      return byte_width(type) == 8 ? load_or_store<u64>(op, saturates)
                                   : load_or_store<i32>(op, saturates);
  }
}

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
