#include "handlers/target.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <stdexcept>
#include <string>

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

Array array_of(ffi::AnyBuffer buffer) {
  // In the order of ElementType.
  constexpr ffi::DataType kTypes[] = {ffi::F16, ffi::BF16, ffi::F32, ffi::F64, ffi::S8,
                                      ffi::U8,  ffi::S32,  ffi::S64, ffi::U16, ffi::U32,
                                      ffi::S16, ffi::U64,  ffi::PRED};
  const auto type = std::find(std::begin(kTypes), std::end(kTypes), buffer.element_type());
  require(type != std::end(kTypes), "a buffer has an element type that no kernel takes");
  const auto shape = buffer.dimensions();
  return {ElementType(type - kTypes), {shape.begin(), shape.end()}, buffer.untyped_data()};
}

}  // namespace

ffi::Error serve(ffi::RemainingArgs operands, ffi::RemainingRets results,
                 const ffi::Dictionary& attributes, const std::function<void(Request&)>& body) try {
  const FfiAttributes given(attributes);
  Request request{given, {}, {}};
  for (size_t i = 0; i < operands.size(); ++i) {
    request.operands.add(array_of(decoded(operands.get<ffi::AnyBuffer>(i))));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    request.results.add(array_of(*decoded(results.get<ffi::AnyBuffer>(i))));
  }
  body(request);
  return ffi::Error::Success();
} catch (const std::invalid_argument& error) {
  return ffi::Error::InvalidArgument(std::string("baracuda_jax: ") + error.what());
} catch (const std::exception& error) {
  return ffi::Error::Internal(std::string("baracuda_jax: ") + error.what());
}

}  // namespace baracuda
