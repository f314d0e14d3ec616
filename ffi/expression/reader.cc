#include "expression/reader.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <tuple>

namespace baracuda {
namespace {

constexpr size_t kNodeFields = 6;       // the op, the type, three arguments and the immediate
constexpr size_t kRemembered = 256;     // a whole model may have a hundred
constexpr i64 kMostPoints = 1LL << 48;  // so that no sum of offsets overflows

i64 times(i64 a, i64 b) {
  require(!__builtin_mul_overflow(a, b, &a), "an array is too large");
  return a;
}

// All that an expression is read from.
struct Description {
  Shape extents, views, nodes;
  i64 reduced = 0, across = 0;
  size_t operands = 0;
  std::vector<Array> arrays;  // the operands and then the results

  // Apart from the addresses.
  bool is_like(const Description& other) const {
    const auto fields = [](const Description& of) {
      return std::tie(of.reduced, of.across, of.operands, of.extents, of.views, of.nodes);
    };
    const auto are_alike = [](const Array& a, const Array& b) {
      return a.type == b.type && a.shape == b.shape;
    };
    return fields(*this) == fields(other) &&
           std::equal(arrays.begin(), arrays.end(), other.arrays.begin(), other.arrays.end(),
                      are_alike);
  }
};

class Reader {
 public:
  explicit Reader(const Description& given)
      : given_(given), operands_(given.operands), arrays_(given.arrays) {}

  Expression read() {
    read_domain();
    if (expression_.result_elements() == 0) {
      for (size_t i = operands_; i < arrays_.size(); ++i) {
        require(expression_.buffers[i].elements == 0, "an empty domain needs empty results");
      }
      return std::move(expression_);
    }
    read_views();
    read_nodes();
    expression_.finish();
    check_axes();
    return std::move(expression_);
  }

 private:
  void read_domain() {
    Shape& extents = expression_.extents = given_.extents;
    require(1 <= extents.size() && extents.size() <= kMostAxes, "wrong number of axes");
    for (const Array& array : arrays_) {
      require(array.shape.size() == extents.size(), "a buffer has the wrong rank");
      expression_.buffers.push_back({array.type, array.data, product(array.shape)});
    }
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      require(extents[axis] >= -1, "an extent is negative");
      if (extents[axis] >= 0) continue;
      extents[axis] = 1;
      for (const Array& array : arrays_) {
        const i64 size = array.shape[axis];
        if (size == 0 || (size > extents[axis] && extents[axis] > 0)) extents[axis] = size;
      }
    }
    require(product(extents) <= kMostPoints, "the domain is too large");
    const i64 reduced = given_.reduced, across = given_.across;
    require(((reduced | across) & ~i64(expression_.all_axes())) == 0 && (reduced & across) == 0,
            "reduced and across must be separate sets of axes");
    expression_.reduced = reduced;
    expression_.across = across;
  }

  void read_views() {
    const Shape& numbers = given_.views;
    const size_t fields = 1 + 2 * expression_.extents.size();
    require(numbers.size() % fields == 0 && numbers.size() / fields <= kMostViews,
            "views has the wrong length");
    for (size_t at = 0; at < numbers.size(); at += fields) read_view(&numbers[at]);
  }

  // The buffer's number, and then a start and a step along each of its axes.
  void read_view(const int64_t* numbers) {
    const Shape& extents = expression_.extents;
    require(-1 <= numbers[0] && numbers[0] < i64(arrays_.size()), "a view has no such buffer");
    View view{int(numbers[0]), 0, Shape(extents.size())};
    const bool is_iota = view.buffer < 0, is_written = view.buffer >= int(operands_);
    const i64 limit = is_iota ? kMostPoints : expression_.buffers[view.buffer].elements;
    require(0 < limit && limit <= kMostPoints, "a view's buffer is empty or too large");
    const i64 lowest = is_iota || is_written ? 0 : -kMostPoints, end = limit - lowest;
    i64 pitch = 1, last = 0;
    for (size_t axis = extents.size(); axis-- > 0;) {
      const i64 start = numbers[1 + 2 * axis], step = extents[axis] > 1 ? numbers[2 + 2 * axis] : 0;
      const i64 size = is_iota ? 1 : arrays_[view.buffer].shape[axis];
      require(lowest <= start && start < end && 0 <= step && step < end, kOutside);
      const i64 span = times(step, extents[axis] - 1);
      require(span < end && lowest <= times(start, pitch) && times(start + span, pitch) < end,
              kOutside);
      require(!is_written || start + span < size, "a store leaves an axis of its result");
      view.offset += start * pitch;
      view.strides[axis] = step * pitch;
      last += (start + span) * pitch;
      pitch *= size;
    }
    view.overhangs = view.offset < 0 || last >= limit;
    expression_.views.push_back(std::move(view));
  }

