// Emits what each store and reduction needs, depth first, so that few values are alive at once.
#include "expression/cpu/emitter.h"

namespace baracuda::cpu {
namespace {

// Keeping a value takes a trip through the second-level cache.
constexpr int kLeastKeptCost = 4;
constexpr i64 kMostKeptBytes = 2 << 20;

class Emitter {
 public:
  Emitter(const Expression& expression, Program& program)
      : expression_(expression),
        tiling_(program.tiling),
        program_(program),
        emitted_(expression.nodes.size()) {}

  void emit_all() {
    for (const Node& node : expression_.nodes) {
      program_.passes = greatest(program_.passes, node.stage + 1);
      for (const int argument : node.arguments) ++emitted_[argument].users;
    }
    for (pass_ = 0; pass_ < program_.passes; ++pass_) {
      for (const Node& node : expression_.nodes) {
        if (node.op == Op::kExactly) return emit_exact_list();
        if (node.stage - is_reduction(node.op) != pass_) continue;
        if (is_reduction(node.op) || node.op == Op::kSumAcross) emit_reduction(node);
        if (node.op == Op::kStore && argument(node, 0).op != Op::kSumAcross) emit_store(node);
      }
    }
  }

 private:
  struct Emitted {
    int value = -1, spread = -1;  // the second is its copy in the shape of a packed tile
    int cost = 0;                 // of computing it again for a tile
    int reduction = -1, users = 0;
  };

  const Node& argument(const Node& node, int i) const {
    return expression_.nodes[node.arguments[i]];
  }
  Emitted& emitted(const Node& node) { return emitted_[&node - expression_.nodes.data()]; }

  Sides sides_of(AxisSet axes) const {
    const bool by_column = axes & tiling_.column_axes;
    if (by_column && tiling_.row_axes == 0) return kBothSides;
    return Sides((axes & tiling_.row_axes ? kByRow : 0) | (by_column ? kByColumn : 0));
  }

  int list_of(const Node& node) const {
    const Sides sides = sides_of(node.axes);
    const bool reduces_columns = expression_.reduced & tiling_.column_axes;
    if (sides == kBothSides || program_.has_exact_list || (sides == kByRow && !reduces_columns) ||
        (sides == kByColumn && !tiling_.holds_columns)) {
      return Program::in_pass(pass_);
    }
    if (sides == kByRow || node.stage > 0) return Program::before_pass(node.stage);
    return node.axes == 0 ? Program::kPerThread : Program::kPerBand;
  }

  int add(const Instruction& instruction, ElementType type) {
    const bool spans_block =
        instruction.sides == kByColumn && !Program::is_per_tile(instruction.list);
    program_.values.push_back(
        {instruction.sides, word_bytes(type), instruction.list, spans_block, -1});
    program_.instructions.push_back(instruction);
    return program_.instructions.back().result = program_.values.size() - 1;
  }

  int add_access(const Node& node, Sides sides, bool saturates = false) {
    Access& access = program_.accesses.emplace_back(expression_, node, tiling_, saturates);
    if (sides == kByRow) access.transpose();
    return program_.accesses.size() - 1;
  }

  void add_stream(int access) {
    if (!program_.has_exact_list && program_.accesses[access].is_dense(tiling_.columns)) {
      program_.streams.push_back(access);
    }
  }

  bool can_reuse(int number, int cost) {
    if (number < 0) return false;
    Value& value = program_.values[number];
    if (!Program::is_per_tile(value.list) || value.list == Program::in_pass(pass_)) return true;
    if (!tiling_.may_keep) return false;
    if (tiling_.has_one_tile() || value.spans_block) return true;
    const i64 bytes = tiling_.block_rows * tiling_.pitch(tiling_.block_columns) * value.word;
    if (value.sides != kBothSides || cost < kLeastKeptCost ||
        program_.kept_bytes + bytes > kMostKeptBytes) {
      return false;
    }
    program_.kept_bytes += bytes;
    return value.spans_block = true;
  }

