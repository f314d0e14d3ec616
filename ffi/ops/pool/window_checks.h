#pragma once

#include "ops/pool/planes.h"
#include "ops/pool/window.h"

namespace baracuda {

struct CheckedWindows {
  Planes input;
  Shape outputs;  // on each pooled axis
  Windows<i64> windows;
};

// Reads the attributes that place windows on an input of this shape.
CheckedWindows read_windows(const Attributes& attributes, Placement placement, const Shape& shape,
                            i64 most_taps);

}  // namespace baracuda
