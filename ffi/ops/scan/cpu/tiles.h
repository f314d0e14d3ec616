// Scans one tile at a time in a thread's scratch. Its elements are widened to words and, unless the
// lanes hold columns, transposed. plan.h defines the words that are used here.
#pragma once

#include "cpu/scratch_layout.h"
#include "ops/scan/cpu/plan.h"

namespace baracuda::cpu {

class TileScanner {
 public:
  TileScanner(const ScanCall& call, const ScanPlan& plan, ScratchLayout& layout);

  // Writes the tile's totals, with a lane for each column of the strip. With `carry`, which holds
  // those of the earlier tiles, it writes the results too.
  void run(char* scratch, i64 sequence, i64 tile, const Table* carry, Table totals) const;

  const ScanLoops loops;
  const ScannerFacts facts;
  const i64 word;

 private:
  // Some lines of an array, which are scanned last to first if the call is reversed.
  struct Lines {
    i64 first_element, count;
  };

  Lines lines_at(i64 sample, i64 position, i64 most) const;
  Table in_scan_order(Table table, i64 count) const;
  void read(int input, i64 element, i64 count, char* to) const;
  void write(int result, const char* from, i64 count, i64 element) const;
  void prefetch(i64 element, i64 count) const;

  void of_columns(char* scratch, i64 sequence, i64 tile, const Table* carry, Table totals) const;
  void of_samples(char* scratch, i64 sequence) const;
  void of_chunks(char* scratch, i64 sample, i64 tile, const Table* carry, Table totals) const;
  ScanLines column_of(char* scratch, i64 column) const;
  Table prefixes_of(char* scratch, const ScanLines& lines) const;

  const ScanCall& call_;
  const ScanPlan plan_;
  const int table_count_;
  i64 pitch_, band_;  // of the tables of lines, and how many lines they hold
  i64 staged_, tables_[kMostScanInputs], totals_[3];  // places in scratch
};

}  // namespace baracuda::cpu
