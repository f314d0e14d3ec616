// Runs a scan. A task walks a sequence tile by tile. If there are too few sequences, the tiles are
// the tasks of two passes, and their totals are turned into carries in between.
#include "ops/scan/cpu/run.h"

#include <cstring>
#include <memory>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "ops/scan/cpu/tiles.h"

namespace baracuda::cpu {
namespace {

class Scan {
 public:
  Scan(const ScanCall& call, i64 threads)
      : call_(call),
        plan_(call, threads),
        tiles_(call, plan_, layout_),
        pitch_(round_up(plan_.strip, kWidestVector) * tiles_.word),
        bytes_(tiles_.facts.total_words * pitch_),
        tables_(layout_.add(kTables * bytes_)) {}

  void run(xla::ffi::ThreadPool& threads) const {
    if (plan_.is_split) return in_two_passes(threads);
    for_each(threads, plan_.sequences, [this](i64 sequence, char* scratch) {
      walk(scratch, [&](i64 tile, Table carry, Table totals) {
        tiles_.run(scratch, sequence, tile, &carry, totals);
      });
    });
  }

 private:
  // Totals of tiles meet in groups, and those in larger groups, so that errors grow slowly.
  static constexpr i64 kGroup = 64;
  enum { kOfTile, kOfTiles, kOfGroups, kOfRest, kBeforeTiles, kCarry, kTables };

  Table table(char* scratch, int number) const {
    return {scratch + tables_ + number * bytes_, pitch_};
  }

  // Calls visit(tile, its carry, where its totals belong) for the tiles of a sequence in turn.
  template <typename Visit>
  void walk(char* scratch, Visit visit) const {
    const auto clear = [&](int number) { tiles_.loops.clear(table(scratch, number), plan_.strip); };
    const auto join = [&](int earlier, int later, int both) {
      tiles_.loops.join(table(scratch, earlier), table(scratch, later), plan_.strip,
                        table(scratch, both));
    };
    const auto close = [&](int part, int whole) {
      join(whole, part, whole);
      clear(part);
    };
    for (int number = plan_.tiles > 1 ? kOfTiles : kCarry; number < kTables; ++number)
      clear(number);
    for (i64 done = 1;; ++done) {
      visit(done - 1, table(scratch, kCarry), table(scratch, kOfTile));
      if (done == plan_.tiles) return;
      join(kOfTiles, kOfTile, kOfTiles);
      if (done % kGroup == 0) {
        close(kOfTiles, kOfGroups);
        if (done % (kGroup * kGroup) == 0) close(kOfGroups, kOfRest);
        join(kOfRest, kOfGroups, kBeforeTiles);
      }
      join(kBeforeTiles, kOfTiles, kCarry);
    }
  }

  void in_two_passes(xla::ffi::ThreadPool& threads) const {
    const i64 tiles = plan_.tiles, tasks = plan_.sequences * tiles;
    const std::unique_ptr<char[]> all(new char[tasks * bytes_]);
    const auto of = [&](i64 task) { return Table{&all[task * bytes_], pitch_}; };
    for_each(threads, tasks, [&](i64 task, char* scratch) {
      tiles_.run(scratch, task / tiles, task % tiles, nullptr, of(task));
    });
    for_each(threads, plan_.sequences, [&](i64 sequence, char* scratch) {
      walk(scratch, [&](i64 tile, Table carry, Table totals) {
        std::memcpy(totals[0], of(sequence * tiles + tile)[0], bytes_);
        std::memcpy(of(sequence * tiles + tile)[0], carry[0], bytes_);
      });
    });
    for_each(threads, tasks, [&](i64 task, char* scratch) {
      const Table carry = of(task);
      tiles_.run(scratch, task / tiles, task % tiles, &carry, table(scratch, kOfTile));
    });
  }

  template <typename Body>
  void for_each(xla::ffi::ThreadPool& threads, i64 tasks, Body body) const {
    const double work = 1.0 * call_.result_elements() * tiles_.facts.total_words / tasks;
    parallel_for(threads, tasks, work, layout_.bytes(), [&](Range<i64> own, void* scratch) {
      for (i64 task = own.begin; task < own.end; ++task) body(task, static_cast<char*>(scratch));
    });
  }

  const ScanCall& call_;
  const ScanPlan plan_;
  ScratchLayout layout_;
  const TileScanner tiles_;
  const i64 pitch_, bytes_, tables_;  // of a table of totals, and their place in scratch
};

}  // namespace

void run_scan(const ScanCall& call, xla::ffi::ThreadPool& threads) {
  const auto pages = [&call](int i) {
    return HugePages(call.results[i], call.result_elements() * byte_width(call.result_types[i]));
  };
  const HugePages of_results[kMostScanResults] = {pages(0), pages(1), pages(2)};
  Scan(call, greatest<i64>(threads.num_threads(), 1)).run(threads);
}

Path scan_path(const ScanCall& call, i64 threads) {
  const ScanPlan plan(call, threads);
  const char* const lanes = plan.lanes == ScanLanes::kSamples  ? "samples"
                            : plan.lanes == ScanLanes::kChunks ? "chunks"
                                                               : "columns";
  return {{"kernel", "scan"},
          {"lanes", lanes},
          {"strips", plan.strips},
          {"tiles", plan.tiles},
          {"is_split", plan.is_split}};
}

}  // namespace baracuda::cpu
