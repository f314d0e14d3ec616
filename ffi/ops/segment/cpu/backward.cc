// Spreads each segment's cotangent over its rows. A *tile* is a strip of one wide row, or several
// narrow rows. Their cotangents and stats are gathered, and the loops of reductions do the rest.
#include <cstring>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "ops/reduce/cpu/loops.h"
#include "ops/segment/cpu/rows.h"
#include "ops/segment/cpu/run.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTile = 1024, kNarrowest = 32, kTaskElements = 16384, kRowsAhead = 8;

class Backward {
 public:
  explicit Backward(const SegmentCall& call)
      : call_(call),
        reduction_(call.reduction),
        loops_(BARACUDA_FOR_THIS_CPU(reduce_loops)(reduction_)),
        stats_(reducer_facts(reduction_).stats),
        bytes_(byte_width(reduction_.input_type)),
        word_(byte_width(reduction_.accumulator)),
        is_copy_(stats_ == 0 && reduction_.input_type == reduction_.output_type),
        strip_(is_copy_ ? least(call.width, kTaskElements) : least(call.width, kTile)),
        tile_rows_(call.width < kNarrowest || is_copy_ ? greatest<i64>(kTile / strip_, 1) : 1),
        pitch_((kTile + kWidestVector) * word_) {}

  Path path() const {
    return {{"kernel", "spread"},
            {"is_copy", is_copy_},
            {"strips", ceil_div(call_.width, strip_)},
            {"tile_rows", tile_rows_}};
  }

  void run(xla::ffi::ThreadPool& threads) const {
    const i64 strips = ceil_div(call_.width, strip_);
    const i64 rows = round_up(ceil_div(kTaskElements, strip_), tile_rows_);
    const i64 tasks = ceil_div(call_.rows, rows);
    parallel_for(threads, call_.batch * tasks * strips, 1.0 * least(rows, call_.rows) * strip_,
                 (stats_ + 3) * pitch_, [=](Range<i64> own, void* scratch) {
                   for (i64 task = own.begin; task < own.end; ++task) {
                     const i64 first = task / strips % tasks * rows,
                               column = task % strips * strip_;
                     run_task({task / strips / tasks,
                               {first, least(first + rows, call_.rows)},
                               column,
                               least(strip_, call_.width - column)},
                              {static_cast<char*>(scratch), pitch_});
                   }
                 });
  }

 private:
  struct Tile {
    i64 sample;
    Range<i64> rows;
    i64 column, lanes;
  };

  const i32* ids_of(const Tile& tile) const { return call_.ids + tile.sample * call_.rows; }
  bool is_dropped(i32 id) const { return u32(id) >= call_.segments; }

  i64 offset_of(const Tile& tile, i64 row) const {
    return ((tile.sample * call_.rows + row) * call_.width + tile.column) * bytes_;
  }

  void run_task(const Tile& task, Table coefficients) const {
    const i32* const ids = ids_of(task);
    char* const dx = static_cast<char*>(reduction_.dx);
    if (call_.stat_count < stats_) {
      const double one = 1;
      const float narrow_one = 1;
      const void* const word = word_ == 8 ? static_cast<const void*>(&one) : &narrow_one;
      const i64 count = tile_rows_ * task.lanes;
      loops_.repeat(word, count, 0, count, coefficients[stats_]);
    }
    for (i64 row = task.rows.begin; row < task.rows.end; row += tile_rows_) {
      Tile tile = task;
      tile.rows = {row, least(row + tile_rows_, task.rows.end)};
      if (is_copy_) {
        gather(tile, reduction_.y[0], bytes_, dx + offset_of(tile, row));
        continue;
      }
      if (tile_rows_ > 1 || row == task.rows.begin || ids[row] != ids[row - 1]) {
        find_coefficients(tile, coefficients);
      }
      differentiate(tile, coefficients);
      for (i64 i = row; i < tile.rows.end; ++i) {
        if (is_dropped(ids[i])) std::memset(dx + offset_of(tile, i), 0, tile.lanes * bytes_);
      }
    }
  }

  // Copies to each row what its segment has in an array of y's shape, or zeros if it is dropped.
  void gather(const Tile& tile, const void* array, i64 bytes, char* to) const {
    const i32* const ids = ids_of(tile);
    const i64 pitch = call_.width * bytes, last = call_.rows - 1;
    const i64 first = tile.sample * call_.segments * pitch + tile.column * bytes;
    const char* const from = static_cast<const char*>(array);
    const u32 segments = call_.segments;
    with_row_bytes(tile.lanes * bytes, [=, rows = tile.rows](auto size) mutable {
      for (i64 row = rows.begin; row < rows.end; ++row, to += size) {
        const u64 later = address(from) + first + u64(ids[least(row + kRowsAhead, last)]) * pitch;
        for (i64 at = 0; size >= kCacheLine && at < least<i64>(size, 8 * kCacheLine);
             at += kCacheLine) {
          __builtin_prefetch(reinterpret_cast<const void*>(later + at));
        }
        if (u32(ids[row]) < segments) {
          std::memcpy(to, from + first + ids[row] * pitch, size);
        } else {
          std::memset(to, 0, size);
        }
      }
    });
  }

  // The caller has divided dy by the number of rows, where that is needed.
  void find_coefficients(const Tile& tile, Table coefficients) const {
    const i64 count = tile.rows.size() * tile.lanes;
    const bool widens = reduction_.output_type != reduction_.accumulator;
    char* const dy = coefficients[widens ? stats_ + 1 : 0];
    gather(tile, reduction_.y[0], byte_width(reduction_.output_type), dy);
    if (widens) loops_.widen_dy(dy, count, coefficients[0]);
    for (int i = 0; i < call_.stat_count; ++i)
      gather(tile, call_.stats[i], word_, coefficients[1 + i]);
    loops_.to_coefficients(coefficients, count, {1, 0});
  }

  void differentiate(const Tile& tile, Table coefficients) const {
    const i64 count = tile.rows.size() * tile.lanes, first = offset_of(tile, tile.rows.begin);
    char* const dx = static_cast<char*>(reduction_.dx) + first;
    const char* const x = stats_ > 0 ? static_cast<const char*>(reduction_.x) + first : dx;
    ReadAhead none;
    if (count >= kWidestVector) {
      return loops_.of_x.differentiate(coefficients, false, count, x, dx, none);
    }
    char* const padded = coefficients[stats_ + 2];
    if (stats_ > 0) std::memcpy(padded, x, count * bytes_);
    loops_.of_x.differentiate(coefficients, false, count, padded, dx, none);
  }

  const SegmentCall& call_;
  const ReduceCall& reduction_;
  const ReduceLoops loops_;
  const int stats_;
  const i64 bytes_, word_;
  const bool is_copy_;
  const i64 strip_, tile_rows_, pitch_;
};

}  // namespace

void spread_segments(const SegmentCall& call, xla::ffi::ThreadPool& threads) {
  const ReduceCall& reduction = call.reduction;
  const HugePages of_result(reduction.dx,
                            call.result_elements() * byte_width(reduction.input_type));
  Backward(call).run(threads);
}

Path spread_path(const SegmentCall& call, i64) { return Backward(call).path(); }

}  // namespace baracuda::cpu
