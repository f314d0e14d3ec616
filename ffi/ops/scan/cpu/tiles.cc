#include "ops/scan/cpu/tiles.h"

#include <cstring>
#include <utility>

namespace baracuda::cpu {
namespace {

constexpr i64 kLanes = kWidestVector;
constexpr i64 kFewestLines = 4;
constexpr i64 kTotalsLanes = 3 * kLanes;  // of the totals of chunks, with room on either side

}  // namespace

TileScanner::TileScanner(const ScanCall& call, const ScanPlan& plan, ScratchLayout& layout)
    : loops(BARACUDA_FOR_THIS_CPU(scan_loops)(call)),
      facts(scanner_facts(call)),
      word(byte_width(call.accumulator)),
      call_(call),
      plan_(plan),
      table_count_(greatest(facts.inputs, facts.results)) {
  const bool has_columns = plan.lanes == ScanLanes::kColumns;
  pitch_ = (has_columns ? round_up(plan.strip, kLanes) : plan.samples) * word;
  band_ = has_columns ? least(greatest(ScanPlan::kTileWords / plan.strip, kFewestLines), plan.tile)
                      : plan.chunk * call.columns;
  const i64 bytes = (band_ + kLanes * !has_columns) * pitch_ + kLanes * word;
  staged_ = layout.add(has_columns ? 0 : bytes);
  for (int i = 0; i < table_count_; ++i) tables_[i] = layout.add(bytes);
  for (i64& each : totals_)
    each = layout.add(facts.total_words * greatest(kTotalsLanes, plan.samples) * word);
}

void TileScanner::run(char* scratch, i64 sequence, i64 tile, const Table* carry,
                      Table totals) const {
  switch (plan_.lanes) {
    case ScanLanes::kSamples:
      return of_samples(scratch, sequence);
    case ScanLanes::kChunks:
      return of_chunks(scratch, sequence, tile, carry, totals);
    case ScanLanes::kColumns:
      return of_columns(scratch, sequence, tile, carry, totals);
  }
}

// `position` counts in the order of the scan.
TileScanner::Lines TileScanner::lines_at(i64 sample, i64 position, i64 most) const {
  const i64 count = least(most, call_.length - position);
  const i64 line = call_.is_reversed ? call_.length - position - count : position;
  return {(sample * call_.length + line) * call_.columns, count};
}

Table TileScanner::in_scan_order(Table table, i64 count) const {
  return call_.is_reversed ? Table{table[count - 1], -table.pitch} : table;
}

void TileScanner::read(int input, i64 element, i64 count, char* to) const {
  const i64 at = element * byte_width(call_.input_types[input]);
  loops.widen[input](static_cast<const char*>(call_.inputs[input]) + at, count, to);
}

void TileScanner::write(int result, const char* from, i64 count, i64 element) const {
  const ElementType type = call_.result_types[result];
  loops.narrow(type, from, count,
               static_cast<char*>(call_.results[result]) + element * byte_width(type));
}

// The elements may lie outside the arrays.
void TileScanner::prefetch(i64 element, i64 count) const {
  for (int i = 0; i < facts.inputs; ++i) {
    const i64 bytes = byte_width(call_.input_types[i]);
    const u64 first = address(call_.inputs[i]) + element * bytes;
    for (i64 at = 0; at < count * bytes; at += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(first + at), 0, 2);
    }
  }
}

void TileScanner::of_columns(char* scratch, i64 sequence, i64 tile, const Table* carry,
                             Table totals) const {
  const i64 sample = sequence / plan_.strips, column = sequence % plan_.strips * plan_.strip;
  const i64 width = least(plan_.strip, call_.columns - column);
  const i64 end = least((tile + 1) * plan_.tile, call_.length);
  const bool is_dense = plan_.strips == 1 && width * word == pitch_;
  const i64 ahead = (call_.is_reversed ? -band_ : band_) * call_.columns;
  loops.clear(totals, width);
  for (i64 position = tile * plan_.tile; position < end; position += band_) {
    const auto [first, count] = lines_at(sample, position, least(band_, end - position));
    const i64 moves = is_dense ? 1 : count, moved = is_dense ? count * width : width;
    ScanLines lines{{}, count};
    for (int i = 0; i < table_count_; ++i) {
      const Table table{scratch + tables_[i], pitch_};
      for (i64 j = 0; i < facts.inputs && j < moves; ++j)
        read(i, first + j * call_.columns + column, moved, table[j]);
      lines.tables[i] = in_scan_order(table, count);
    }
    for (i64 j = 0; j < moves; ++j) prefetch(first + j * call_.columns + column + ahead, moved);
    if (!carry) {
      loops.absorb(totals, width, lines);
      continue;
    }
    loops.scan(totals, width, lines, *carry);
    for (int i = 0; i < facts.results; ++i) {
      for (i64 j = 0; j < moves; ++j) {
        write(i, scratch + tables_[i] + j * pitch_, moved, first + j * call_.columns + column);
      }
    }
  }
}

