// Shares unsorted rows among threads. Each *part* of a sample's rows fills a table of its own.
#pragma once

#include "cpu/parallel.h"

namespace baracuda::cpu {

// So that the tables take at most an entry for each row.
inline i64 count_parts(i64 batch, i64 rows, i64 table_entries, i64 threads) {
  constexpr i64 kFewestRows = 32768;  // of a part
  const i64 most = rows / greatest(table_entries, kFewestRows);
  return greatest<i64>(least(ceil_div(threads, batch), most), 1);
}

template <typename Body>
void for_each(xla::ffi::ThreadPool& threads, i64 tasks, double work, Body body) {
  parallel_for(threads, tasks, greatest(work, 1.0), 0, [&](Range<i64> own, void*) {
    for (i64 task = own.begin; task < own.end; ++task) body(task);
  });
}

}  // namespace baracuda::cpu
