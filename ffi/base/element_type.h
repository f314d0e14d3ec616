// The types of arrays, as values. base/basics.h has them as C++ types.
#pragma once

#include "base/basics.h"

namespace baracuda {

// Exported programs hold these numbers.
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

inline constexpr struct {
  ElementType type;
  const char *numpy_name, *device_name;
  int bytes;
} kElementTypes[] = {
    {ElementType::kF16, "float16", "Float16", 2}, {ElementType::kBF16, "bfloat16", "BFloat16", 2},
    {ElementType::kF32, "float32", "float", 4},   {ElementType::kF64, "float64", "double", 8},
    {ElementType::kI8, "int8", "i8", 1},          {ElementType::kU8, "uint8", "u8", 1},
    {ElementType::kI32, "int32", "i32", 4},       {ElementType::kI64, "int64", "i64", 8},
    {ElementType::kU16, "uint16", "u16", 2},      {ElementType::kU32, "uint32", "u32", 4},
    {ElementType::kI16, "int16", "i16", 2},       {ElementType::kU64, "uint64", "u64", 8},
    {ElementType::kBool, "bool", "u8", 1}};

static_assert(
    [] {
      int row = 0;
      for (const auto& each : kElementTypes) {
        if (int(each.type) != row++) return false;
      }
      return true;
    }(),
    "a type's number is its row in kElementTypes");

BARACUDA_INLINE constexpr int byte_width(ElementType type) {
  return kElementTypes[int(type)].bytes;
}
constexpr const char* device_name(ElementType type) { return kElementTypes[int(type)].device_name; }

BARACUDA_INLINE constexpr bool is_float(ElementType type) {
  using Type = ElementType;
  return is_one_of(type, Type::kF16, Type::kBF16, Type::kF32, Type::kF64);
}

BARACUDA_INLINE constexpr bool can_pool(ElementType type) {
  return !is_one_of(type, ElementType::kU32, ElementType::kU64, ElementType::kBool);
}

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
