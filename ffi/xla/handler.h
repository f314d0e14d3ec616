// Makes a Target from the parts of an op. kRead checks a request and returns it as a call,
// kRunOnCpu runs a call, kCpuPath says how it would run, and Cuda is a backend as cuda/run.h
// describes it. None of the last three is given a call with an empty result.
#pragma once

#include <functional>

#include "cuda/run.h"
#include "xla/ffi/api/ffi.h"
#include "xla/target.h"

namespace baracuda {

namespace ffi = xla::ffi;

// Decodes the buffers and attributes, and runs `body`. No exception may cross into XLA.
ffi::Error serve(ffi::RemainingArgs operands, ffi::RemainingRets results,
                 const ffi::Dictionary& attributes, const std::function<void(Request&)>& body);

template <auto kRead, auto kRunOnCpu>
ffi::Error serve_on_cpu(ffi::ThreadPool threads, ffi::RemainingArgs operands,
                        ffi::RemainingRets results, ffi::Dictionary attributes) {
  return serve(operands, results, attributes, [&](Request& request) {
    const auto call = kRead(request);
    if (call.result_elements() > 0) kRunOnCpu(call, threads);
  });
}

template <auto kRead, auto kCpuPath>
cpu::Path path_on_cpu(Request& request, i64 threads) {
  const auto call = kRead(request);
  return call.result_elements() > 0 ? kCpuPath(call, threads) : cpu::Path{};
}

// Checks a request, and returns its launches with their kernels loaded on the device.
using Prepare = std::vector<cuda::ReadyLaunch> (*)(Request&, cuda::Stream, int device);

// In the stage kInitialize it only loads the kernels. Loading one while executing could deadlock
// against another device's collective.
ffi::Error serve_on_cuda(Prepare prepare, ffi::ExecutionStage stage, ffi::Context context,
                         ffi::RemainingArgs operands, ffi::RemainingRets results,
                         const ffi::Dictionary& attributes);

template <auto kRead, typename Cuda>
struct CudaHandlers {
  static std::vector<cuda::ReadyLaunch> prepare(Request& request, cuda::Stream stream, int device) {
    const auto call = kRead(request);
    if (call.result_elements() == 0) return {};
    return cuda::prepare<Cuda>(call, stream, device);
  }

  template <ffi::ExecutionStage kStage>
  static XLA_FFI_Handler* handler() {
    XLA_FFI_DEFINE_HANDLER(on_cuda,
                           [](auto... given) { return serve_on_cuda(prepare, kStage, given...); },
                           ffi::Ffi::Bind<kStage>().Ctx().RemainingArgs().RemainingRets().Attrs(),
                           {ffi::Traits::kCmdBufferCompatible});
    return on_cuda;
  }

  static std::vector<cuda::KernelLaunch> plan(Request& request, i64 shared_limit) {
    const auto call = kRead(request);
    if (call.result_elements() == 0) return {};
    std::vector<cuda::KernelLaunch> launches = Cuda::plan(call, shared_limit);
    for (cuda::KernelLaunch& launch : launches) cuda::set_addresses<Cuda>(call, launch.arguments);
    return launches;
  }

  static Shape scratch(Request& request) {
    const auto call = kRead(request);
    return call.result_elements() > 0 ? Cuda::scratch(call) : Shape{};
  }
};

template <auto kRead, auto kRunOnCpu, auto kCpuPath, typename Cuda>
Target target(const char* name) {
  using Handlers = CudaHandlers<kRead, Cuda>;
  constexpr auto kServe = serve_on_cpu<kRead, kRunOnCpu>;
  XLA_FFI_DEFINE_HANDLER(
      on_cpu, kServe,
      ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
  return {name,
          on_cpu,
          path_on_cpu<kRead, kCpuPath>,
          Handlers::template handler<ffi::ExecutionStage::kInitialize>(),
          Handlers::template handler<ffi::ExecutionStage::kExecute>(),
          Handlers::plan,
          Handlers::scratch};
}

}  // namespace baracuda