  int value_of(const Node& node) {
    Emitted& own = emitted(node);
    if (can_reuse(own.value, own.cost)) return own.value;
    const bool is_first = own.value < 0;
    Instruction instruction{Instruction::kOperate, list_of(node), sides_of(node.axes), &node};
    own.spread = -1;
    own.cost = cost_of(node.op);
    if (node.op == Op::kConstant) {
      instruction.kind = Instruction::kConstant;
    } else if (node.op == Op::kLoad || node.op == Op::kIota) {
      instruction.kind = Instruction::kLoad;
      instruction.access = add_access(node, instruction.sides);
      if (is_first && instruction.sides == kBothSides) add_stream(instruction.access);
    } else if (node.op == Op::kProduct) {
      instruction.kind = Instruction::kProduct;
    } else if (node.op == Op::kField) {
      instruction.kind = Instruction::kField;
      instruction.reduction = emitted(argument(node, 0)).reduction;
    } else {
      take_arguments(node, instruction);
    }
    if (!Program::is_per_tile(instruction.list)) own.cost = 0;
    return own.value = add(instruction, node.type);
  }

  struct Arguments {
    const Node* nodes[kMostArguments];
    int count = 0;

    void add(const Node& node) { nodes[count++] = &node; }
  };

  Arguments arguments_of(const Node& node) const {
    Arguments all;
    for (const int number : node.arguments) all.add(expression_.nodes[number]);
    return all;
  }

  static bool is_splat(Sides sides, Sides in) { return sides != in && sides != kByColumn; }

  Operation operation_of(const Node& node, const Arguments& given, Sides in) const {
    Broadcasts broadcasts{};
    for (int i = 0; i < given.count; ++i) {
      const Sides own = sides_of(given.nodes[i]->axes);
      if (in == kBothSides && tiling_.is_packed && own != kNoSide) continue;  // it is spread
      broadcasts.splats |= is_splat(own, in) << i;
      broadcasts.held |=
          (own == kByColumn && in == kBothSides && tiling_.tile_rows >= kFewestHeldRows) << i;
    }
    return {node.op, node.type, expression_.nodes[node.arguments.back()].type, node.immediate,
            broadcasts};
  }

  // Whether the node may be computed within the loop of its user, and so never stored.
  bool can_fold(const Node& node) {
    return !node.arguments.empty() && sides_of(node.axes) == kBothSides &&
           (emitted(node).users == 1 || is_comparison(node.op));
  }

  // Chooses a loop for the node and one of its arguments together, or else for the node alone.
  Arguments choose_loop(const Node& node, Instruction& instruction) {
    const Arguments own = arguments_of(node);
    const int candidates = node.type != ElementType::kF32                ? 0
                           : is_one_of(node.op, Op::kAdd, Op::kMultiply) ? 2
                                                                         : 1;
    for (int first = 0; first < candidates; ++first) {
      const Node& inner = *own.nodes[first];
      if (!can_fold(inner)) continue;
      Arguments all = arguments_of(inner);
      for (int i = 0; i < own.count; ++i) {
        if (i != first) all.add(*own.nodes[i]);
      }
      const Operation operation = operation_of(inner, all, kBothSides);
      instruction.splats = operation.broadcasts.splats;
      instruction.loop = BARACUDA_FOR_THIS_CPU(composed_loop)(node.op, operation);
      if (instruction.loop) return all;
    }
    const Operation operation = operation_of(node, own, instruction.sides);
    instruction.splats = operation.broadcasts.splats;
    instruction.loop = BARACUDA_FOR_THIS_CPU(operation_loop)(operation);
    return own;
  }

