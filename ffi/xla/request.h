// A call as it arrives: untrusted buffers and attributes. Failures throw std::invalid_argument.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/element_type.h"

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

  // The value whose name the text is.
  template <typename T, size_t kCount>
  T choice(const char* name, const Named<T> (&choices)[kCount]) const {
    const std::string_view given = text(name);
    for (const Named<T>& each : choices) {
      if (given == each.name) return each.value;
    }
    refuse_unknown(name);
  }

 protected:
  ~Attributes() = default;

 private:
  [[noreturn]] void refuse_unknown(const char* name) const;
};

// Operands or results, taken in order.
class Arrays {
 public:
  Arrays() { arrays_.reserve(12); }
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

// Takes scratch that is u32 and shaped (*prefix, count, entry_bytes / 4). Returns the count.
int64_t read_scratch(const Array& scratch, Shape prefix, int64_t entry_bytes);

// Takes scratch that is u32 and has any shape. Returns its bytes for each sample.
int64_t read_scratch_words(const Array& scratch, int64_t batch, void*& data);

int64_t product(const Shape& sizes);

}  // namespace baracuda
