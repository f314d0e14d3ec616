// Unpooling, in scalar code. A task owns one part of a sample's planes, and visits the runs of
// indices that may point into it. Of duplicate indices the last wins: the forward pass writes in
// order, and the backward pass reads in reverse and marks what it has claimed. How the planes are
// cut changes no result, so it may depend on the number of threads.
#include "ops/unpool/cpu/run.h"

#include <cstring>
#include <vector>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kRun = 4096;
constexpr i64 kSmallestPart = 1 << 16, kLargestPart = 1 << 23;  // backward, it has a bit for each

// How many parts the planes of a sample are cut into.
i64 count_parts(const UnpoolCall& call, i64 threads) {
  const i64 places = call.positions * call.channels;
  const i64 wanted = least(ceil_div(threads, call.batch), places / kSmallestPart);
  return greatest(wanted, call.pass == Pass::kForward ? 1 : ceil_div(places, kLargestPart));
}

template <typename Bits, typename Index>
class Unpool {
 public:
  Unpool(const UnpoolCall& call, i64 threads)
      : call_(call),
        values_(call.outputs * call.channels),
        places_(call.positions * call.channels),
        runs_(ceil_div(values_, kRun)),
        parts_(count_parts(call, threads)),
        part_(ceil_div(places_, parts_)) {}

  void run(xla::ffi::ThreadPool& threads) {
    const bool forward = call_.pass == Pass::kForward;
    if (parts_ > 1) {
      spans_.resize(call_.batch * runs_);
      parallel_for(threads, spans_.size(), kRun, 0, [&](Range<i64> runs, void*) {
        for (i64 run = runs.begin; run < runs.end; ++run)
          spans_[run] = span_of(run / runs_, run % runs_);
      });
    }
    parallel_for(threads, call_.batch * parts_, part_ + 4.0 * values_ / parts_,
                 forward ? 0 : part_ / 8 + 1, [&](Range<i64> tasks, void* scratch) {
                   for (i64 task = tasks.begin; task < tasks.end; ++task) {
                     const i64 begin = task % parts_ * part_;
                     const Range<i64> own{begin, least(begin + part_, places_)};
                     if (forward) scatter(task / parts_, own);
                     if (!forward) gather(task / parts_, own, static_cast<u8*>(scratch));
                   }
                 });
  }

 private:
  struct Span {
    Range<i64> places;  // that a run may point into
    bool has_invalid;   // indices out of range, which belong to the first part
  };

  const Index* indices_of(i64 sample) const {
    return static_cast<const Index*>(call_.indices) + sample * values_;
  }

  Range<i64> values_of(i64 run) const { return {run * kRun, least((run + 1) * kRun, values_)}; }

  Span span_of(i64 sample, i64 run) const {
    const Index* const indices = indices_of(sample);
    const auto [begin, end] = values_of(run);
    i64 low = call_.positions, high = -1;
    bool has_invalid = false;
    for (i64 i = begin; i < end; ++i) {
      const bool is_invalid = u64(indices[i]) >= u64(call_.positions);
      low = least<i64>(low, is_invalid ? low : indices[i]);
      high = greatest<i64>(high, is_invalid ? high : indices[i]);
      has_invalid |= is_invalid;
    }
    return {{low * call_.channels, (high + 1) * call_.channels}, has_invalid};
  }

  bool may_point_into(i64 sample, i64 run, Range<i64> own) const {
    if (parts_ == 1) return true;
    const auto [places, has_invalid] = spans_[sample * runs_ + run];
    return (places.begin < own.end && own.begin < places.end) || (has_invalid && own.begin == 0);
  }

  void scatter(i64 sample, Range<i64> own) const {
    const i64 channels = call_.channels, positions = call_.positions;
    const Bits* const y = static_cast<const Bits*>(call_.source) + sample * values_;
    const Index* const indices = indices_of(sample);
    Bits* const planes = static_cast<Bits*>(call_.result) + sample * places_;
    std::memset(planes + own.begin, 0, own.size() * sizeof(Bits));
    for (i64 run = 0; run < runs_; ++run) {
      if (!may_point_into(sample, run, own)) continue;
      const auto [begin, end] = values_of(run);
      for (i64 i = begin, c = begin % channels; i < end; ++i, c = c + 1 < channels ? c + 1 : 0) {
        if (u64(indices[i]) >= u64(positions)) continue;
        const i64 at = indices[i] * channels + c;
        if (own.holds(at)) planes[at] = y[i];
      }
    }
  }

  void gather(i64 sample, Range<i64> own, u8* claimed) const {
    const i64 channels = call_.channels, positions = call_.positions;
    const Bits* const planes = static_cast<const Bits*>(call_.source) + sample * places_;
    const Index* const indices = indices_of(sample);
    Bits* const dy = static_cast<Bits*>(call_.result) + sample * values_;
    std::memset(claimed, 0, own.size() / 8 + 1);
    for (i64 run = runs_ - 1; run >= 0; --run) {
      if (!may_point_into(sample, run, own)) continue;
      const auto [begin, end] = values_of(run);
      for (i64 i = end - 1, c = i % channels; i >= begin; --i, c = (c > 0 ? c : channels) - 1) {
        if (u64(indices[i]) >= u64(positions)) {
          if (own.begin == 0) dy[i] = 0;
          continue;
        }
        const i64 at = indices[i] * channels + c;
        if (!own.holds(at)) continue;
        const u64 bit = at - own.begin;
        dy[i] = claimed[bit / 8] >> bit % 8 & 1 ? 0 : planes[at];
        claimed[bit / 8] |= 1 << bit % 8;
      }
    }
  }

  const UnpoolCall& call_;
  const i64 values_, places_, runs_;  // of a sample
  const i64 parts_, part_;
  std::vector<Span> spans_;
};

}  // namespace

void run_unpool(const UnpoolCall& call, xla::ffi::ThreadPool& threads) {
  const HugePages of_result(call.result, call.result_elements() * byte_width(call.type));
  with_bits(byte_width(call.type), [&](auto bits) {
    if (call.index_type == ElementType::kI32) {
      Unpool<decltype(bits), i32>(call, threads.num_threads()).run(threads);
    } else {
      Unpool<decltype(bits), i64>(call, threads.num_threads()).run(threads);
    }
  });
}

Path unpool_path(const UnpoolCall& call, i64 threads) {
  return {{"kernel", "unpool"}, {"parts", count_parts(call, threads)}};
}

}  // namespace baracuda::cpu