// The transposed lines of one column.
ScanLines TileScanner::column_of(char* scratch, i64 column) const {
  ScanLines lines{{}, plan_.chunk};
  for (int i = 0; i < table_count_; ++i) {
    const Table table{scratch + tables_[i] + column * pitch_, call_.columns * pitch_};
    lines.tables[i] = in_scan_order(table, plan_.chunk);
  }
  return lines;
}

void TileScanner::of_samples(char* scratch, i64 sequence) const {
  const i64 samples = least(plan_.samples, call_.batch - sequence * plan_.samples);
  const i64 first = sequence * plan_.samples * band_;
  const Table staged{scratch + staged_, band_ * word};
  const Table totals{scratch + totals_[0], pitch_}, nothing{scratch + totals_[1], pitch_};
  for (int i = 0; i < facts.inputs; ++i) {
    ReadAhead none;
    read(i, first, samples * band_, staged[0]);
    loops.transpose(staged, samples, band_, {scratch + tables_[i], pitch_}, none);
  }
  prefetch(first + samples * band_, samples * band_);
  loops.clear(nothing, samples);
  for (i64 column = 0; column < call_.columns; ++column) {
    loops.clear(totals, samples);
    loops.scan(totals, samples, column_of(scratch, column), nothing);
  }
  // A partial vector spills into the next sample, so it goes first.
  const i64 whole = band_ - band_ % (vector_bytes() / word);
  for (int i = 0; i < facts.results; ++i) {
    const Table results{scratch + tables_[i], pitch_};
    ReadAhead none;
    loops.transpose(results.from_row(whole), band_ - whole, samples,
                    {staged[0] + whole * word, staged.pitch}, none);
    loops.transpose(results, whole, samples, staged, none);
    write(i, staged[0], samples * band_, first);
  }
}

// Returns the totals through each chunk, which follow empty ones. Each step doubles their reach.
Table TileScanner::prefixes_of(char* scratch, const ScanLines& lines) const {
  Table tables[2];
  for (int i = 0; i < 2; ++i) {
    loops.clear({scratch + totals_[i], kTotalsLanes * word}, 2 * kLanes);
    tables[i] = {scratch + totals_[i] + kLanes * word, kTotalsLanes * word};
  }
  loops.absorb(tables[0], kLanes, lines);
  for (i64 reach = 1; reach < kLanes; reach *= 2) {
    loops.join({tables[0].words - reach * word, tables[0].pitch}, tables[0], kLanes, tables[1]);
    std::swap(tables[0], tables[1]);
  }
  return tables[0];
}

void TileScanner::of_chunks(char* scratch, i64 sample, i64 tile, const Table* carry,
                            Table totals) const {
  const auto [first, count] = lines_at(sample, tile * plan_.tile, plan_.tile);
  const i64 elements = count * call_.columns, whole = kLanes * band_;
  // What a short tile lacks comes last in the scan, so it reaches no result.
  char* const own = scratch + staged_ + (call_.is_reversed ? whole - elements : 0) * word;
  const Table chunks = in_scan_order({scratch + staged_, band_ * word}, kLanes);
  ReadAhead none;
  for (int i = 0; i < facts.inputs; ++i) {
    read(i, first, elements, own);
    loops.transpose(chunks, kLanes, band_, {scratch + tables_[i], pitch_}, none);
  }
  prefetch(first + (call_.is_reversed ? -whole : whole), whole);
  const Table carries{scratch + totals_[2], kTotalsLanes * word};
  for (i64 column = 0; column < call_.columns; ++column) {
    const ScanLines lines = column_of(scratch, column);
    const Table prefixes = prefixes_of(scratch, lines);
    with_bits(word, [&](auto bits) {
      for (int i = 0; i < facts.total_words; ++i) {
        std::memcpy(totals[i] + column * word, prefixes[i] + (kLanes - 1) * word, sizeof bits);
        for (i64 lane = 0; carry && lane < kLanes; ++lane) {
          std::memcpy(carries[i] + lane * sizeof bits, (*carry)[i] + column * word, sizeof bits);
        }
      }
    });
    if (!carry) continue;
    loops.join(carries, {prefixes.words - word, prefixes.pitch}, kLanes, carries);
    loops.clear(prefixes, kLanes);
    loops.scan(prefixes, kLanes, lines, carries);
  }
  for (int i = 0; carry && i < facts.results; ++i) {
    loops.transpose({scratch + tables_[i], pitch_}, band_, kLanes, chunks, none);
    write(i, own, elements, first);
  }
}

}  // namespace baracuda::cpu
