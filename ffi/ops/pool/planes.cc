#include "ops/pool/planes.h"

namespace baracuda {

Planes::Planes(const Shape& shape, size_t rank, bool channels_last) {
  require(1 <= rank && rank <= 3, "there must be 1, 2 or 3 pooled axes");
  require(shape.size() >= rank + channels_last, "the input has too few axes");
  const auto end = shape.end() - channels_last;
  leading.assign(shape.begin(), end - rank);
  sizes.assign(end - rank, end);
  channel.assign(end, shape.end());
}

Shape Planes::with_sizes(const Shape& other_sizes) const {
  Shape shape = leading;
  shape.insert(shape.end(), other_sizes.begin(), other_sizes.end());
  shape.insert(shape.end(), channel.begin(), channel.end());
  return shape;
}

}  // namespace baracuda
