// dx is a series of slabs, within which the outputs of its elements repeat with one period. A task
// lays out the shares for a tile of that period, one for each element, then differentiates that
// tile on several lines. A long run is a slab of its own, and has one share.
#include <cstring>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "ops/reduce/cpu/pass.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTile = 2048, kUniformTile = 16384;
constexpr i64 kLongRun = 512;
constexpr i64 kTaskLines = 32;

class Backward : ReducePass {
 public:
  explicit Backward(const ReduceCall& call)
      : ReducePass(call),
        is_uniform_(axes_.inner >= kLongRun && steps_.of_x.differentiate),
        period_(axes_.inner * (is_uniform_   ? 1
                               : axes_.pairs ? axes_.pair[0].kept
                                             : call.batch)),
        slab_(period_ * (axes_.pairs && !is_uniform_ ? axes_.pair[0].reduced : 1)),
        line_(least(slab_, period_ * greatest<i64>(kTile / period_, 1))),
        tile_(least(line_, is_uniform_ ? kUniformTile : kTile)),
        fields_(facts_.results + facts_.stats),
        pitch_(room_for(is_uniform_ ? kReach : tile_)) {}

  void run(xla::ffi::ThreadPool& threads) const {
    const i64 tiles = ceil_div(line_, tile_), lines = ceil_div(slab_, line_);
    const i64 bands = ceil_div(lines, kTaskLines);
    const auto run_task = [=](i64 task, Table shares) {
      const i64 slab = task / tiles / bands * slab_, column = task % tiles * tile_;
      const i64 band = task / tiles % bands * kTaskLines * line_;
      const i64 end = slab + least(slab_, band + kTaskLines * line_);
      const i64 count = least(tile_, line_ - column);
      const Table staging = shares.from_row(fields_);
      lay_out(slab + column, is_uniform_ ? kReach : count, shares, staging);
      i64 first = slab + band + column;
      const u64 next = address(read_at(first)) + count * element_bytes_;
      ReadAhead ahead = tiles == 1 || lines == 1
                            ? ReadAhead(read_at(first))
                            : ReadAhead(address(read_at(first)), {0, ceil_div(end - first, line_)},
                                        count * element_bytes_, line_ * element_bytes_, next);
      for (; first < end; first += line_) {
        differentiate(first, least(count, end - first), shares, staging, ahead);
      }
    };
    parallel_for(threads, elements_ / slab_ * bands * tiles, tile_ * least(lines, kTaskLines),
                 (2 * fields_ + 1) * pitch_, [&](Range<i64> tasks, void* scratch) {
                   for (i64 task = tasks.begin; task < tasks.end; ++task) {
                     run_task(task, {static_cast<char*>(scratch), pitch_});
                   }
                 });
  }

 private:
  // What is worth prefetching: without x, the lines of dx that the stores will need.
  const char* read_at(i64 element) const {
    return at(call_.x ? call_.x : call_.dx, call_.input_type, element);
  }

  void lay_out(i64 first, i64 count, Table shares, Table staging) const {
    const i64 run = axes_.inner, output = axes_.output_of(first);
    const i64 skipped = is_uniform_ ? 0 : first % run;
    const i64 once = least(count, period_), outputs = ceil_div(skipped + once, run);
    const Table given = run == 1 ? shares : staging;
    for (int i = 0; i < facts_.results; ++i) {
      steps_.widen_dy(at(call_.y[i], call_.output_type, output), outputs, given[i]);
    }
    with_bits(word_, [&](auto bits) {
      for (int i = 0, step = facts_.stats; i < step; ++i) {
        const auto* const stats = static_cast<const decltype(bits)*>(call_.stats) + output * step;
        char* const words = given[facts_.results + i];
        for (i64 o = 0; o < outputs; ++o) {
          std::memcpy(words + o * sizeof bits, stats + o * step + i, sizeof bits);
        }
      }
    });
    steps_.share(given, outputs, call_.counts());
    for (int i = 0; i < fields_; ++i) {
      if (run > 1) steps_.repeat(given[i], run, skipped, once, shares[i]);
      for (i64 done = once; done < count; done *= 2) {
        std::memcpy(shares[i] + done * word_, shares[i], least(done, count - done) * word_);
      }
    }
  }

  void differentiate(i64 first, i64 count, Table shares, Table staging, ReadAhead& ahead) const {
    char* const dx = at(call_.dx, call_.input_type, first);
    if (steps_.of_x.differentiate && count >= kReach) {
      return steps_.of_x.differentiate(shares, is_uniform_, count, read_at(first), dx, ahead);
    }
    ReadAhead none;
    if (call_.x) steps_.widen_x(x_at(first), count, staging[0]);
    steps_.of_words.differentiate(shares, is_uniform_, count, staging[0], staging[1], none);
    steps_.narrow(call_.input_type, staging[1], count, dx);
  }

  const bool is_uniform_;
  const i64 period_, slab_;
  const i64 line_;  // whole periods, so that a short one fills a tile
  const i64 tile_, fields_, pitch_;
};

}  // namespace

void reduce_backward(const ReduceCall& call, xla::ffi::ThreadPool& threads) {
  const HugePages of_result(call.dx, call.input_elements() * byte_width(call.input_type));
  Backward(call).run(threads);
}

}  // namespace baracuda::cpu
