// The extension hands out handlers, and lets Python load NVRTC and inspect CUDA plans.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "cpu/kernels.h"
#include "cuda/driver.h"
#include "cuda/nvrtc.h"
#include "cuda/pool_plan.h"
#include "handlers/handlers.h"
#include "handlers/pool_checks.h"

namespace baracuda {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using Sizes = std::vector<int64_t>;

nb::dict handlers() {
  nb::dict by_name;
  for (const Target& target : pool_targets()) {
    nb::dict by_platform;
    by_platform["cpu"] = nb::capsule(reinterpret_cast<void*>(target.cpu));
    by_platform["CUDA"] = nb::capsule(reinterpret_cast<void*>(target.cuda));
    by_name[target.name] = by_platform;
  }
  return by_name;
}

std::string pool_cuda_source(bool average, bool backward, const std::string& dtype,
                             const Sizes& shape, bool offsets, const Sizes& window,
                             const Sizes& stride, const Sizes& dilation, const Sizes& pad_low,
                             const Sizes& pad_high, bool ceil_mode, bool channels_last,
                             bool count_include_pad, double divisor) {
  const std::map<std::string, ElementType> types{{"float16", ElementType::kF16},
                                                 {"bfloat16", ElementType::kBF16},
                                                 {"float32", ElementType::kF32},
                                                 {"float64", ElementType::kF64}};
  const PoolCall call = describe_pool_call(average ? PoolOp::kAverage : PoolOp::kMax,
                                           backward ? Pass::kBackward : Pass::kForward,
                                           {window, stride, dilation, pad_low, pad_high, ceil_mode,
                                            channels_last, count_include_pad, divisor},
                                           types.at(dtype), shape, offsets);
  if (call.result_elements() == 0) throw std::invalid_argument("an empty result needs no kernel");
  return cuda::plan_pool(call).kernel.source;
}

nb::bytes compile_cuda(const std::string& source, int architecture) {
  const std::string cubin = cuda::compile(source, architecture);
  return nb::bytes(cubin.data(), cubin.size());
}

}  // namespace

NB_MODULE(_native, m) {
  m.attr("FFI_VERSION") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
  m.def("handlers", handlers);
  m.def("cpu_instruction_set", [] { return cpu::kernels().instruction_set; });
  m.def("cuda_driver_version", cuda::driver_version);
  m.def("load_nvrtc", cuda::load_nvrtc, "path"_a);
  m.def("compile_cuda", compile_cuda, "source"_a, "architecture"_a);
  m.def("pool_cuda_source", pool_cuda_source, nb::kw_only(), "average"_a, "backward"_a, "dtype"_a,
        "shape"_a, "offsets"_a, "window"_a, "stride"_a, "dilation"_a, "pad_low"_a, "pad_high"_a,
        "ceil_mode"_a, "channels_last"_a, "count_include_pad"_a = false, "divisor"_a = 0.0);
}

}  // namespace baracuda
