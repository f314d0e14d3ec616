#include "expression/cuda/printer.h"

#include <algorithm>

#include "expression/cuda/lanes.h"
#include "expression/cuda/launch.h"

namespace baracuda::cuda {
namespace {

using std::string;
using std::to_string;

constexpr int kNever = 1 << 30;

string word_name(ElementType type) {
  return type == ElementType::kBool ? "bool" : device_name(type);
}

string joined(const std::vector<string>& items) {
  string text;
  for (const string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

bool has_view(const Node& node) { return is_one_of(node.op, Op::kLoad, Op::kStore, Op::kIota); }
bool is_total(const Node& node) { return is_reduction(node.op) || node.op == Op::kSumAcross; }

class Printer {
 public:
  Printer(const Expression& expression, Walk walk, Phase phase)
      : expression_(expression),
        nodes_(expression.nodes),
        walk_(walk),
        phase_(phase),
        lane_axes_(axes_of_lanes(expression, walk.lanes)),
        constants_(launch_constants(expression)),
        held_from_(nodes_.size(), kNever) {
    for (const Node& node : nodes_) stages_ = greatest(stages_, node.stage + 1);
    if (phase != Phase::kAll) stages_ = 1;
    find_needed();
  }

  string text(const char* struct_name) const {
    string text =
        string("  template <int kLanes>\n  struct ") + struct_name + " {\n" + declarations();
    const string head = "(const cuda::ExpressionArguments& arguments, cuda::Place<Index> place, ";
    text += "    BARACUDA_INLINE void start(const cuda::ExpressionArguments& arguments, ";
    text += "cuda::Place<Index> place) {\n" + first_loads() + "    }\n";
    text += "    BARACUDA_INLINE static void prefetch" + head + "bool leads) {\n" + prefetches() +
            "    }\n";
    text += "    template <int kStage, typename Totals>\n    BARACUDA_INLINE void hold" + head +
            "bool stores, const Totals& totals) {\n";
    for (int stage = 0; stage < stages_; ++stage) text += in_stage(stage, hold(stage));
    text += "    }\n    template <int kStage>\n    BARACUDA_INLINE void load" + head +
            "Loaded& loaded) const {\n" + loads();
    text += "    }\n    template <int kStage, typename Reduce, typename Sum>\n";
    text += "    BARACUDA_INLINE void compute" + head +
            "bool stores, const Loaded& loaded, Reduce reduce, Sum sum_across) const {\n";
    for (int stage = 0; stage < stages_; ++stage) text += in_stage(stage, compute(stage));
    return text + "    }\n  };\n";
  }

 private:
  bool is_after_merging() const {
    return phase_ == Phase::kAfterMerging || phase_ == Phase::kAfterSumsAcross;
  }
  bool is_moving(int n) const {
    return is_total(nodes_[n]) ? !is_after_merging() : (nodes_[n].axes & walk_.moving) != 0;
  }
  bool has_lanes(int n) const { return (nodes_[n].axes & lane_axes_) != 0; }

  // The stage in which a store or a reduction runs, or kNever.
  int stage_of_root(int n) const {
    const Node& node = nodes_[n];
    if (is_total(node)) return is_after_merging() ? kNever : node.stage - is_reduction(node.op);
    if (node.op != Op::kStore) return kNever;
    const bool is_of_sum_across = nodes_[node.arguments[0]].op == Op::kSumAcross;
    if (is_of_sum_across != (phase_ == Phase::kAfterSumsAcross)) return kNever;
    if (is_of_sum_across) return 0;
    if (is_moving(n)) return is_after_merging() ? kNever : node.stage;
    return phase_ == Phase::kBeforeMerging ? kNever : stages_ - 1;
  }

  // A held node is computed as late as it can be, which frees its registers until then.
  void find_needed() {
    needed_.assign(stages_, std::vector<bool>(nodes_.size()));
    for (int n = nodes_.size(); n-- > 0;) {
      const Node& node = nodes_[n];
      if (stage_of_root(n) != kNever) needed_[stage_of_root(n)][n] = true;
      for (int stage = stages_; stage-- > 0;) {
        if (!needed_[stage][n]) continue;
        if (!is_moving(n)) held_from_[n] = stage;
        if (node.op == Op::kField && !is_after_merging()) held_from_[n] = node.stage;
        if (node.op == Op::kField || (is_total(node) && is_after_merging())) continue;
        for (const int argument : node.arguments) needed_[stage][argument] = true;
      }
    }
  }

  // A smaller operand, such as a scale, is in the cache, and would only take up registers.
  bool is_loaded_ahead(int n) const {
    const auto is_larger = [own = nodes_[n].axes](const Node& other) {
      return other.op == Op::kLoad && other.axes != own && (other.axes & own) == own;
    };
    return nodes_[n].op == Op::kLoad && is_moving(n) &&
           (!has_lanes(n) || std::none_of(nodes_.begin(), nodes_.end(), is_larger));
  }

  bool is_needed(int n) const {
    return std::any_of(needed_.begin(), needed_.end(), [n](const auto& stage) { return stage[n]; });
  }

  bool is_loaded_first(int n) const {
    return nodes_[n].op == Op::kLoad && held_from_[n] != kNever && !has_lanes(n);
  }

  string strides(const View& view, AxisSet axes) const {
    return strides_type(expression_.extents, view.strides, axes);
  }

  i64 chunk(const View& view) const {
    if (!is_run(expression_, view, walk_.lanes)) return 0;
    if (view.buffer < 0) return 1;
    const Buffer& buffer = expression_.buffers[view.buffer];
    i64 chunk = std::gcd(walk_.lanes, view.offset);
    chunk = std::gcd(chunk, view.pitch);
    if (view.overhangs) chunk = std::gcd(chunk, buffer.elements);  // none may be partly outside
    for (size_t axis = 0; axis < view.strides.size(); ++axis) {
      if (!(lane_axes_ >> axis & 1)) chunk = std::gcd(chunk, view.strides[axis]);
    }
    return least(chunk, greatest<i64>(aligned_bytes(buffer.data) / byte_width(buffer.type), 1));
  }

  // The sizes of overhung buffers follow the constants.
  string buffer_type(const View& view) const {
    const std::vector<int> overhung = expression_.overhung_buffers();
    const i64 place = std::find(overhung.begin(), overhung.end(), view.buffer) - overhung.begin();
    const i64 size_at = view.overhangs ? i64(constants_.size()) + place : -1;
    return "cuda::BufferOf<" + listed({view.buffer, size_at, !view.is_overwritten}) + ">";
  }

  string view_type(int n) const {
    const View& view = expression_.view_of(nodes_[n]);
    const bool lanes_are_outer = walk_.outer >> (expression_.extents.size() - 1) & 1;
    const auto type = view.buffer < 0 ? nodes_[n].type : expression_.buffers[view.buffer].type;
    return "cuda::ViewOf<" + lanes(n) + ", " + listed({lanes_are_outer}) + ", " +
           buffer_type(view) + ", " + device_name(type) + ", " +
           listed({view.offset, chunk(view)}) + ", " + strides(view, walk_.outer) + ", " +
           strides(view, ~walk_.outer) + (view.gathers() ? ", " + indices_type(view) : "") + ">";
  }

  string indices_type(const View& gather) const {
    const View& view = expression_.views[gather.indices];
    return "cuda::IndicesOf<" + listed({view.buffer, view.offset, gather.pitch}) + ", " +
           strides(view, walk_.outer) + ", " + strides(view, ~walk_.outer) + ">";
  }

  string lanes(int n) const { return has_lanes(n) ? "kLanes" : "1"; }
  string lane(int n) const { return has_lanes(n) ? "lane" : "0"; }
  static string name(const char* prefix, int n) { return prefix + to_string(n); }
  string value(int n) const { return name("n", n) + (is_moving(n) ? "" : "[" + lane(n) + "]"); }

  string reductions(int stage, bool are_across) const {
    std::vector<string> items;
    for (int n = 0; n < int(nodes_.size()); ++n) {
      const Node& node = nodes_[n];
      if (are_across ? node.op == Op::kSumAcross
                     : is_reduction(node.op) && node.stage == stage + 1) {
        items.push_back("cuda::Reduction<" + listed({n, int(node.op)}) + ", " +
                        word_name(node.type) + ">");
      }
    }
    return "cuda::TypeList<" + joined(items) + ">";
  }

  string declarations() const {
    std::vector<string> stages;
    for (int stage = 0; stage < stages_; ++stage) {
      stages.push_back(reductions(stage, phase_ == Phase::kAfterSumsAcross));
    }
    string text = "    using Stages = cuda::TypeList<" + joined(stages) + ">;\n";
    text += "    using SumsAcross = " + reductions(0, true) + ";\n";
    const auto checks = [](const Node& node) { return is_checked(node.op); };
    if (std::any_of(nodes_.begin(), nodes_.end(), checks))
      text += "    mutable u32 overflows = 0;\n";
    string loaded;
    for (int n = 0; n < int(nodes_.size()); ++n) {
      if (!is_needed(n)) continue;
      if (has_view(nodes_[n]))
        text += "    using " + name("View", n) + " = " + view_type(n) + ";\n";
      if (is_loaded_ahead(n))
        loaded += " typename " + name("View", n) + "::Vector " + name("f", n) + ";";
      if (nodes_[n].op == Op::kProduct) loaded += " i32 products[kLanes];";
      if (is_loaded_first(n)) text += name("    typename View", n) + name("::Vector f", n) + ";\n";
      if (!is_moving(n))
        text += "    " + word_name(nodes_[n].type) + name(" n", n) + "[" + lanes(n) + "];\n";
    }
    return text + "    struct Loaded {" + loaded + " };\n";
  }

  string bits(int n) const {
    const size_t place = std::find(constants_.begin(), constants_.end(), n) - constants_.begin();
    if (place == constants_.size()) return to_string(u64(nodes_[n].immediate)) + "ULL";
    return "arguments.constants[" + to_string(place) + "]";
  }

  string formula(int n) const {
    const Node& node = nodes_[n];
    const string type = word_name(node.type), immediate = to_string(u64(node.immediate));
    std::vector<string> arguments;
    for (const int argument : node.arguments) arguments.push_back(value(argument));
    const string given = "(" + joined(arguments) + ")";
    switch (node.op) {
      case Op::kLoad:
        return name(is_loaded_ahead(n) ? "loaded.f" : "f", n) + ".template get_widened<" + type +
               ">(" + lane(n) + ")";
      case Op::kProduct:
        return "loaded.products[" + lane(n) + "]";
      case Op::kStore:
        return arguments[0];
      case Op::kIota:
        return name("View", n) + "::offset(place, " + lane(n) + ")";
      case Op::kConstant:
        if (node.type == ElementType::kBool) return immediate;
        return "bit_cast<" + type + (byte_width(node.type) == 8 ? ">(u64(" : ">(u32(") + bits(n) +
               "))";
      case Op::kConvert:
        if (const Node& from = nodes_[node.arguments[0]]; from.op == Op::kRoundEven &&
                                                          from.type == ElementType::kF32 &&
                                                          node.type == ElementType::kI32) {
          return "__float2int_rn(" + value(from.arguments[0]) + ")";
        }
        return "converted<" + type + ">" + given;
      case Op::kNarrow:
        return string("cuda::rounded_to<") + device_name(ElementType(node.immediate)) + ">" + given;
      case Op::kBitcast:
        return "bit_cast<" + type + ">" + given;
      case Op::kSelect:
        return "select" + given;
      case Op::kField:
        return name("totals.template fields<", node.arguments[0]) + ">(" + lane(n) + ").at[" +
               immediate + "]";
      case Op::kSumAcross:
        return name("totals.template fields<", n) + ">(0).at[0]";
      default:
        if (node.op == Op::kTanh && node.immediate == 1) return "rough_tanh" + given;
        if (node.op == Op::kErfc && node.immediate == 1) return "cuda::rough_erfc" + given;
        if (node.op == Op::kDivide && node.immediate == 1) return "cuda::quick_quotient" + given;
        const string op = "<Op(" + to_string(int(node.op)) + ")>";
        if (is_checked(node.op)) {
          return "cuda::checked_word" + op + "(overflows, " + joined(arguments) + ")";
        }
        return (is_fixed_point(node.op) ? "in_fixed_point" : "operate") + op + given;
    }
  }

  string fetch(int n) const {
    if (nodes_[n].op != Op::kLoad || is_loaded_ahead(n) || is_loaded_first(n)) return "";
    return line("const auto " + name("f", n) + " = " + name("View", n) +
                "::load(arguments, place)");
  }

  string store(int n, const char* prefix) const {
    if (nodes_[n].op != Op::kStore) return "";
    return line("if (stores) " + name("View", n) + "::store(arguments, place, " + name(prefix, n) +
                ")");
  }

  static string line(const string& statement) { return "        " + statement + ";\n"; }

  static string for_each_lane(const string& body) {
    if (body.empty()) return "";
    return "        BARACUDA_UNROLL\n        for (int lane = 0; lane < kLanes; ++lane) {\n" + body +
           "        }\n";
  }

  static string in_stage(int stage, const string& body) {
    return "      if constexpr (kStage == " + to_string(stage) + ") {\n" + body + "      }\n";
  }

  string hold(int stage) const {
    string before, in_lanes, after;
    for (int n = 0; n < int(nodes_.size()); ++n) {
      if (held_from_[n] != stage) continue;
      before += fetch(n);
      (has_lanes(n) ? in_lanes : before) += line(value(n) + " = " + formula(n));
      after += store(n, "n");
    }
    return before + for_each_lane(in_lanes) + after;
  }

  string first_loads() const {
    string text;
    for (int n = 0; n < int(nodes_.size()); ++n) {
      if (is_loaded_first(n))
        text += line(name("f", n) + name(" = View", n) + "::load(arguments, place)");
    }
    return text;
  }

  string prefetches() const {
    string text;
    for (int n = 0; n < int(nodes_.size()) && expression_.across; ++n) {
      if (!is_loaded_first(n) && !(is_loaded_ahead(n) && is_needed(n))) continue;
      if (!(nodes_[n].axes & expression_.across)) continue;  // all blocks would queue at its lines
      text += line((is_moving(n) ? "" : "if (leads) ") + name("View", n) +
                   "::prefetch(arguments, place)");
    }
    return text;
  }

  string loads() const {
    string text;
    for (int n = 0; n < int(nodes_.size()); ++n) {
      string condition;
      for (int stage = 0; stage < stages_ && is_loaded_ahead(n); ++stage) {
        if (needed_[stage][n]) condition += " || kStage == " + to_string(stage);
      }
      if (condition.empty()) continue;
      text += line("if constexpr (kStage == cuda::kEveryStage" + condition + ") " +
                   name("loaded.f", n) + " = " + name("View", n) + "::load(arguments, place)");
    }
    return text;
  }

  string compute(int stage) const {
    string before, in_lanes, after;
    for (int n = 0; n < int(nodes_.size()); ++n) {
      if (!needed_[stage][n] || !is_moving(n)) continue;
      const Node& node = nodes_[n];
      before += fetch(n);
      if (is_total(node)) {
        in_lanes += line(
            name(node.op == Op::kSumAcross ? "sum_across(cuda::Number<" : "reduce(cuda::Number<",
                 n) +
            ">{}, lane, " + value(node.arguments[0]) + ")");
      } else if (node.op == Op::kStore) {
        before += line(word_name(node.type) + name(" s", n) + "[" + lanes(n) + "]");
        in_lanes += line(name("s", n) + "[" + lane(n) + "] = " + formula(n));
        after += store(n, "s");
      } else {
        (has_lanes(n) ? in_lanes : before) +=
            line("const " + word_name(node.type) + " " + value(n) + " = " + formula(n));
      }
    }
    return before + for_each_lane(in_lanes) + after;
  }

  const Expression& expression_;
  const std::vector<Node>& nodes_;
  const Walk walk_;
  const Phase phase_;
  const AxisSet lane_axes_;
  const std::vector<int> constants_;
  int stages_ = 1;
  std::vector<std::vector<bool>> needed_;  // by stage and node
  std::vector<int> held_from_;             // the stage that computes each held node
};

bool fits_32_bits(const Expression& expression, i64 overshoot) {
  constexpr i64 kLastBlock = 1 << 24;  // it may have threads past the end too
  i64 most = expression.result_elements() + 2 * overshoot + kLastBlock;
  for (const View& view : expression.views) {
    i64 last = view.offset;
    for (size_t axis = 0; axis < view.strides.size(); ++axis) {
      last += view.strides[axis] * (expression.extents[axis] - 1);
    }
    most = std::max({most, last, last - view.offset, -view.offset});
    if (view.overhangs && view.buffer >= 0)
      most = greatest(most, expression.buffers[view.buffer].elements);
  }
  return most <= INT32_MAX;
}

}  // namespace

string strides_type(const Shape& extents, const Shape& strides, AxisSet axes) {
  std::vector<std::pair<i64, i64>> merged;  // extents and strides, from the innermost outwards
  for (int axis = extents.size(); axis-- > 0;) {
    if (!(axes >> axis & 1)) continue;
    if (merged.empty() || merged.back().first * merged.back().second != strides[axis]) {
      merged.emplace_back(1, strides[axis]);
    }
    merged.back().first *= extents[axis];
  }
  string text = "cuda::Strides<" + to_string(merged.empty() ? 0 : merged.back().second);
  for (size_t i = 0; i + 1 < merged.size(); ++i) {
    text += ", cuda::Axis<" + listed({merged[i].first, merged[i].second}) + ">";
  }
  return text + ">";
}

KernelSource program_source(const Expression& expression, Walk walk, Phase phase, i64 overshoot) {
  KernelSource source;
  source.type("Index", fits_32_bits(expression, overshoot) ? "i32" : "i64");
  return source.members(Printer(expression, walk, phase).text("Program"));
}

std::string exact_program(const Expression& exact) {
  return Printer(exact, {0, exact.all_axes(), 1}, Phase::kAll).text("ExactProgram");
}

}  // namespace baracuda::cuda
