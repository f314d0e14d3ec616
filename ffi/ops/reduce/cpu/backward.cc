// Runs a reduction's gradient. Lanes hold neighbouring elements of dx, and each needs the
// *coefficients* of its output, which come from dy and the saved statistics.
// dx is a series of *slabs*, within which the outputs repeat with one period. A task broadcasts the
// coefficients for one tile of that period, and then uses them on up to kTaskLines lines. A long
// run is a slab of its own, whose coefficients are *uniform*. A task may take several such runs.
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "ops/reduce/cpu/pass.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTile = 2048, kUniformTile = 16384;
constexpr i64 kLongRun = 128;
constexpr i64 kTaskLines = 32;

class Backward : ReducePass {
 public:
  explicit Backward(const ReduceCall& call)
      : ReducePass(call),
        is_uniform_(axes_.inner >= kLongRun && loops_.of_x.differentiate),
        period_(axes_.inner * (is_uniform_ ? 1 : neighbours())),
        slab_(period_ * (axes_.pairs && !is_uniform_ ? axes_.pair[0].reduced : 1)),
        line_(least(slab_, period_ * greatest<i64>(kTile / period_, 1))),
        tile_(least(line_, is_uniform_ ? kUniformTile : kTile)),
        runs_(is_uniform_ ? least(kUniformTile / tile_, neighbours()) : 1),
        pitch_(padded_bytes(is_uniform_ ? runs_ * kWidestVector : tile_)) {}

  Path path() const {
    return {{"kernel", "reduce_backward"},
            {"is_uniform", is_uniform_},
            {"runs", runs_},
            {"tiles", ceil_div(line_, tile_)},
            {"lines", ceil_div(slab_, line_)}};
  }

  void run(xla::ffi::ThreadPool& threads) const {
    if (runs_ > 1) return run_in_groups(threads);
    const i64 tiles = ceil_div(line_, tile_), lines = ceil_div(slab_, line_);
    const i64 bands = ceil_div(lines, kTaskLines);
    const auto run_task = [=](i64 task, Table coefficients) {
      const i64 slab = task / tiles / bands * slab_, column = task % tiles * tile_;
      const i64 band = task / tiles % bands * kTaskLines * line_;
      const i64 end = slab + least(slab_, band + kTaskLines * line_);
      const i64 count = least(tile_, line_ - column);
      const Table staging = coefficients.from_row(fields_);
      const i64 skipped = is_uniform_ ? 0 : (slab + column) % axes_.inner;
      broadcast_coefficients({axes_.output_of(slab + column), axes_.inner, skipped, period_},
                             is_uniform_ ? kWidestVector : count, coefficients, staging);
      i64 first = slab + band + column;
      const u64 next = address(read_at(first)) + count * element_bytes_;
      ReadAhead ahead = tiles == 1 || lines == 1
                            ? ReadAhead(read_at(first))
                            : ReadAhead(address(read_at(first)), {0, ceil_div(end - first, line_)},
                                        count * element_bytes_, line_ * element_bytes_, next);
      for (; first < end; first += line_) {
        differentiate(first, least(count, end - first), coefficients, staging, ahead);
      }
    };
    for_each(threads, elements_ / slab_ * bands * tiles, tile_ * least(lines, kTaskLines),
             run_task);
  }

 private:
  // A task works out the coefficients of all its runs at once.
  void run_in_groups(xla::ffi::ThreadPool& threads) const {
    const i64 run = axes_.inner, groups = ceil_div(neighbours(), runs_);
    const auto run_task = [=](i64 task, Table coefficients) {
      const i64 before = task % groups * runs_, count = least(runs_, neighbours() - before);
      const i64 first = (task / groups * neighbours() + before) * run,
                lanes = count * kWidestVector;
      const Table staging = coefficients.from_row(fields_);
      broadcast_coefficients({axes_.output_of(first), kWidestVector, 0, lanes}, lanes, coefficients,
                             staging);
      ReadAhead ahead(read_at(first));
      for (i64 i = 0; i < count; ++i) {
        const Table own{coefficients.words + i * kWidestVector * word_, pitch_};
        differentiate(first + i * run, run, own, staging, ahead);
      }
    };
    for_each(threads, elements_ / run / neighbours() * groups, runs_ * run, run_task);
  }

  template <typename Body>
  void for_each(xla::ffi::ThreadPool& threads, i64 tasks, double work, Body body) const {
    parallel_for(threads, tasks, work, (2 * fields_ + 1) * pitch_,
                 [&](Range<i64> own, void* scratch) {
                   for (i64 task = own.begin; task < own.end; ++task)
                     body(task, Table{static_cast<char*>(scratch), pitch_});
                 });
  }

  // What is worth prefetching: without x, the cache lines of dx that the stores will need.
  const char* read_at(i64 element) const {
    return at(call_.x ? call_.x : call_.dx, call_.input_type, element);
  }

  void differentiate(i64 first, i64 count, Table coefficients, Table staging,
                     ReadAhead& ahead) const {
    char* const dx = at(call_.dx, call_.input_type, first);
    if (loops_.of_x.differentiate && count >= kWidestVector) {
      return loops_.of_x.differentiate(coefficients, is_uniform_, count, read_at(first), dx, ahead);
    }
    ReadAhead none;
    if (call_.x) loops_.widen_x(x_at(first), count, staging[0]);
    loops_.of_words.differentiate(coefficients, is_uniform_, count, staging[0], staging[1], none);
    loops_.narrow(call_.input_type, staging[1], count, dx);
  }

  const bool is_uniform_;
  const i64 period_, slab_;
  const i64 line_;  // whole periods, so that a short one fills a tile
  const i64 tile_;
  const i64 runs_;  // of a task, if they are uniform
  const i64 pitch_;
};

}  // namespace

void reduce_backward(const ReduceCall& call, xla::ffi::ThreadPool& threads) {
  const HugePages of_result(call.dx, call.input_elements() * byte_width(call.input_type));
  Backward(call).run(threads);
}

Path reduce_backward_path(const ReduceCall& call) { return Backward(call).path(); }

}  // namespace baracuda::cpu
