#include "xla/handler.h"

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

namespace baracuda {
namespace {

template <typename T>
T decoded(ffi::ErrorOr<T> value, const char* attribute = nullptr) {
  if (value.has_value()) return *value;
  const std::string prefix = attribute ? std::string("attribute ") + attribute + ": " : "";
  throw std::invalid_argument(prefix + value.error().message());
}

class FfiAttributes final : public Attributes {
 public:
  explicit FfiAttributes(const ffi::Dictionary& given) : given_(given) {}

  bool flag(const char* name) const override { return get<bool>(name); }
  int64_t integer(const char* name) const override { return get<int64_t>(name); }
  double real(const char* name) const override { return get<double>(name); }
  std::string_view text(const char* name) const override { return get<std::string_view>(name); }
  Shape integers(const char* name) const override {
    const auto values = get<ffi::Span<const int64_t>>(name);
    return {values.begin(), values.end()};
  }

 private:
  template <typename T>
  T get(const char* name) const {
    return decoded(given_.get<T>(name), name);
  }

  const ffi::Dictionary& given_;
};

ElementType element_type_of(ffi::DataType given) {
  using Type = ElementType;
  constexpr std::pair<ffi::DataType, Type> kTypes[] = {
      {ffi::F16, Type::kF16},  {ffi::BF16, Type::kBF16}, {ffi::F32, Type::kF32},
      {ffi::F64, Type::kF64},  {ffi::S8, Type::kI8},     {ffi::S16, Type::kI16},
      {ffi::S32, Type::kI32},  {ffi::S64, Type::kI64},   {ffi::U8, Type::kU8},
      {ffi::U16, Type::kU16},  {ffi::U32, Type::kU32},   {ffi::U64, Type::kU64},
      {ffi::PRED, Type::kBool}};
  for (const auto& [of_xla, own] : kTypes) {
    if (of_xla == given) return own;
  }
  throw std::invalid_argument("a buffer has an element type that no kernel takes");
}

Array array_of(ffi::AnyBuffer buffer) {
  const auto shape = buffer.dimensions();
  return {
      element_type_of(buffer.element_type()), {shape.begin(), shape.end()}, buffer.untyped_data()};
}

// XLA splits a call only along leading axes. So a program may list the axes of its buffers in
// another order than memory has them. For each buffer in turn, `axis_order` then says where in
// memory each listed axis stands.
class AxisOrder {
 public:
  explicit AxisOrder(const ffi::Dictionary& given) : is_given_(given.contains(kName)) {
    if (is_given_) places_ = FfiAttributes(given).integers(kName);
  }

  Array in_memory(Array array) {
    if (!is_given_) return array;
    const int64_t rank = array.shape.size();
    Shape shape(rank, -1);
    for (const int64_t size : array.shape) {
      require(taken_ < places_.size(), kMessage);
      const int64_t place = places_[taken_++];
      require(0 <= place && place < rank && shape[place] < 0, kMessage);
      shape[place] = size;
    }
    return {array.type, shape, array.data};
  }

  void require_all_taken() const { require(taken_ == places_.size(), kMessage); }

 private:
  static constexpr const char* kName = "axis_order";
  static constexpr const char* kMessage = "axis_order must permute the axes of each buffer";

  const bool is_given_;
  Shape places_;
  size_t taken_ = 0;
};

}  // namespace

ffi::Error serve(ffi::RemainingArgs operands, ffi::RemainingRets results,
                 const ffi::Dictionary& attributes, const std::function<void(Request&)>& body) try {
  const FfiAttributes given(attributes);
  Request request{given, {}, {}};
  AxisOrder order(attributes);
  for (size_t i = 0; i < operands.size(); ++i) {
    request.operands.add(order.in_memory(array_of(decoded(operands.get<ffi::AnyBuffer>(i)))));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    request.results.add(order.in_memory(array_of(*decoded(results.get<ffi::AnyBuffer>(i)))));
  }
  order.require_all_taken();
  body(request);
  return ffi::Error::Success();
} catch (const std::invalid_argument& error) {
  return ffi::Error::InvalidArgument(std::string("baracuda_jax: ") + error.what());
} catch (const std::exception& error) {
  return ffi::Error::Internal(std::string("baracuda_jax: ") + error.what());
}

}  // namespace baracuda
