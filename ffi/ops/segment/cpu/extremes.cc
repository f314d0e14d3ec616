// The maxima or minima of narrow rows need no sort, because their order changes no bit. Each *part*
// of the rows raises its own keys, and those are then merged.
#include <vector>

#include "ops/segment/cpu/loops.h"
#include "ops/segment/cpu/parts.h"
#include "ops/segment/cpu/run.h"

namespace baracuda::cpu {
namespace {

i64 parts_of(const SegmentCall& call, i64 threads) {
  return count_parts(call.batch, call.rows, call.segments * call.width, threads);
}

}  // namespace

void find_extremes(const SegmentCall& call, xla::ffi::ThreadPool& threads) {
  const ExtremesLoops loops = BARACUDA_FOR_THIS_CPU(extremes_loops)(call.reduction);
  const i64 parts = parts_of(call, threads.num_threads()), rows = ceil_div(call.rows, parts);
  const i64 count = call.segments * call.width;
  std::vector<u32> further(call.batch * (parts - 1) * count);
  const auto keys_of = [&](i64 sample, i64 part) {
    return part == 0 ? static_cast<u32*>(call.reduction.y[0]) + sample * count
                     : &further[(sample * (parts - 1) + part - 1) * count];
  };
  for_each(threads, call.batch * parts, 4.0 * rows * call.width + count, [&](i64 task) {
    const i64 sample = task / parts, first = sample * call.rows + task % parts * rows;
    loops.raise(call, {first, least(first + rows, (sample + 1) * call.rows)},
                keys_of(sample, task % parts));
  });
  for_each(threads, call.batch, parts * count, [&](i64 sample) {
    u32* const keys = keys_of(sample, 0);
    for (i64 part = 1; part < parts; ++part) {
      const u32* const others = keys_of(sample, part);
      for (i64 i = 0; i < count; ++i) keys[i] = greatest(keys[i], others[i]);
    }
    loops.finish(keys, count);
  });
}

Path extremes_path(const SegmentCall& call, i64 threads) {
  return {{"kernel", "extremes"}, {"parts", parts_of(call, threads)}};
}

}  // namespace baracuda::cpu
