#pragma once

#include "xla/request.h"

namespace baracuda {

// A shape cut into leading axes, `rank` pooled axes and perhaps a channel axis.
struct Planes {
  Shape leading, sizes, channel;

  Planes(const Shape& shape, size_t rank, bool channels_last);
  Shape with_sizes(const Shape& other_sizes) const;
};

}  // namespace baracuda
