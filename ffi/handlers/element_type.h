#pragma once

#include "common/basics.h"

namespace baracuda {

enum class ElementType {
  kF16,
  kBF16,
  kF32,
  kF64,
  kI8,
  kU8,
  kI32,
  kI64,
  kU16,
  kU32,
  kI16,
  kU64,
  kBool
};

// In the enum's order.
inline constexpr struct {
  const char *numpy_name, *device_name;
  int bytes;
} kElementTypes[] = {
    {"float16", "Float16", 2}, {"bfloat16", "BFloat16", 2}, {"float32", "float", 4},
    {"float64", "double", 8},  {"int8", "i8", 1},           {"uint8", "u8", 1},
    {"int32", "i32", 4},       {"int64", "i64", 8},         {"uint16", "u16", 2},
    {"uint32", "u32", 4},      {"int16", "i16", 2},         {"uint64", "u64", 8},
    {"bool", "u8", 1}};

BARACUDA_INLINE constexpr int byte_width(ElementType type) {
  return kElementTypes[int(type)].bytes;
}
constexpr const char* device_name(ElementType type) { return kElementTypes[int(type)].device_name; }
BARACUDA_INLINE constexpr bool is_float(ElementType type) { return type <= ElementType::kF64; }
BARACUDA_INLINE constexpr bool can_pool(ElementType type) { return type <= ElementType::kI32; }

BARACUDA_INLINE constexpr bool can_index(ElementType type) {
  return type == ElementType::kI32 || type == ElementType::kI64;
}

// Calls body(Bits{}) with the unsigned integer type of that many bytes.
template <typename Body>
BARACUDA_INLINE void with_bits(int bytes, Body body) {
  if (bytes == 1) return body(u8{});
  if (bytes == 2) return body(u16{});
  if (bytes == 4) return body(u32{});
  body(u64{});
}

}  // namespace baracuda
