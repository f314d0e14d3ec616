#include "xla/request.h"

#include <stdexcept>
#include <string>

namespace baracuda {
namespace {

constexpr const char* kWrongCount = "wrong number of operands or results";

std::string to_string(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + ")";
}

}  // namespace

void Attributes::refuse_unknown(const char* name) const {
  throw std::invalid_argument(std::string("unknown ") + name + " '" + std::string(text(name)) +
                              "'");
}

const Array& Arrays::take() {
  require(left() > 0, kWrongCount);
  return arrays_[taken_++];
}

void Request::require_all_taken() const {
  require(operands.left() + results.left() == 0, kWrongCount);
}

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

void require_shape(const char* name, const Array& array, const Shape& expected) {
  if (array.shape == expected) return;
  throw std::invalid_argument(std::string("the attributes give the ") + name + " the shape " +
                              to_string(expected) + ", but its buffer has " +
                              to_string(array.shape));
}

int64_t read_scratch(const Array& scratch, Shape prefix, int64_t entry_bytes) {
  const int64_t count = scratch.shape.size() > prefix.size() ? scratch.shape[prefix.size()] : 1;
  prefix.insert(prefix.end(), {count, entry_bytes / 4});
  require_shape("scratch", scratch, prefix);
  require(scratch.type == ElementType::kU32 && reinterpret_cast<uintptr_t>(scratch.data) % 8 == 0,
          "scratch must be u32, aligned to 8 bytes");
  return count;
}

int64_t read_scratch_words(const Array& scratch, int64_t batch, void*& data) {
  require(scratch.type == ElementType::kU32, "scratch must be u32");
  data = scratch.data;
  return product(scratch.shape) / greatest<int64_t>(batch, 1) * sizeof(u32);
}

int64_t product(const Shape& sizes) {
  int64_t total = 1;
  for (int64_t size : sizes) {
    require(!__builtin_mul_overflow(total, size, &total), "an array is too large");
  }
  return total;
}

}  // namespace baracuda
