// dx is a series of slabs, within which the outputs of its elements repeat with one period. A task
// lays out the cotangents and stats for a tile of that period, one for each element, then
// differentiates that tile on several lines.
#include <cstring>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/reduce.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTile = 1024;
constexpr i64 kTaskLines = 64;

class Backward : ReducePass {
 public:
  explicit Backward(const ReduceCall& call)
      : ReducePass(call),
        period_(axes_.inner * (axes_.pairs ? axes_.pair[0].kept : call.batch)),
        slab_(period_ * (axes_.pairs ? axes_.pair[0].reduced : 1)),
        line_(least(slab_, period_ * greatest<i64>(kTile / period_, 1))),
        tile_(least(line_, kTile)),
        pitch_(room_for(tile_)) {}

  void run(xla::ffi::ThreadPool& threads) const {
    const i64 tiles = ceil_div(line_, tile_), lines = ceil_div(slab_, line_);
    const i64 bands = ceil_div(lines, kTaskLines), fields = facts_.results + facts_.stats;
    parallel_for(threads, elements_ / slab_ * bands * tiles, tile_ * least(lines, kTaskLines),
                 (fields + 2) * pitch_, [&](Range<i64> tasks, void* scratch) {
                   const Table given{static_cast<char*>(scratch), pitch_},
                       staging = given.from_row(fields);
                   for (i64 task = tasks.begin; task < tasks.end; ++task) {
                     const i64 slab = task / tiles / bands * slab_, column = task % tiles * tile_;
                     const i64 band = task / tiles % bands * kTaskLines * line_;
                     const i64 end = slab + least(slab_, band + kTaskLines * line_);
                     const i64 count = least(tile_, line_ - column);
                     lay_out(slab + column, count, given, staging[0]);
                     for (i64 first = slab + band + column; first < end; first += line_) {
                       differentiate(first, least(count, end - first), given, staging);
                     }
                   }
                 });
  }

 private:
  void lay_out(i64 first, i64 count, Table given, char* staging) const {
    const i64 run = axes_.inner, output = axes_.output_of(first), skipped = first % run;
    const i64 once = least(count, period_);
    for (int i = 0; i < facts_.results; ++i) {
      steps_.widen_dy(at(call_.y[i], call_.output_type, output), ceil_div(skipped + once, run),
                      staging);
      steps_.repeat(staging, 1, run, skipped, once, given[i]);
    }
    for (int i = 0; i < facts_.stats; ++i) {
      steps_.repeat(at(call_.stats, call_.accumulator, output * facts_.stats + i), facts_.stats,
                    run, skipped, once, given[facts_.results + i]);
    }
    for (i64 done = once; done < count; done *= 2) {
      for (int i = 0; i < facts_.results + facts_.stats; ++i) {
        std::memcpy(given[i] + done * word_, given[i], least(done, count - done) * word_);
      }
    }
  }

  void differentiate(i64 first, i64 count, Table given, Table staging) const {
    const char* const x = call_.x ? words_of_x(first, count, staging[0]) : nullptr;
    char* const dx = at(call_.dx, call_.input_type, first);
    const bool in_place = call_.input_type == call_.accumulator && count % kReach == 0;
    steps_.differentiate(given, count, call_.counts(), x, in_place ? dx : staging[1]);
    if (!in_place) steps_.narrow(call_.input_type, staging[1], count, dx);
  }

  const i64 period_, slab_;
  const i64 line_;  // whole periods, so that a short one fills a tile
  const i64 tile_, pitch_;
};

}  // namespace

void reduce_backward(const ReduceCall& call, xla::ffi::ThreadPool& threads) {
  prefer_huge_pages(call.dx, call.input_elements() * byte_width(call.input_type));
  Backward(call).run(threads);
}

}  // namespace baracuda::cpu
