#pragma once

#include <type_traits>

#include "base/basics.h"

namespace baracuda::cpu {

// Calls body(bytes), with a constant for the usual sizes of a short row. A copy of so many bytes is
// then one move, and no call.
template <typename Body>
void with_row_bytes(i64 bytes, Body body) {
  if (bytes == 2) return body(std::integral_constant<i64, 2>{});
  if (bytes == 4) return body(std::integral_constant<i64, 4>{});
  if (bytes == 8) return body(std::integral_constant<i64, 8>{});
  if (bytes == 16) return body(std::integral_constant<i64, 16>{});
  if (bytes == 32) return body(std::integral_constant<i64, 32>{});
  body(bytes);
}

}  // namespace baracuda::cpu
