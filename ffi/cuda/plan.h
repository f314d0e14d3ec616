// What every planner uses. Planning needs no GPU.
#pragma once

#include <cstdint>
#include <cstring>
#include <numeric>
#include <type_traits>
#include <vector>

#include "cuda/launch.h"

namespace baracuda::cuda {

inline constexpr i64 kVectorBytes = 16;
inline constexpr i64 kWarp = 32;

constexpr i64 whole_warps(i64 threads) { return round_up(threads, kWarp); }

// All that a plan may know of a buffer's address.
inline i64 aligned_bytes(const void* buffer) {
  return std::gcd<u64>(reinterpret_cast<uintptr_t>(buffer), kVectorBytes);
}

// The most elements of that many bytes, dividing `wanted`, that can move at once. A move of over 16
// bytes is several moves.
inline i64 aligned_elements(const void* buffer, i64 element_bytes, i64 wanted) {
  const i64 bytes = aligned_bytes(buffer);
  return bytes < kVectorBytes ? std::gcd(wanted, greatest<i64>(bytes / element_bytes, 1)) : wanted;
}

// The size of the fewest parts, of at most `limit`, that cover `total` most evenly.
constexpr i64 even_part(i64 total, i64 limit) { return ceil_div(total, ceil_div(total, limit)); }

// The nearest powers of two that are at most and at least n. Both give 1 for less than that.
constexpr i64 bit_floor(i64 n) { return n <= 1 ? 1 : 2 * bit_floor(n / 2); }
constexpr i64 bit_ceil(i64 n) { return bit_floor(2 * n - 1); }

// Everything about a call that its plan depends on.
class PlanKey {
 public:
  explicit PlanKey(size_t words = 48) { words_.reserve(words); }

  // Takes numbers and enums. A buffer adds its alignment.
  template <typename... Fields>
  void add(Fields... fields) {
    (words_.push_back(word_of(fields)), ...);
  }

  void append(const PlanKey& other) {
    words_.insert(words_.end(), other.words_.begin(), other.words_.end());
  }

  bool operator<(const PlanKey& other) const { return words_ < other.words_; }

 private:
  template <typename Field>
  static i64 word_of(Field field) {
    if constexpr (std::is_pointer_v<Field>) {
      return aligned_bytes(field);
    } else if constexpr (std::is_floating_point_v<Field>) {
      const double wide = field;
      i64 bits;
      std::memcpy(&bits, &wide, sizeof bits);
      return bits;
    } else {
      return i64(field);
    }
  }

  std::vector<i64> words_;
};

}  // namespace baracuda::cuda
