#pragma once

#include "base/basics.h"

namespace baracuda {

// Numbers of rows, as i32 or i64. Their values are not trusted.
struct RowNumbers {
  void* data;
  bool is_wide;

  BARACUDA_INLINE i64 operator[](i64 i) const {
    return is_wide ? static_cast<const i64*>(data)[i] : static_cast<const i32*>(data)[i];
  }
  BARACUDA_INLINE RowNumbers from(i64 i) const {
    return {static_cast<char*>(data) + i * (is_wide ? 8 : 4), is_wide};
  }
};

}  // namespace baracuda
