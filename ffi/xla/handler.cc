#include "xla/handler.h"

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include "xla/call_site.h"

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

void with_request(ffi::RemainingArgs operands, ffi::RemainingRets results,
                  const ffi::Dictionary& attributes, const std::function<void(Request&)>& body) {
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
}

CallSite::Addresses addresses_of(ffi::RemainingArgs operands, ffi::RemainingRets results) {
  CallSite::Addresses addresses;
  addresses.reserve(operands.size() + results.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    addresses.push_back(decoded(operands.get<ffi::AnyBuffer>(i)).untyped_data());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    addresses.push_back(decoded(results.get<ffi::AnyBuffer>(i))->untyped_data());
  }
  return addresses;
}

template <typename Body>
ffi::Error without_exceptions(const Body& body) try {
  body();
  return ffi::Error::Success();
} catch (const std::invalid_argument& error) {
  return ffi::Error::InvalidArgument(std::string("baracuda_jax: ") + error.what());
} catch (const std::exception& error) {
  return ffi::Error::Internal(std::string("baracuda_jax: ") + error.what());
}

ffi::ErrorOr<std::unique_ptr<CallSite>> instantiate(ffi::RemainingArgs, ffi::RemainingRets,
                                                    ffi::Dictionary) {
  return std::make_unique<CallSite>();
}

}  // namespace

ffi::Error serve(ffi::RemainingArgs operands, ffi::RemainingRets results,
                 const ffi::Dictionary& attributes, const std::function<void(Request&)>& body) {
  return without_exceptions([&] { with_request(operands, results, attributes, body); });
}

XLA_FFI_Error* new_call_site(XLA_FFI_CallFrame* frame) {
  XLA_FFI_DEFINE_HANDLER(handler, instantiate,
                         ffi::Ffi::BindInstantiate().RemainingArgs().RemainingRets().Attrs(),
                         {ffi::Traits::kCmdBufferCompatible});
  return handler(frame);
}

ffi::Error serve_on_cuda(Prepare prepare, ffi::ExecutionStage stage, ffi::Context context,
                         ffi::RemainingArgs operands, ffi::RemainingRets results,
                         const ffi::Dictionary& attributes) {
  return without_exceptions([&] {
    const bool executes = stage == ffi::ExecutionStage::kExecute;
    const int device = decoded(context.get<ffi::DeviceOrdinal>());
    // A program has no state if an earlier release put it in JAX's compilation cache.
    const auto state = context.get<ffi::State<CallSite>>();
    auto run = state.has_value() ? (*state)->latest(device) : nullptr;
    if (run && !executes) return;

    const cuda::Stream stream = decoded(context.get<ffi::PlatformStream<cuda::Stream>>());
    CallSite::Addresses addresses = addresses_of(operands, results);
    if (!run || run->addresses != addresses) {
      with_request(operands, results, attributes, [&](Request& request) {
        run = std::make_shared<CallSite::Run>(
            CallSite::Run{std::move(addresses), prepare(request, stream, device)});
      });
      if (state.has_value()) (*state)->remember(device, run);
    }
    if (!executes) return;
    for (const auto& [kernel, grid, arguments] : run->launches) {
      cuda::enqueue(kernel, grid, arguments.data(), stream);
    }
  });
}

}  // namespace baracuda
