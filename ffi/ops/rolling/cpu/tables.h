// Moves the lines of one task between the arrays and its tables, as plan.h describes them.
#pragma once

#include "cpu/simd/transpose.h"
#include "ops/rolling/cpu/plan.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

// A *unit* is a tile or a pair of pieces. Each sample has `in_sample` of them.
template <typename A>
class TaskTables {
  using Bits = If<sizeof(A) == 4, u32, u64>;

 public:
  struct Place {
    i64 sample, unit, column;
  };

  TaskTables(const RollingCall& call, const RollingPlan& plan, i64 in_sample, i64 task,
             char* scratch)
      : call_(call), plan_(plan), scratch_(scratch) {
    const i64 first = task / plan.strips * plan.units, column = task % plan.strips * plan.strip;
    units_ = least(plan.units, call.batch * in_sample - first);
    width_ = least(plan.strip, call.columns - column);
    places_[0] = {first / in_sample, first % in_sample, column};
    for (int i = 1; i < units_; ++i) {
      const Place& last = places_[i - 1];
      places_[i] = last.unit + 1 < in_sample ? Place{last.sample, last.unit + 1, 0}
                                             : Place{last.sample + 1, 0, 0};
    }
  }

  BARACUDA_INLINE Table table(int number, i64 lane = 0) const {
    return {scratch_ + plan_.tables[number] + lane * sizeof(A), plan_.pitch};
  }

  // Calls visit(first lane, how many lanes of that vector are in use).
  template <typename Visit>
  BARACUDA_INLINE void for_each_vector(Visit visit) const {
    for (i64 lane = 0; lane < plan_.lanes; lane += kLanes<A>) {
      const i64 left = plan_.is_transposed ? units_ : width_ - lane;
      if (left > 0) visit(lane, least<i64>(left, kLanes<A>));
    }
  }

  BARACUDA_INLINE Place place_of(i64 lane) const {
    Place place = places_[plan_.is_transposed ? lane % kLanes<A> : 0];
    place.column += plan_.is_transposed ? lane / kLanes<A> : lane;
    return place;
  }

  // Fills `rows` of an input's table. Unit 0 of a sample takes them from line `first` on.
  void load(int input, i64 first, Range<i64> rows, A missing) const {
    const i64 columns = call_.columns, in_sample = call_.length * columns;
    const auto read = [&](const Place& place, i64 at, i64 count, A* to) {
      read_widened(call_.input_type, call_.inputs[input], call_.batch * in_sample,
                   place.sample * in_sample + at, count, to);
    };
    const Table to = table(input).from_row(rows.begin);
    if (!plan_.is_transposed) {
      const i64 start = first + places_[0].unit * plan_.tiles.tile;
      for (i64 row = 0; row < rows.size(); ++row) {
        A* const words = reinterpret_cast<A*>(to[row]);
        const i64 at = (start + row) * columns + places_[0].column;
        if (0 <= at && at < in_sample) {
          prefetch(call_.inputs[input], call_.input_type,
                   places_[0].sample * in_sample + at + kAhead * columns);
          read(places_[0], at, width_, words);
        } else {
          fill(words, width_, missing);
        }
      }
      return;
    }
    const i64 count = rows.size() * columns;
    for (int i = 0; i < units_; ++i) {
      A* const words = reinterpret_cast<A*>(rows_of_tiles()[i]);
      const i64 at = (first + places_[i].unit * plan_.tiles.tile) * columns;
      const i64 begin = least(greatest<i64>(-at, 0), count);
      const i64 end = greatest(least(in_sample - at, count), begin);
      fill(words, begin, missing);
      if (begin < end) read(places_[i], at + begin, end - begin, words + begin);
      fill(words + end, count - end, missing);
    }
    ReadAhead nothing;
    transpose<Bits, Bits>(rows_of_tiles(), units_, count, {to.words, kVectorBytes}, nothing);
  }

  // For the lines that the next task is likely to add, while this one computes.
  ReadAhead read_ahead() const {
    if (!plan_.is_transposed) return {};
    const Place& last = places_[units_ - 1];
    const i64 line = last.sample * call_.length + plan_.tiles.first_tail(last.unit + 1);
    return ReadAhead(address(call_.inputs[0]) +
                     line * call_.columns * byte_width(call_.input_type) - ReadAhead::kBand);
  }

  // Writes the tiles' outputs from a table.
  void store(int result) const {
    const i64 columns = call_.columns, tile = plan_.tiles.tile;
    const auto write = [&](const Place& place, i64 line, i64 count, const char* from) {
      const i64 at = (place.sample * call_.outputs + place.unit * tile + line) * columns;
      write_narrowed(call_.result_type, call_.results[result], at + place.column, count,
                     reinterpret_cast<const A*>(from));
    };
    const auto lines = [&](int i) { return least(tile, call_.outputs - places_[i].unit * tile); };
    if (!plan_.is_transposed) {
      for (i64 line = 0; line < lines(0); ++line)
        write(places_[0], line, width_, table(result)[line]);
      return;
    }
    ReadAhead nothing;
    transpose<Bits, Bits>({table(result).words, kVectorBytes}, tile * columns, units_,
                          rows_of_tiles(), nothing);
    for (int i = 0; i < units_; ++i) write(places_[i], 0, lines(i) * columns, rows_of_tiles()[i]);
  }

 private:
  static constexpr i64 kAhead = 8;  // lines. The hardware does not foresee the next of a strip.

  BARACUDA_INLINE void prefetch(const void* array, ElementType type, i64 at) const {
    const i64 bytes = byte_width(type);
    for (i64 i = 0; i < width_ * bytes; i += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(address(array) + at * bytes + i));
    }
  }

  BARACUDA_INLINE Table rows_of_tiles() const {
    return {scratch_ + plan_.rows_of_tiles, plan_.row_pitch};
  }

  const RollingCall& call_;
  const RollingPlan& plan_;
  char* scratch_;
  i64 units_, width_;
  Place places_[kLanes<A>];
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
