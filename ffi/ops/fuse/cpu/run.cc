// Runs an expression with reductions; plan.h describes the layouts. A task takes a block through
// all its passes, while it is in the cache. If blocks are cut into pieces, each pass is a round of
// tasks instead, and the pieces' totals are merged between the rounds.
#include "ops/fuse/cpu/run.h"

#include <cstring>
#include <memory>

#include "cpu/total_tree.h"
#include "expression/cpu/interpreter.h"
#include "expression/cpu/memory.h"
#include "ops/fuse/cpu/plan.h"
#include "ops/fuse/cpu/reduction_loops.h"
#include "ops/map/cpu/run.h"

namespace baracuda::cpu {
namespace {

// What all tasks share.
struct Job {
  Job(const Expression& expression, i64 threads)
      : expression(expression),
        plan(plan_fuse(expression, threads)),
        program(expression, plan.tiling, layout),
        is_ahead(reads_ahead(program, threads)) {
    const Tiling& tiling = plan.tiling;
    trees.reserve(program.reductions.size());
    for (const Node* node : program.reductions) {
      const bool is_across = node->op == Op::kSumAcross;
      const Region most{0, 0, is_across ? plan.summed_rows : tiling.block_rows, 0,
                        tiling.block_columns};
      trees.emplace_back(BARACUDA_FOR_THIS_CPU(reduction_loops)(node->op, node->type),
                         word_bytes(node->type), lanes(*node, most), leaves(*node, most), layout);
    }
  }

  bool is_along_rows(const Node& node) const {
    return plan.reduces_rows && node.op != Op::kSumAcross;
  }
  i64 lanes(const Node& node, const Region& region) const {
    return is_along_rows(node) ? region.rows : region.columns;
  }
  i64 leaves(const Node& node, const Region& region) const {
    return is_along_rows(node) ? ceil_div(region.columns, plan.tiling.tile_columns)
                               : ceil_div(region.rows, plan.leaf_rows);
  }

  // Calls body(number, node) for each reduction that the pass absorbs into.
  template <typename Body>
  void for_reductions(int pass, Body body) const {
    for (size_t i = 0; i < trees.size(); ++i) {
      const Node& node = *program.reductions[i];
      if (node.op != Op::kSumAcross && node.stage == pass + 1) body(i, node);
    }
  }

  template <typename Body>
  void for_sums_across(Body body) const {
    for (size_t i = 0; i < trees.size(); ++i) {
      if (program.reductions[i]->op == Op::kSumAcross) body(i, *program.reductions[i]);
    }
  }

  const Expression& expression;
  const FusePlan plan;
  ScratchLayout layout;
  const Program program;
  const bool is_ahead;
  std::vector<TotalTree<ReductionLoops>> trees;
};

// One thread's totals, and its interpreter.
class Worker final : Reductions {
 public:
  Worker(const Job& job, void* scratch)
      : job_(job),
        scratch_(static_cast<char*>(scratch)),
        interpreter_(job.program, scratch, this) {}

  char* root(int reduction) const { return job_.trees[reduction].leaf(scratch_, 0).words; }

  void run_block(const Region& block) {
    start(block, {0, job_.program.passes});
    for (int pass = 0; pass < job_.program.passes; ++pass) {
      interpreter_.run_before(pass);
      run_pass(pass);
      finish_reductions(pass);
    }
  }

  // Leaves the piece's totals in the roots. merged(reduction) is a total of an earlier pass.
  template <typename Merged>
  void run_piece(const Region& piece, int pass, bool is_first, Merged merged) {
    start(piece, {pass, pass + 1});
    for (int earlier = 0; earlier < pass; ++earlier) {
      interpreter_.run_before(earlier, false);
      job_.for_reductions(earlier, [&](int i, const Node&) {
        std::memcpy(root(i), merged(i), job_.trees[i].bytes());
      });
      finish_reductions(earlier);
    }
    interpreter_.run_before(pass, is_first);
    run_pass(pass);
  }