  void read_nodes() {
    const Shape& numbers = given_.nodes;
    require(numbers.size() % kNodeFields == 0, "nodes has the wrong length");
    require(numbers.size() / kNodeFields <= kMostNodes, "the expression has too many nodes");
    i64 reductions = 0;
    expression_.nodes.reserve(numbers.size() / kNodeFields);
    for (size_t at = 0; at < numbers.size(); at += kNodeFields) {
      Node node = read_node(&numbers[at]);
      check_types(node);
      if (is_one_of(node.op, Op::kLoad, Op::kStore, Op::kIota)) {
        View& view = expression_.views[node.immediate];
        require(!view.gathers() && (!view.overhangs || Op(numbers[at]) == Op::kLoadOverhanging),
                kOutside);
        view.is_overwritten |= Op(numbers[at]) == Op::kLoadOverwritten;
      }
      if (Op(numbers[at]) == Op::kLoadGathered) {
        node.immediate = add_gather(expression_.view_of(node), numbers[at + 2], numbers[at + 3]);
      }
      reductions += is_reduction(node.op) || node.op == Op::kSumAcross;
      expression_.nodes.push_back(node);
    }
    require(reductions <= kMostReductions, "the expression has too many reductions");
    require(expression_.overhung_buffers().size() <= kMostOverhung,
            "too many buffers are overhung");
    require(expression_.has(Op::kStore) || operands_ == arrays_.size(),
            "the expression stores nothing");
  }

  // Returns the number of a new view.
  i64 add_gather(View table, i64 indices, i64 pitch) {
    require(0 <= indices && indices < i64(expression_.views.size()), "a gather has no indices");
    const View& own = expression_.views[indices];
    require(0 <= own.buffer && own.buffer < int(operands_) && !own.overhangs &&
                arrays_[own.buffer].type == ElementType::kI32,
            "the indices of a gather must lie in an operand of i32");
    i64 room = expression_.buffers[table.buffer].elements - table.offset;
    require(0 < pitch && pitch <= kMostPoints, "the pitch of a gather must be positive");
    for (size_t axis = 0; axis < table.strides.size(); ++axis) {
      room -= table.strides[axis] * (expression_.extents[axis] - 1);
    }
    table.overhangs = true;
    table.indices = indices;
    table.pitch = pitch;
    table.count = ceil_div(room, pitch);
    expression_.views.push_back(std::move(table));
    return expression_.views.size() - 1;
  }

  Node read_node(const int64_t* numbers) const {
    require(0 <= numbers[0] && numbers[0] < kOpCount, "unknown operation");
    Node node{Op(numbers[0]), element_type(numbers[1]), {}, numbers[kNodeFields - 1]};
    if (is_one_of(node.op, Op::kLoadOverhanging, Op::kLoadOverwritten, Op::kLoadGathered))
      node.op = Op::kLoad;
    require(node.type == word_type(node.type), "a node's type must be a word type");
    for (int i = 0, count = signature_of(node.op).arguments; i < count; ++i) {
      const i64 argument = numbers[2 + i];
      require(0 <= argument && argument < i64(expression_.nodes.size()),
              "an argument must be an earlier node");
      const Op source = expression_.nodes[argument].op;
      require(source != Op::kStore && is_reduction(source) == (node.op == Op::kField) &&
                  (source != Op::kSumAcross || node.op == Op::kStore),
              "a node reads one that it may not");
      node.arguments.push_back(argument);
    }
    return node;
  }

  static ElementType element_type(i64 number) {
    require(0 <= number && number < i64(std::size(kElementTypes)), "unknown type");
    return ElementType(number);
  }

  void check_types(const Node& node) const {
    const Node* const last =
        node.arguments.empty() ? &node : &expression_.nodes[node.arguments.back()];
    bool fits = (signature_of(node.op).kinds & kind_of(last->type)) != 0;
    for (size_t i = 0; i < node.arguments.size(); ++i) {
      const bool is_condition = node.op == Op::kSelect && i == 0;
      fits &= expression_.nodes[node.arguments[i]].type ==
              (is_condition ? ElementType::kBool : last->type);
    }
    if (node.op == Op::kBitcast) {
      fits &= byte_width(node.type) == byte_width(last->type);
    } else if (node.op != Op::kConvert) {
      fits &= node.type == (is_comparison(node.op) ? ElementType::kBool : last->type);
    }
    require(fits, "a node has the wrong type for its operation");
    require(has_valid_immediate(node, *last), "a node has the wrong immediate for its operation");
  }

