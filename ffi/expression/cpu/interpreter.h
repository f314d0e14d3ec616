// Runs a program's lists on one thread. All its state is in that thread's scratch, which starts
// zeroed, so it lasts from one task to the next.
#pragma once

#include "cpu/read_ahead.h"
#include "expression/cpu/program.h"

namespace baracuda::cpu {

// The owner of a program's reductions, which are known by their numbers.
class Reductions {
 public:
  virtual void absorb(int reduction, const Region& tile, const Terms& terms) = 0;
  // A word for each of the block's results.
  virtual char* field(int reduction, i64 number) = 0;

 protected:
  ~Reductions() = default;
};

class Interpreter {
 public:
  static i64 state_bytes(const Program& program);

  Interpreter(const Program& program, void* scratch, Reductions* reductions = nullptr);

  void start(const Region& block);
  // Until the next `start`, the passes prefetch the elements that follow the block's. The block
  // must be one run of memory in a dense operand.
  void read_ahead(Range<int> passes);
  void run_before(int pass, bool stores = true);
  void run_pass(int pass);
  // For a caller that takes a block's tiles itself. `products` are the tile's words of each
  // kProduct.
  void run_tile(int pass, const Region& tile, const Table* products = nullptr);

 private:
  struct State {
    bool has_started;
    Region band;
  };

  // Where a value is now: in its own place, an operand, a total or a product.
  struct Place {
    Table table;
    i64 row_step, column_step;  // as the value's
  };

  struct Stream {
    ReadAhead ahead;
    i64 element_bytes;  // by which each instruction advances it
  };

  void run(int list, const Region& region, bool stores = true);
  void run_exact_list(const Region& tile);
  void execute(const Instruction& instruction, const Region& region);
  void transfer(const Instruction& instruction, const Region& region);
  Table words_of(int value, const Region& region) const;
  Region extent_of(const Instruction& instruction, const Region& region) const;

  const Program& program_;
  char* const scratch_;
  Reductions* const reductions_;
  State& state_;
  Place* const places_;
  Stream* const streams_;
  i64 prefetching_steps_ = 0;  // the instructions that share the prefetches of one tile
  Region block_{}, tile_{};
  const Table* products_ = nullptr;
  Overflows overflows_;
  ReadAhead idle_;
};

}  // namespace baracuda::cpu
