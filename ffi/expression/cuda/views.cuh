// What a printed Program is made of. printer.h describes that.
#pragma once

#include "cuda/device/config.cuh"
#include "cuda/device/fragment.cuh"
#include "expression/arithmetic.h"
#include "expression/cuda/arguments.h"
#include "expression/fixed_point.h"

namespace baracuda::cuda {

template <typename... Items>
struct TypeList {};

template <int kNumber>
struct Number {
  static constexpr int kValue = kNumber;
};

inline constexpr int kEveryStage = -1;

template <int kNodeNumber, int kOpNumber, typename Word>
struct Reduction {
  static constexpr int kNode = kNodeNumber;
  static constexpr Op kOp = Op(kOpNumber);
  using Type = Word;
};

// The first point of a vector. A kernel divides the axes of the domain into two sets, and numbers
// the points of each.
template <typename Index>
struct Place {
  Index outer, inner;
};

template <i64 kExtent, i64 kStride>
struct Axis {};

// One view's strides along a set of axes. The axes go from the innermost outwards, and the
// outermost needs no extent, so that the batch size is in no kernel.
template <i64 kOuterStride, typename... Axes>
struct Strides {
  template <typename Index>
  BARACUDA_INLINE static Index offset(Index number) {
    return offset_by(number, Axes{}...);
  }

  template <typename Index, i64... kExtent, i64... kStride>
  BARACUDA_INLINE static Index offset_by(Index number, Axis<kExtent, kStride>...) {
    Index offset = 0;
    ((offset += split_off<kExtent>(number) * Index(kStride)), ...);
    return offset + number * Index(kOuterStride);
  }
};

// If the view overhangs the buffer, the buffer's size is the constant kSizeAt. If not, that is -1.
template <int kBufferNumber, int kSizeAt, bool kBufferIsReadOnly>
struct BufferOf {
  static constexpr bool kIsReadOnly = kBufferIsReadOnly, kIsOverhung = kSizeAt >= 0;

  // A place outside the buffer gives its start.
  template <typename T, typename Index>
  BARACUDA_INLINE static T* at(const ExpressionArguments& arguments, Index offset) {
    if constexpr (kIsOverhung) {
      offset = is_below(offset, Index(arguments.constants[kSizeAt])) ? offset : 0;
    }
    return static_cast<T*>(arguments.buffers[kBufferNumber]) + offset;
  }
};

// How much further a gather goes. An index out of range may wrap, and its buffer catches that.
template <int kBufferNumber, i64 kOffset, i64 kPitch, typename Outer, typename Inner>
struct IndicesOf {
  template <typename Index>
  BARACUDA_INLINE static Index moved(const ExpressionArguments& arguments, Place<Index> place,
                                     Index offset) {
    const Index own = Index(kOffset) + Outer::offset(place.outer) + Inner::offset(place.inner);
    const i32 index = __ldg(static_cast<const i32*>(arguments.buffers[kBufferNumber]) + own);
    return UnsignedOf<Index>(index) * UnsignedOf<Index>(kPitch) + offset;
  }
};

// A vector's lanes lie along the outer index or the inner one. With a kChunk they are neighbours in
// memory too, and move that many at a time. With a kChunk of 0, each lane finds its own element.
template <int kLanes, bool kLanesAreOuter, typename Buffer, typename T, i64 kOffset, int kChunk,
          typename Outer, typename Inner, typename Indices = void>
struct ViewOf {
  using Vector = Fragment<T, kLanes, greatest(least(kChunk, kLanes), 1)>;

  template <typename Index>
  BARACUDA_INLINE static Index offset(Place<Index> place, int lane) {
    if constexpr (kChunk > 0) {
      return Index(kOffset) + Outer::offset(place.outer) + Inner::offset(place.inner) + lane;
    } else {
      const Place<Index> own = place_of(place, lane);
      return Index(kOffset) + Outer::offset(own.outer) + Inner::offset(own.inner);
    }
  }

  template <typename Index>
  BARACUDA_INLINE static Vector load(const ExpressionArguments& arguments, Place<Index> place) {
    Vector vector;
    const T* const first = address(arguments, place, 0);
    constexpr int kEach = greatest(least(kChunk, kLanes), 1);
    BARACUDA_UNROLL
    for (int lane = 0; lane < kLanes; lane += kEach) {
      const bool follows = kChunk > 0 && !Buffer::kIsOverhung;
      vector.template load_chunk<Buffer::kIsReadOnly>(
          follows ? first + lane : address(arguments, place, lane), lane / kEach);
    }
    return vector;
  }

