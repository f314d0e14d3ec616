// Turns untrusted shapes and attributes into a PoolCall. Failures throw std::invalid_argument.
#pragma once

#include <cstdint>
#include <optional>

#include "handlers/pool_call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda {

using Integers = xla::ffi::Span<const int64_t>;

struct PoolAttributes {
  Integers window, stride, dilation, pad_low, pad_high;
  bool ceil_mode, channels_last;
  bool count_include_pad = false;
  double divisor = 0;
};

// `input` is x or dx, and `output` is y or dy.
PoolCall check_pool_call(PoolOp op, Pass pass, const PoolAttributes& attributes,
                         xla::ffi::AnyBuffer input, xla::ffi::AnyBuffer output,
                         std::optional<xla::ffi::AnyBuffer> offsets);

// The same call from the input's shape alone, with null buffers.
PoolCall describe_pool_call(PoolOp op, Pass pass, const PoolAttributes& attributes,
                            ElementType type, Integers input_shape, bool with_offsets);

}  // namespace baracuda
