// Reduces short segments of narrow rows, which would leave a vector nearly empty. Segments of one
// length wait until they fill a table side by side. Each lane then does just what it would have
// done alone, so no bit changes.
#pragma once

#include <cstring>

#include "cpu/scratch_layout.h"
#include "ops/segment/cpu/loops.h"
#include "ops/segment/cpu/rows.h"

namespace baracuda::cpu {

class ShortSegments {
 public:
  static constexpr i64 kWidest = 8;

  // It takes segments of fewer than `limit` rows.
  ShortSegments(const SegmentCall& call, const SegmentLoops& loops, i64 limit,
                ScratchLayout& layout)
      : limit(limit),
        call_(call),
        loops_(loops),
        most_(kLanes / call.width),
        pitch_((kLanes + kWidestVector) * byte_width(call.reduction.accumulator)),
        queues_(layout.add(limit * sizeof(Queue))),
        lines_(layout.add(limit * pitch_)),
        tables_(
            layout.add((limit > 0) * (2 * loops.total_words + 1 + kMostSegmentStats) * pitch_)) {}

  // One sample's part of the call. `element` is the first of its results.
  struct Sample {
    const Strip& strip;
    RowNumbers starts;
    i64 element;
  };

  void add(char* scratch, const Sample& sample, i64 segment, i64 rows) const {
    Queue& queue = reinterpret_cast<Queue*>(scratch + queues_)[rows];
    queue.segments[queue.count++] = segment;
    if (queue.count == most_) run(scratch, sample, queue, rows);
  }

  void flush(char* scratch, const Sample& sample) const {
    for (i64 rows = 0; rows < limit; ++rows) {
      Queue& queue = reinterpret_cast<Queue*>(scratch + queues_)[rows];
      if (queue.count > 0) run(scratch, sample, queue, rows);
    }
  }

  const i64 limit;

 private:
  static constexpr i64 kLanes = 128;

  struct Queue {  // scratch starts as zeros
    i32 count, segments[kLanes];
  };

  void run(char* scratch, const Sample& sample, Queue& queue, i64 rows) const {
    const Table lines{scratch + lines_, pitch_}, totals{scratch + tables_, pitch_};
    const Table spare = totals.from_row(loops_.total_words);
    const Table results = spare.from_row(loops_.total_words);
    const i64 lanes = queue.count * call_.width;
    gather(sample, queue, rows, lines);
    loops_.absorb({lines[0], lines[limit], pitch_, lanes, rows - 1, {}, 0}, {0, rows}, totals,
                  spare);

    SegmentCall into_scratch = call_;
    into_scratch.reduction.y[0] = results[0];
    for (int i = 0; i < call_.stat_count; ++i) into_scratch.stats[i] = results[1 + i];
    loops_.finish(into_scratch, totals, lanes, rows, 0);
    scatter(sample, queue, results[0], call_.reduction.y[0], call_.reduction.output_type);
    for (int i = 0; i < call_.stat_count; ++i) {
      scatter(sample, queue, results[1 + i], call_.stats[i], call_.reduction.accumulator);
    }
    queue.count = 0;
  }

  static void gather(const Sample& sample, const Queue& queue, i64 rows, Table lines) {
    const Strip strip = sample.strip;
    with_row_bytes(strip.pitch, [&, starts = sample.starts, count = queue.count](auto size) {
      for (i64 i = 0; i < count; ++i) {
        const i64 first = starts[queue.segments[i]];
        for (i64 line = 0; line < rows; ++line) {
          std::memcpy(lines[line] + i * size, strip.first + strip.row_at(first + line) * size,
                      size);
        }
      }
    });
  }

  void scatter(const Sample& sample, const Queue& queue, const char* from, void* array,
               ElementType type) const {
    char* const to = static_cast<char*>(array) + sample.element * byte_width(type);
    with_row_bytes(call_.width * byte_width(type), [&, count = queue.count](auto size) {
      for (i64 i = 0; i < count; ++i)
        std::memcpy(to + queue.segments[i] * size, from + i * size, size);
    });
  }

  const SegmentCall& call_;
  const SegmentLoops loops_;
  const i64 most_, pitch_;             // segments in a table, and the bytes of its lines
  const i64 queues_, lines_, tables_;  // places in scratch
};

}  // namespace baracuda::cpu
