// Makes a Target from a function that reads a request into a call. The call's type picks the
// versions of cpu::run, cuda::prepare, cuda::run and cuda::plan.
#pragma once

#include <functional>

#include "cpu/run.h"
#include "cuda/plan.h"
#include "cuda/run.h"
#include "handlers/handlers.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda {

namespace ffi = xla::ffi;

// Decodes the buffers and attributes, and runs `body`. No exception may cross into XLA.
ffi::Error serve(ffi::RemainingArgs operands, ffi::RemainingRets results,
                 const ffi::Dictionary& attributes, const std::function<void(Request&)>& body);

template <auto kRead>
struct Handlers {
  static std::vector<cuda::KernelLaunch> plan(Request& request, i64 shared_limit) {
    const auto call = kRead(request);
    if (call.result_elements() == 0) return {};
    return cuda::plan(call, shared_limit);
  }

  static ffi::Error on_cpu(ffi::ThreadPool threads, ffi::RemainingArgs operands,
                           ffi::RemainingRets results, ffi::Dictionary attributes) {
    return serve(operands, results, attributes, [&](Request& request) {
      const auto call = kRead(request);
      if (call.result_elements() > 0) cpu::run(call, threads);
    });
  }

  // Loading a kernel while executing could deadlock against another device's collective.
  template <bool kLaunches>
  static ffi::Error on_cuda(cuda::Stream stream, int32_t device, ffi::RemainingArgs operands,
                            ffi::RemainingRets results, ffi::Dictionary attributes) {
    return serve(operands, results, attributes, [&](Request& request) {
      const auto call = kRead(request);
      if (call.result_elements() == 0) return;
      kLaunches ? cuda::run(call, stream, device) : cuda::prepare(call, stream, device);
    });
  }
};

template <ffi::ExecutionStage kStage>
auto cuda_binding() {
  return ffi::Ffi::Bind<kStage>()
      .template Ctx<ffi::PlatformStream<cuda::Stream>>()
      .template Ctx<ffi::DeviceOrdinal>()
      .RemainingArgs()
      .RemainingRets()
      .Attrs();
}

template <auto kRead>
Target cpu_target(const char* name) {
  XLA_FFI_DEFINE_HANDLER(
      on_cpu, Handlers<kRead>::on_cpu,
      ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
  return {name, on_cpu, nullptr, nullptr, nullptr};
}

template <auto kRead>
Target target(const char* name) {
  XLA_FFI_DEFINE_HANDLER(initialize, Handlers<kRead>::template on_cuda<false>,
                         cuda_binding<ffi::ExecutionStage::kInitialize>(),
                         {ffi::Traits::kCmdBufferCompatible});
  XLA_FFI_DEFINE_HANDLER(execute, Handlers<kRead>::template on_cuda<true>,
                         cuda_binding<ffi::ExecutionStage::kExecute>(),
                         {ffi::Traits::kCmdBufferCompatible});
  return {name, cpu_target<kRead>(name).cpu, initialize, execute, Handlers<kRead>::plan};
}

}  // namespace baracuda