  template <typename Index>
  BARACUDA_INLINE static void prefetch(const ExpressionArguments& arguments, Place<Index> place) {
    prefetch_into_l2(address(arguments, place, 0));
  }

  template <typename Index, typename Word>
  BARACUDA_INLINE static void store(const ExpressionArguments& arguments, Place<Index> place,
                                    const Word (&words)[kLanes]) {
    Vector vector;
    if constexpr (kIsHalf<T>) {
      vector.set_rounded([&](int lane) { return words[lane]; });
    } else {
      BARACUDA_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) vector.set(lane, words[lane]);
    }
    if constexpr (kChunk > 0) {
      vector.store_all(address(arguments, place, 0));
    } else {
      BARACUDA_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        vector.store_chunk(address(arguments, place, lane), lane);
      }
    }
  }

 private:
  template <typename Index>
  BARACUDA_INLINE static Place<Index> place_of(Place<Index> first, int lane) {
    return {first.outer + (kLanesAreOuter ? lane : 0), first.inner + (kLanesAreOuter ? 0 : lane)};
  }

  template <typename Index>
  BARACUDA_INLINE static T* address(const ExpressionArguments& arguments, Place<Index> place,
                                    int lane) {
    Index own = offset(place, lane);
    if constexpr (!kSame<Indices, void>) {
      own = Indices::moved(arguments, place_of(place, kChunk > 0 ? 0 : lane), own);
    }
    return Buffer::template at<T>(arguments, own);
  }
};

// For a Program with no reduction. `loaded` holds its products, if it has any.
template <typename Program, typename Index>
BARACUDA_INLINE void evaluate_point(const ExpressionArguments& arguments, Place<Index> place,
                                    typename Program::Loaded loaded) {
  const auto no_terms = [](auto...) {};
  Program program;
  program.start(arguments, place);
  program.template load<0>(arguments, place, loaded);
  program.template hold<0>(arguments, place, true, no_terms);
  program.template compute<0>(arguments, place, true, loaded, no_terms, no_terms);
}

template <Op kOp>
BARACUDA_INLINE i32 checked_word(u32& overflows, i32 a, i32 b) {
  return checked<kOp, u32>(a, b, overflows, [](i32 a, i32 b) { return __mulhi(a, b); });
}

// erfc(|x|) exp(x^2) is nearly a polynomial in t. This minimax fit has a relative error of 2.6e-4.
BARACUDA_INLINE float rough_erfc(float x) {
  const float t = approximate_inverse(fmaf(fabsf(x), 0.41875f, 1));
  const float scaled =
      fmaf(fmaf(fmaf(0.44820028f, t, 0.03628681f), t, 0.28358066f), t, 0.23193224f);
  const float tail = scaled * t * exponential(-(x * x));
  return x < 0 ? 2 - tail : tail;
}

// The steps of `a / b` without its branch, so that all that follows from `b` is done once for a
// row. It may be one step off where `a` or the quotient is under 2^-100, or at the largest float.
BARACUDA_INLINE float quick_quotient(float a, float b) {
  const auto corrected = [](float value, float rest, float slope) {
    const float better = fmaf(rest, slope, value);
    return fabsf(better) > 0 ? better : value;  // it is NaN where `value` is 0 or infinite
  };
  const float scale = fabsf(b) < 0x1p-64f ? 0x1p64f : fabsf(b) > 0x1p64f ? 0x1p-64f : 1;
  a *= scale, b *= scale;
  const float first = approximate_inverse(b), inverse = corrected(first, fmaf(-b, first, 1), first);
  return corrected(a * inverse, fmaf(-b, a * inverse, a), inverse);
}

template <typename Narrow, typename Word>
BARACUDA_INLINE Word rounded_to(Word word) {
  if constexpr (kIsInteger<Word>) {
    return Narrow(word);
  } else if constexpr (kSame<Narrow, BFloat16> && kSame<Word, float>) {
    return __uint_as_float(narrowed<Narrow>(0.0f, word).bits);  // converting a pair is faster
  } else {
    return widened<Word>(narrowed<Narrow>(word));
  }
}

}  // namespace baracuda::cuda