  // Runs the blocks of some rows, and leaves the sums across them in the roots.
  void run_summed(const Region& rows) {
    summed_ = rows;
    const i64 height = job_.plan.tiling.block_rows;
    for (i64 row = 0; row < rows.rows; row += height) {
      run_block(rows.rows_from(row, height));
    }
    job_.for_sums_across([&](int i, const Node& node) { close(i, node, rows); });
  }

 private:
  void start(const Region& block, Range<int> passes) {
    interpreter_.start(block_ = block);
    if (job_.is_ahead) interpreter_.read_ahead(passes);
  }

  void close(int reduction, const Node& node, const Region& region) {
    job_.trees[reduction].close(scratch_, job_.leaves(node, region), job_.lanes(node, region));
  }

  void run_pass(int pass) {
    interpreter_.run_pass(pass);
    job_.for_reductions(pass, [&](int i, const Node& node) { close(i, node, block_); });
  }

  void finish_reductions(int pass) {
    job_.for_reductions(pass, [&](int i, const Node& node) {
      job_.trees[i].loops.to_fields(job_.trees[i].leaf(scratch_, 0), job_.lanes(node, block_));
    });
  }

  void absorb(int reduction, const Region& tile, const Terms& terms) override {
    const Node& node = *job_.program.reductions[reduction];
    const auto& tree = job_.trees[reduction];
    if (job_.is_along_rows(node)) {
      const i64 leaf = (tile.column - block_.column) / job_.plan.tiling.tile_columns;
      tree.loops.of_rows(tree.leaf(scratch_, leaf), terms, tile.rows, tile.columns);
      return tree.close_leaf(scratch_, leaf, tile.rows);
    }
    const Region& whole = node.op == Op::kSumAcross ? summed_ : block_;
    const i64 height = job_.plan.leaf_rows, row = tile.row - whole.row, end = row + tile.rows;
    const i64 leaf = row / height, column = tile.column - whole.column;
    Table totals = tree.leaf(scratch_, leaf);
    totals.words += column * tree.word;
    if (row == leaf * height) tree.loops.clear(totals, tile.columns);
    tree.loops.absorb_columns(totals, terms, tile.rows, tile.columns);
    if (end == least((leaf + 1) * height, whole.rows) && column + tile.columns == whole.columns) {
      tree.close_leaf(scratch_, leaf, whole.columns);
    }
  }

  char* field(int reduction, i64 number) override {
    return job_.trees[reduction].leaf(scratch_, 0)[number];
  }

  const Job& job_;
  char* const scratch_;
  Interpreter interpreter_;
  Region block_{}, summed_{};
};

template <typename Body>
void for_each(const Job& job, xla::ffi::ThreadPool& threads, i64 tasks, double work, Body body) {
  parallel_for(threads, tasks, work, job.layout.bytes(), [&](Range<i64> own, void* scratch) {
    Worker worker(job, scratch);
    for (i64 task = own.begin; task < own.end; ++task) body(task, worker);
  });
}

// The totals of each task, for each reduction.
class Partials {
 public:
  Partials(const Job& job, i64 tasks) : job_(job) {
    for (const auto& tree : job.trees) tables_.emplace_back(new char[tasks * tree.bytes()]);
  }

  char* at(int reduction, i64 task) const {
    return &tables_[reduction][task * job_.trees[reduction].bytes()];
  }

  void save(int reduction, i64 task, const Worker& worker) const {
    std::memcpy(at(reduction, task), worker.root(reduction), job_.trees[reduction].bytes());
  }