  void take_arguments(const Node& node, Instruction& instruction) {
    instruction.is_flat = instruction.sides == kBothSides && tiling_.is_packed;
    const Arguments given = choose_loop(node, instruction);
    int& cost = emitted(node).cost;
    for (int i = 0; i < given.count; ++i) {
      const Node& each = *given.nodes[i];
      const bool is_spread = instruction.is_flat && sides_of(each.axes) != kNoSide;
      instruction.arguments[instruction.argument_count++] =
          is_spread ? spread(each) : value_of(each);
      cost = least(cost + emitted(each).cost, kLeastKeptCost);
    }
  }

  int broadcast(const Node& node, Sides sides, int list) {
    const int value = value_of(node);
    if (program_.values[value].sides == sides) return value;
    const u32 splats = is_splat(program_.values[value].sides, sides);
    Instruction copy{Instruction::kOperate, list, sides, &node, -1, 1, {value}, splats};
    copy.loop =
        BARACUDA_FOR_THIS_CPU(operation_loop)({Op::kConvert, node.type, node.type, 0, {splats, 0}});
    return add(copy, node.type);
  }

  // A packed tile has all the columns, so what varies only by column is spread once for all tiles.
  int spread(const Node& node) {
    const int value = value_of(node);
    if (program_.values[value].sides == kBothSides) return value;
    if (can_reuse(emitted(node).spread, 0)) return emitted(node).spread;
    const int list = program_.values[value].spans_block ? list_of(node) : Program::in_pass(pass_);
    return emitted(node).spread = broadcast(node, kBothSides, list);
  }

  // It reads the first `count` arguments of `node`.
  void add_reader(Instruction reader, const Node& node, int count) {
    for (int& i = reader.argument_count; i < count; ++i) {
      reader.arguments[i] = broadcast(argument(node, i), reader.sides, reader.list);
    }
    program_.instructions.push_back(reader);
  }

  void emit_reduction(const Node& node) {
    Instruction reduce{Instruction::kReduce, Program::in_pass(pass_), kBothSides, &node};
    reduce.reduction = emitted(node).reduction = program_.reductions.size();
    program_.reductions.push_back(&node);
    const Node& term = argument(node, 0);
    const bool sums_products = is_one_of(node.op, Op::kReduceSum, Op::kSumAcross) &&
                               node.type == ElementType::kF32 && term.op == Op::kMultiply &&
                               can_fold(term) && sides_of(argument(term, 0).axes) == kBothSides &&
                               sides_of(argument(term, 1).axes) == kBothSides;
    add_reader(reduce, sums_products ? term : node, 1 + sums_products);
  }

  // It ends with its one store.
  void emit_exact_list() {
    program_.has_exact_list = true;
    ++pass_;
    emit_store(expression_.nodes.back());
  }

  // Whether the node is a clamp to the range of the narrow integers that the store writes.
  bool only_saturates(const Node& node, const Node& store) const {
    const ElementType type = expression_.buffers[expression_.view_of(store).buffer].type;
    const auto is = [&](int i, u32 value) {
      return argument(node, i).op == Op::kConstant && argument(node, i).immediate == value;
    };
    return node.op == Op::kClamp && type != word_type(type) && is(1, range_of(type).begin) &&
           is(2, range_of(type).end - 1);
  }

  void emit_store(const Node& node) {
    const bool is_of_rows = expression_.reduced & ~node.axes;
    Instruction store{Instruction::kStore,
                      is_of_rows ? Program::before_pass(pass_) : Program::in_pass(pass_),
                      is_of_rows ? sides_of(node.axes) : kBothSides, &node};
    const bool saturates = only_saturates(argument(node, 0), node);
    store.access = add_access(node, store.sides, saturates);
    add_reader(store, saturates ? argument(node, 0) : node, 1);
  }

  const Expression& expression_;
  const Tiling& tiling_;
  Program& program_;
  std::vector<Emitted> emitted_;
  int pass_ = 0;
};

}  // namespace

void emit_instructions(const Expression& expression, Program& program) {
  Emitter(expression, program).emit_all();
}

}  // namespace baracuda::cpu
