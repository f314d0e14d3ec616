// A checked expression: a typed list of operations in SSA form, which is evaluated at each point of
// a *domain*. It reads and writes buffers through *views*.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "expression/operations.h"
#include "xla/request.h"

namespace baracuda {

using AxisSet = u32;  // bit i stands for axis i of the domain

// Maps a point of the domain to an element of a buffer. No point maps outside the buffer unless the
// view overhangs, and no two points that a store writes map to one element.
struct View {
  int buffer;  // its number among the operands and then the results, or -1 for an iota
  i64 offset;
  Shape strides;           // in elements, and 0 along the axes that broadcast it
  bool overhangs = false;  // some points map outside, as a pool's padding does, and load any value
  bool is_overwritten = false;  // a result may share its buffer, so it is not read-only

  // A *gather* goes further by `pitch` elements for each unit of the i32 that the view numbered
  // `indices` gives. It counts as overhanging, since only the first `count` indices are sure to
  // fit.
  int indices = -1;
  i64 pitch = 0, count = 0;

  bool gathers() const { return indices >= 0; }
};

// The numbers of a node's arguments. Every call copies its expression, so this allocates
// nothing.
class NodeNumbers {
 public:
  NodeNumbers(std::initializer_list<int> numbers = {}) {
    for (const int number : numbers) push_back(number);
  }

  void push_back(int number) { numbers_.at(size_++) = number; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int operator[](size_t i) const { return numbers_[i]; }
  int back() const { return numbers_[size_ - 1]; }
  int* begin() { return numbers_.data(); }
  int* end() { return begin() + size_; }
  const int* begin() const { return numbers_.data(); }
  const int* end() const { return begin() + size_; }

 private:
  std::array<int, 6> numbers_{};
  size_t size_ = 0;
};

struct Node {
  Op op;
  ElementType type;       // a word type; for a store, that of its argument
  NodeNumbers arguments;  // earlier nodes
  i64 immediate = 0;

  // `Expression::annotate` works these out.
  AxisSet axes = 0;  // along which it varies; for a store, those of its view
  int stage = 0;     // the most reductions on a path to it, counting itself
};

struct Buffer {
  ElementType type;
  void* data;
  i64 elements;
};

struct Expression {
  Shape extents;  // of the domain
  // A *row* is all the points that differ only along `reduced`. If there is a kSumAcross, those are
  // the last axes, and it sums along `across`, which are the axes just before them.
  AxisSet reduced = 0, across = 0;
  std::vector<Buffer> buffers;
  std::vector<View> views;
  std::vector<Node> nodes;

  AxisSet all_axes() const { return (AxisSet{1} << extents.size()) - 1; }
  i64 size(AxisSet axes) const;  // the product of their extents
  i64 result_elements() const { return size(all_axes()); }
  const View& view_of(const Node& node) const { return views[node.immediate]; }
  AxisSet axes_of(const View& view) const;  // along which its elements differ
  bool has(Op op) const;
  std::vector<int> overhung_buffers() const;  // the numbers of those with a load that overhangs
  // The expressions of the nodes before a kExactly, and of those after it.
  std::pair<Expression, Expression> split_at_exactly() const;

  // Drops the axes of extent 1, and joins neighbours that every view and reduction takes as one.
  // At least one axis stays, and one each of `reduced` and `across`, even if its extent is 1. No
  // view varies along such an axis. Then it annotates the nodes.
  void finish();
  // Fills in the axes and the stage of each node.
  void annotate();
};

}  // namespace baracuda
