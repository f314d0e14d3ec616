// Groups rows by their ids. Unsorted ids take a counting sort, in which each *part* of the rows has
// its own counts. A stable sort has only one result, so the parts may depend on the threads.
#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "cpu/huge_pages.h"
#include "ops/segment/cpu/parts.h"
#include "ops/segment/cpu/rows.h"
#include "ops/segment/cpu/run.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTaskSegments = 4096;  // of sorted ids
constexpr i64 kSearchedRows = 32;    // a search is faster than counting this many
constexpr double kWorkOfRow = 4;

i64 parts_of(const GroupCall& call, i64 threads) {
  return count_parts(call.batch, call.rows, call.segments + 1, threads);
}

// Unlike std::lower_bound, it is defined for ids that are not sorted, and then still never falls as
// `id` rises.
i64 first_at_least(const i32* ids, Range<i64> rows, i64 id) {
  while (!rows.empty()) {
    const i64 middle = rows.begin + rows.size() / 2;
    rows = ids[middle] < id ? Range<i64>{middle + 1, rows.end} : Range<i64>{rows.begin, middle};
  }
  return rows.begin;
}

template <typename Position>
void find_starts(const GroupCall& call, xla::ffi::ThreadPool& threads) {
  const i64 count = call.segments + 1, tasks = ceil_div(count, kTaskSegments);
  const double work = least<double>(call.rows, kSearchedRows * count) * kWorkOfRow / tasks;
  for_each(threads, call.batch * tasks, work + least(count, kTaskSegments), [&](i64 task) {
    const i32* const ids = call.ids + task / tasks * call.rows;
    const i64 first = task % tasks * kTaskSegments, own = least(kTaskSegments, count - first);
    Position* const starts =
        static_cast<Position*>(call.starts.data) + task / tasks * count + first;
    Range<i64> rows{first_at_least(ids, {0, call.rows}, first),
                    first_at_least(ids, {0, call.rows}, first + own - 1)};
    if (rows.size() > kSearchedRows * own) {
      for (i64 i = 0; i < own; ++i) starts[i] = rows.begin = first_at_least(ids, rows, first + i);
      return;
    }
    std::fill_n(starts, own, rows.begin);
    for (i64 row = rows.begin; row < rows.end; ++row) {
      starts[least<u64>(ids[row] - first + 1, own - 1)] = row + 1;
    }
    for (i64 i = 1; i < own; ++i) starts[i] = greatest(starts[i], starts[i - 1]);
  });
}

template <typename Position>
class CountingSort {
 public:
  CountingSort(const GroupCall& call, i64 threads)
      : call_(call),
        parts_(parts_of(call, threads)),
        bins_(call.segments + 1),
        counts_(new Position[call.batch * parts_ * bins_]) {}

  void run(xla::ffi::ThreadPool& threads) {
    const i64 tasks = call_.batch * parts_;
    const double work = kWorkOfRow * call_.rows / parts_ + bins_;
    for_each(threads, tasks, work, [this](i64 task) {
      std::fill_n(&counts_[task * bins_], bins_, 0);
      for_each_row(task, [](i64, Position& count) { ++count; });
    });
    for_each(threads, call_.batch, parts_ * bins_, [this](i64 sample) { find_places(sample); });
    for_each(threads, tasks, work, [this](i64 task) { move(task); });
  }

 private:
  // Calls body(row, the count of its bin). The last bin is for ids out of range.
  template <typename Body>
  void for_each_row(i64 task, Body body) {
    const i64 size = ceil_div(call_.rows, parts_), first = task % parts_ * size;
    const i32* const ids = call_.ids + task / parts_ * call_.rows;
    Position* const counts = &counts_[task * bins_];
    const u32 last = call_.segments;
    for (i64 row = first, end = least(first + size, call_.rows); row < end; ++row) {
      body(row, counts[least<u32>(ids[row], last)]);
    }
  }

  // Turns each count into the place of its first row.
  void find_places(i64 sample) {
    Position* const starts = static_cast<Position*>(call_.starts.data) + sample * bins_;
    Position* const counts = &counts_[sample * parts_ * bins_];
    Position place = 0;
    for (i64 bin = 0; bin < bins_; ++bin) {
      starts[bin] = place;
      for (i64 part = 0; part < parts_; ++part) {
        place += std::exchange(counts[part * bins_ + bin], place);
      }
    }
  }

  void move(i64 task) {
    const i64 bytes = call_.row_bytes, sample = task / parts_ * call_.rows * bytes;
    char* const to = static_cast<char*>(call_.sorted) + sample;
    if (!call_.values) {
      auto* const order = reinterpret_cast<Position*>(to);
      return for_each_row(task, [order](i64 row, Position& place) { order[place++] = row; });
    }
    const char* const from = static_cast<const char*>(call_.values) + sample;
    with_row_bytes(bytes, [&](auto size) {
      for_each_row(task, [=](i64 row, Position& place) {
        std::memcpy(to + place++ * i64(size), from + row * size, size);
      });
    });
  }

  const GroupCall& call_;
  const i64 parts_, bins_;
  const std::unique_ptr<Position[]> counts_;
};

template <typename Position>
void group(const GroupCall& call, xla::ffi::ThreadPool& threads) {
  if (!call.sorted) return find_starts<Position>(call, threads);
  const HugePages of_result(call.sorted, call.batch * call.rows * call.row_bytes);
  CountingSort<Position>(call, threads.num_threads()).run(threads);
}

}  // namespace

void run_group(const GroupCall& call, xla::ffi::ThreadPool& threads) {
  (call.starts.is_wide ? group<i64> : group<i32>)(call, threads);
}

Path group_path(const GroupCall& call, i64 threads) {
  return {{"kernel", "group"},
          {"moves", call.values   ? "values"
                    : call.sorted ? "numbers"
                                  : "nothing"},
          {"parts", call.sorted ? parts_of(call, threads) : 1}};
}

}  // namespace baracuda::cpu
