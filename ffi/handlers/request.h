// A call as it arrives: untrusted buffers and attributes. Failures throw std::invalid_argument.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "handlers/element_type.h"

namespace baracuda {

using Shape = std::vector<int64_t>;

struct Array {
  ElementType type;
  Shape shape;
  void* data;
};

// Each getter throws if the attribute is missing or has another type.
class Attributes {
 public:
  virtual bool flag(const char* name) const = 0;
  virtual int64_t integer(const char* name) const = 0;
  virtual Shape integers(const char* name) const = 0;
  virtual double real(const char* name) const = 0;
  virtual std::string_view text(const char* name) const = 0;

  // Where the text stands among `choices`.
  int choice(const char* name, std::initializer_list<std::string_view> choices) const;

 protected:
  ~Attributes() = default;
};

// Operands or results, taken in order.
class Arrays {
 public:
  Arrays() { arrays_.reserve(4); }
  void add(Array array) { arrays_.push_back(std::move(array)); }
  size_t left() const { return arrays_.size() - taken_; }
  const Array& take();

 private:
  std::vector<Array> arrays_;
  size_t taken_ = 0;
};

struct Request {
  const Attributes& attributes;
  Arrays operands, results;

  void require_all_taken() const;
};

void require(bool holds, const char* message);
void require_shape(const char* name, const Array& array, const Shape& expected);

// A shape cut into leading axes, `rank` pooled axes and perhaps a channel axis.
struct Planes {
  Shape leading, sizes, channel;

  Planes(const Shape& shape, size_t rank, bool channels_last);
  Shape with_sizes(const Shape& other_sizes) const;
};

int64_t product(const Shape& sizes);

}  // namespace baracuda
