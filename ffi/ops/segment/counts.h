#pragma once

#include "base/axis_reducers.h"

namespace baracuda {

// An empty segment's mean and variance are 0.
BARACUDA_INLINE Counts counts_of_segment(bool is_sum, i64 rows) {
  return {is_sum ? 1.0 : greatest<i64>(rows, 1), 0};
}

}  // namespace baracuda