 private:
  const Job& job_;
  std::vector<std::unique_ptr<char[]>> tables_;
};

void run_in_pieces(const Job& job, xla::ffi::ThreadPool& threads) {
  const Tiling& tiling = job.plan.tiling;
  const i64 pieces = job.plan.pieces, tasks = tiling.blocks(), blocks = tasks / pieces;
  // Tasks follow the order of memory, and partial totals that of the pieces of each block.
  const i64 gap = job.plan.reduces_rows ? 1 : tiling.blocks_across();
  const auto task_of = [=](i64 block, i64 piece) {
    return (block / gap * pieces + piece) * gap + block % gap;
  };
  const Partials partials(job, tasks);
  for (int pass = 0; pass < job.program.passes; ++pass) {
    const bool reads_tiles = !job.program.list(Program::in_pass(pass)).empty();
    const double work = reads_tiles ? job.program.work() / (job.program.passes - 1) : 1;
    for_each(job, threads, reads_tiles ? tasks : blocks, work, [&](i64 number, Worker& worker) {
      const i64 task = reads_tiles ? number : task_of(number, 0);
      const i64 piece = task / gap % pieces,
                first = (task / gap / pieces * gap + task % gap) * pieces;
      worker.run_piece(tiling.block_at(task), pass, piece == 0,
                       [&](int reduction) { return partials.at(reduction, first); });
      job.for_reductions(pass,
                         [&](int i, const Node&) { partials.save(i, first + piece, worker); });
    });
    job.for_reductions(pass, [&](int i, const Node& node) {
      for (i64 block = 0; block < blocks; ++block) {
        const i64 lanes = job.lanes(node, tiling.block_at(task_of(block, 0)));
        job.trees[i].merge_tables(partials.at(i, block * pieces), pieces, lanes);
      }
    });
  }
}

void run_with_sums_across(const Job& job, xla::ffi::ThreadPool& threads) {
  const Expression& expression = job.expression;
  const Tiling& tiling = job.plan.tiling;
  std::vector<std::pair<int, Access>> stores;
  job.for_sums_across([&](int i, const Node& sum) {
    for (const Node& node : expression.nodes) {
      if (node.op != Op::kStore || &expression.nodes[node.arguments[0]] != &sum) continue;
      stores.emplace_back(i, Access(expression, node, tiling));
    }
  });
  const auto store_all = [&](i64 matrix, auto sums_of) {
    for (const auto& [i, store] : stores)
      store.move({matrix, 0, 1, 0, tiling.columns}, {sums_of(i), 0});
  };

  const i64 height = job.plan.summed_rows, parts = ceil_div(tiling.rows, height);
  const Partials partials(job, parts > 1 ? tiling.matrices * parts : 0);
  const double work = job.program.work() * height / tiling.block_rows;
  for_each(job, threads, tiling.matrices * parts, work, [&](i64 task, Worker& worker) {
    const i64 row = task % parts * height;
    worker.run_summed({task / parts, row, least(height, tiling.rows - row), 0, tiling.columns});
    if (parts == 1) return store_all(task, [&](int i) { return worker.root(i); });
    job.for_sums_across([&](int i, const Node&) { partials.save(i, task, worker); });
  });
  for (i64 matrix = 0; parts > 1 && matrix < tiling.matrices; ++matrix) {
    job.for_sums_across([&](int i, const Node&) {
      job.trees[i].merge_tables(partials.at(i, matrix * parts), parts, tiling.columns);
    });
    store_all(matrix, [&](int i) { return partials.at(i, matrix * parts); });
  }
}

}  // namespace

void run_fuse(const FuseCall& call, xla::ffi::ThreadPool& threads) {
  if (call.reduced == 0) return run_map(call, threads);
  const HugeResults huge_results(call);
  const Job job(call, threads.num_threads());
  if (call.across != 0) return run_with_sums_across(job, threads);
  if (job.plan.pieces > 1) return run_in_pieces(job, threads);
  const Tiling& tiling = job.plan.tiling;
  for_each(job, threads, tiling.blocks(), job.program.work(),
           [&](i64 task, Worker& worker) { worker.run_block(tiling.block_at(task)); });
}

Path fuse_path(const FuseCall& call, i64 threads) {
  if (call.reduced == 0) return map_path(call, threads);
  const Job job(call, threads);
  const FusePlan& plan = job.plan;
  Path path = job.program.path();
  path.insert(
      {{"kernel", plan.reduces_rows ? "rows" : "columns"},
       {"pieces", plan.pieces},
       {"transposes", plan.reduces_rows && plan.tiling.tile_columns <= kLongestTransposedRow},
       {"summed_parts", call.across ? ceil_div(plan.tiling.rows, plan.summed_rows) : 0},
       {"reads_ahead", job.is_ahead}});
  return path;
}

}  // namespace baracuda::cpu