  bool has_valid_immediate(const Node& node, const Node& last) const {
    const i64 value = node.immediate;
    if (node.op == Op::kConstant) {
      return node.type == ElementType::kBool ? value >> 1 == 0
                                             : byte_width(node.type) == 8 || value >> 32 == 0;
    }
    if (node.op == Op::kField)
      return 0 <= value && value < field_count(last.op, is_float(last.type));
    if (node.op == Op::kNarrow) {
      const ElementType narrow = element_type(value);
      return narrow != word_type(narrow) &&
             (is_float(narrow) ? is_float(node.type) : node.type == ElementType::kI32);
    }
    if (is_one_of(node.op, Op::kDivide, Op::kTanh, Op::kErfc) && value == 1)
      return node.type == ElementType::kF32;
    if (!is_one_of(node.op, Op::kLoad, Op::kStore, Op::kIota)) return value == 0;
    if (value < 0 || value >= i64(expression_.views.size())) return false;
    const int buffer = expression_.view_of(node).buffer;
    if (node.op == Op::kIota || buffer < 0) return node.op == Op::kIota && buffer < 0;
    return (node.op == Op::kStore) == (buffer >= int(operands_)) &&
           node.type == word_type(arrays_[buffer].type);
  }

  // A store writes each point, each row, or each point of a sum across rows.
  void check_axes() const {
    AxisSet all = 0;
    for (size_t axis = 0; axis < expression_.extents.size(); ++axis) {
      all |= AxisSet(expression_.extents[axis] > 1) << axis;
    }
    const AxisSet reduced = expression_.reduced, across = expression_.across;
    bool reduces = false;
    for (const Node& node : expression_.nodes) {
      reduces |= is_reduction(node.op);
      if (node.op != Op::kStore) continue;
      const Node& value = expression_.nodes[node.arguments[0]];
      const bool is_of_rows = node.axes == (all & ~reduced) && (value.axes & reduced & all) == 0;
      require(value.op == Op::kSumAcross ? node.axes == (all & ~across)
                                         : node.axes == all || is_of_rows,
              "a store's view must span the domain, or all but the axes that were reduced");
    }
    require(reduces == (reduced != 0), "reductions and reduced axes need each other");
    require(expression_.has(Op::kSumAcross) == (across != 0),
            "sums across rows and the axes in across need each other");
    if (across == 0) return;
    const auto is_last = [this](AxisSet axes) {
      return axes + (axes & -axes) == expression_.all_axes() + 1;
    };
    require(is_last(reduced) && is_last(reduced | across),
            "a sum across rows needs the axes across and then reduced to be the last ones");
    require(expression_.size(reduced) <= kLongestSummedRow, "rows are too long to sum across");
  }

  static constexpr const char* kOutside = "a view reaches outside its buffer";

  const Description& given_;
  const size_t operands_;
  const std::vector<Array>& arrays_;
  Expression expression_;
};

}  // namespace

Expression read_expression(Request& request, size_t results) {
  const Attributes& attributes = request.attributes;
  Description given{attributes.integers("extents"),
                    attributes.integers("views"),
                    attributes.integers("nodes"),
                    attributes.integer("reduced"),
                    attributes.integer("across"),
                    request.operands.left(),
                    {}};
  require(given.operands + results <= kMostBuffers, "too many operands and results");
  given.arrays.reserve(given.operands + results);
  for (size_t i = 0; i < given.operands; ++i) given.arrays.push_back(request.operands.take());
  for (size_t i = 0; i < results; ++i) given.arrays.push_back(request.results.take());

  // Checking takes longer than a launch, so each thread remembers its latest expressions.
  thread_local std::deque<std::pair<Description, Expression>> latest;
  for (const auto& [description, known] : latest) {
    if (!given.is_like(description)) continue;
    Expression expression = known;
    for (size_t i = 0; i < given.arrays.size(); ++i)
      expression.buffers[i].data = given.arrays[i].data;
    return expression;
  }
  Expression expression = Reader(given).read();
  if (latest.size() == kRemembered) latest.pop_back();
  latest.emplace_front(std::move(given), expression);
  return expression;
}

}  // namespace baracuda
