// The axes of a reduction, with neighbours of one kind merged and unit axes dropped:
// (batch, reduced, kept, ..., reduced, kept, inner). `inner` is reduced, and is 1 where the last
// axis is kept. A *line* is one choice of the reduced indices but `inner`. So an output owns a
// *run* of `inner` neighbouring elements on each line.
#pragma once

#include "base/basics.h"

namespace baracuda {

// An array of fewer than 2^63 elements has fewer pairs.
inline constexpr int kMostPairs = 32;

// A GPU kernel has room for just its own pairs, so that the loops over them become constants.
template <int kRoom = kMostPairs>
struct CollapsedAxes {
  i64 inner;
  int pairs;
  struct {
    i64 reduced, kept;
  } pair[kRoom ? kRoom : 1];  // innermost first

  BARACUDA_INLINE constexpr int count() const { return kRoom == kMostPairs ? pairs : kRoom; }

  BARACUDA_INLINE constexpr i64 lines() const {
    i64 product = 1;
    for (int p = 0; p < count(); ++p) product *= pair[p].reduced;
    return product;
  }

  // Of one sample.
  BARACUDA_INLINE constexpr i64 outputs() const {
    i64 product = 1;
    for (int p = 0; p < count(); ++p) product *= pair[p].kept;
    return product;
  }

  BARACUDA_INLINE constexpr i64 reduced() const { return lines() * inner; }
  BARACUDA_INLINE constexpr i64 elements() const { return reduced() * outputs(); }

  // Outputs and elements are numbered through the whole batch.
  template <typename I>
  BARACUDA_INLINE I first_element_of(I output) const {
    I element = 0, stride = inner;
    for (int p = 0; p < count(); ++p) {
      element += output % I(pair[p].kept) * stride;
      output /= I(pair[p].kept);
      stride *= pair[p].kept * pair[p].reduced;
    }
    return element + output * stride;
  }

  template <typename I>
  BARACUDA_INLINE I output_of(I element) const {
    I output = 0, stride = 1;
    element /= I(inner);
    for (int p = 0; p < count(); ++p) {
      output += element % I(pair[p].kept) * stride;
      element /= I(pair[p].kept * pair[p].reduced);
      stride *= pair[p].kept;
    }
    return output + element * stride;
  }

  // From an output's first element to its last.
  BARACUDA_INLINE constexpr i64 offset_of_last() const {
    return offset_of(lines() - 1) + inner - 1;
  }

  // From an output's first element to its run on that line.
  template <typename I>
  BARACUDA_INLINE constexpr I offset_of(I line) const {
    I offset = 0, stride = inner;
    for (int p = 0; p < count(); ++p) {
      stride *= pair[p].kept;
      offset += (p + 1 == count() ? line : line % I(pair[p].reduced)) * stride;
      line /= I(pair[p].reduced);
      stride *= pair[p].reduced;
    }
    return offset;
  }
};

}  // namespace baracuda
