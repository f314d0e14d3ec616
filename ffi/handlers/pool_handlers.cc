#include <exception>
#include <stdexcept>
#include <string>

#include "cpu/pool.h"
#include "cuda/launch.h"
#include "cuda/pool_plan.h"
#include "handlers/handlers.h"
#include "handlers/pool_checks.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda {
namespace {

namespace ffi = xla::ffi;

template <typename T>
T attribute(const ffi::Dictionary& attributes, const char* name) {
  auto value = attributes.get<T>(name);
  if (value.has_error()) {
    throw std::invalid_argument(std::string("attribute ") + name + ": " + value.error().message());
  }
  return *value;
}

PoolAttributes read_attributes(PoolOp op, const ffi::Dictionary& given) {
  PoolAttributes read{attribute<Integers>(given, "window"),   attribute<Integers>(given, "stride"),
                      attribute<Integers>(given, "dilation"), attribute<Integers>(given, "pad_low"),
                      attribute<Integers>(given, "pad_high"), attribute<bool>(given, "ceil_mode"),
                      attribute<bool>(given, "channels_last")};
  if (op == PoolOp::kAverage) {
    read.count_include_pad = attribute<bool>(given, "count_include_pad");
    read.divisor = attribute<double>(given, "divisor");
  }
  return read;
}

template <typename T>
T buffer(ffi::ErrorOr<T> decoded) {
  if (decoded.has_error()) throw std::invalid_argument(decoded.error().message());
  return *decoded;
}

// Max: x -> y[, offsets] and (dy, offsets) -> dx. Average: x -> y and dy -> dx.
PoolCall read_call(PoolOp op, Pass pass, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   const ffi::Dictionary& attributes) {
  const bool forward = pass == Pass::kForward;
  const bool reads_offsets = op == PoolOp::kMax && !forward;
  const bool writes_offsets = op == PoolOp::kMax && forward && results.size() == 2;
  if (operands.size() != 1u + reads_offsets || results.size() != 1u + writes_offsets) {
    throw std::invalid_argument("wrong number of operands or results");
  }
  const ffi::AnyBuffer source = buffer(operands.get<ffi::AnyBuffer>(0));
  const ffi::AnyBuffer result = *buffer(results.get<ffi::AnyBuffer>(0));
  std::optional<ffi::AnyBuffer> offsets;
  if (reads_offsets) offsets = buffer(operands.get<ffi::AnyBuffer>(1));
  if (writes_offsets) offsets = *buffer(results.get<ffi::AnyBuffer>(1));
  return check_pool_call(op, pass, read_attributes(op, attributes), forward ? source : result,
                         forward ? result : source, offsets);
}

struct Cpu {
  static auto bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }
  static void run(const PoolCall& call, ffi::ThreadPool threads) { cpu::run_pool(call, threads); }
};

struct Cuda {
  static auto bind() {
    return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cuda::Stream>>().Ctx<ffi::DeviceOrdinal>();
  }
  static void run(const PoolCall& call, cuda::Stream stream, int32_t device) {
    cuda::PoolLaunch plan = cuda::plan_pool(call);
    cuda::launch(plan.kernel, &plan.arguments, stream, device);
  }
};

// No exception may cross into XLA.
template <typename Backend, typename... Context>
struct Execute {
  template <PoolOp kOp, Pass kPass>
  static ffi::Error run(Context... context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                        ffi::Dictionary attributes) try {
    const PoolCall call = read_call(kOp, kPass, operands, results, attributes);
    if (call.result_elements() > 0) Backend::run(call, context...);
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("baracuda_jax pooling: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("baracuda_jax pooling: ") + error.what());
  }
};

template <PoolOp kOp, Pass kPass>
Target target(const char* name) {
  XLA_FFI_DEFINE_HANDLER(on_cpu, (Execute<Cpu, ffi::ThreadPool>::run<kOp, kPass>),
                         Cpu::bind().RemainingArgs().RemainingRets().Attrs());
  XLA_FFI_DEFINE_HANDLER(on_cuda, (Execute<Cuda, cuda::Stream, int32_t>::run<kOp, kPass>),
                         Cuda::bind().RemainingArgs().RemainingRets().Attrs(),
                         {ffi::Traits::kCmdBufferCompatible});
  return {name, on_cpu, on_cuda};
}

}  // namespace

std::vector<Target> pool_targets() {
  return {target<PoolOp::kMax, Pass::kForward>("baracuda_max_pool_v1"),
          target<PoolOp::kMax, Pass::kBackward>("baracuda_max_pool_backward_v1"),
          target<PoolOp::kAverage, Pass::kForward>("baracuda_avg_pool_v1"),
          target<PoolOp::kAverage, Pass::kBackward>("baracuda_avg_pool_backward_v1")};
}

}  // namespace baracuda
