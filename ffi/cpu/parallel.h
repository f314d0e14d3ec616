#pragma once

#include <functional>

#include "base/basics.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

using TaskBody = std::function<void(Range<i64> tasks, void* scratch)>;

// What the short calls of a network gain from.
struct JobHints {
  bool is_in_series = false;  // another call comes straight after, so the helpers wait for it
  size_t unzeroed_bytes = 0;  // at the end of the scratch
};

// Runs `body` over [0, tasks), and returns when all are done. `work` is the number of elements that
// a task visits. Each thread has its own zeroed, cache-line-aligned scratch. Throws std::bad_alloc
// if there is no room for it.
void parallel_for(xla::ffi::ThreadPool& threads, i64 tasks, double work, size_t scratch_bytes,
                  TaskBody body, JobHints hints = {});

// Whether prefetching speeds up reading so many bytes. With many threads and an input that fits
// their caches, it does not: the shared cache is the limit, and prefetches only evict useful data.
bool is_worth_reading_ahead(i64 bytes, i64 threads);

}  // namespace baracuda::cpu
