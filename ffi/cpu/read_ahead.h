#pragma once

#include "base/basics.h"
#include "cpu/cache_line.h"

namespace baracuda::cpu {

BARACUDA_INLINE u64 address(const void* pointer) { return reinterpret_cast<u64>(pointer); }

// On AMD's cores, a loop without gaps is faster if it prefetches in order, a page ahead.
extern const bool kPrefetchesInOrder;

// A software prefetcher. It fetches what a loop will read next from eight spans (pages or rows)
// side by side, because a core reads eight pages at once faster than one. Those eight are a *band*.
// Addresses may lie outside any array. Non-temporal prefetches are several times slower.
class ReadAhead {
 public:
  static constexpr i64 kSpans = 8, kPage = 4096, kBand = kSpans * kPage;

  // Fetches nothing.
  BARACUDA_INLINE ReadAhead() : overdue_(-kEndless) {}

  // For a loop that reads on from `position` without gaps.
  BARACUDA_INLINE explicit ReadAhead(u64 position)
      : band_((position | (kBand - 1)) + 1),
        column_(position % kBand / kInterval * kCacheLine),
        overdue_(position % kInterval - kInterval) {
    if (kPrefetchesInOrder)
      band_ = position + kPage, column_ = 0, span_ = pitch_ = kCacheLine, overdue_ = -1;
  }

  BARACUDA_INLINE explicit ReadAhead(const void* position) : ReadAhead(address(position)) {}

  // For a loop that reads some `spans` of an array, each of `span` bytes and `pitch` bytes apart,
  // and then goes on with spans from `next`.
  BARACUDA_INLINE ReadAhead(u64 array, Range<i64> spans, i64 span, i64 pitch, u64 next)
      : band_(array + spans.begin / kSpans * kSpans * pitch),
        span_(round_up(span, kCacheLine)),
        pitch_(pitch),
        bands_(ceil_div(spans.end, kSpans) - spans.begin / kSpans),
        next_(next),
        interval_(kInterval * span / span_) {
    next_band();
    column_ = spans.begin % kSpans * span_ / kSpans;
  }

  // For several loops that each pass over all the bytes.
  BARACUDA_INLINE ReadAhead over_passes(i64 passes) const {
    ReadAhead slower = *this;
    slower.interval_ *= greatest<i64>(passes, 1);
    return slower;
  }

  // For a second array that the loop reads in step with this one.
  BARACUDA_INLINE ReadAhead beside(const void* own, const void* second) const {
    ReadAhead moved = *this;
    moved.band_ += address(second) - address(own);
    moved.next_ += address(second) - address(own);
    return moved;
  }

  // Says that the loop has read that much more, and prefetches as much.
  BARACUDA_INLINE void advance(i64 bytes) {
    for (overdue_ += bytes; overdue_ >= 0; overdue_ -= interval_) {
      BARACUDA_UNROLL
      for (int i = 0; i < kSpans; ++i) {
        __builtin_prefetch(reinterpret_cast<const void*>(band_ + column_ + i * pitch_), 0, kIntoL2);
      }
      if ((column_ += kCacheLine) >= span_) next_band();
    }
  }

 private:
  static constexpr i64 kInterval = kSpans * kCacheLine, kEndless = 1LL << 62;
  static constexpr int kIntoL2 = 2;

  BARACUDA_INLINE void next_band() {
    band_ = --bands_ == 0 ? next_ : band_ + kSpans * pitch_;
    column_ = 0;
  }

  u64 band_ = 0;
  i64 column_ = 0, span_ = kPage;
  u64 pitch_ = kPage;
  i64 bands_ = kEndless;
  u64 next_ = 0;
  i64 interval_ = kInterval, overdue_ = -1;
};

}  // namespace baracuda::cpu
