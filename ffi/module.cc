// The extension hands out handlers, and lets Python load NVRTC and inspect CUDA plans.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iterator>

#include "cpu/kernels.h"
#include "cuda/driver.h"
#include "cuda/nvrtc.h"
#include "handlers/handlers.h"

namespace baracuda {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using Types = std::vector<std::pair<std::string, Shape>>;

std::vector<Target> all_targets() {
  std::vector<Target> targets = pool_targets();
  for (const auto& family : {reduce_targets(), chain_targets()}) {
    targets.insert(targets.end(), family.begin(), family.end());
  }
  return targets;
}

nb::capsule capsule_of(XLA_FFI_Handler* handler) {
  return nb::capsule(reinterpret_cast<void*>(handler));
}

nb::dict handlers() {
  nb::dict by_name;
  for (const Target& target : all_targets()) {
    nb::dict by_platform;
    by_platform["cpu"] = capsule_of(target.cpu);
    if (target.cuda) {
      nb::dict by_stage;
      by_stage["initialize"] = capsule_of(target.cuda_initialize);
      by_stage["execute"] = capsule_of(target.cuda);
      by_platform["CUDA"] = by_stage;
    }
    by_name[target.name] = by_platform;
  }
  return by_name;
}

class DictAttributes final : public Attributes {
 public:
  explicit DictAttributes(nb::dict given) : given_(std::move(given)) {}

  bool flag(const char* name) const override { return nb::cast<bool>(given_[name]); }
  int64_t integer(const char* name) const override { return nb::cast<int64_t>(given_[name]); }
  Shape integers(const char* name) const override { return nb::cast<Shape>(given_[name]); }
  double real(const char* name) const override { return nb::cast<double>(given_[name]); }
  std::string_view text(const char* name) const override {
    return nb::cast<const char*>(given_[name]);
  }

 private:
  nb::dict given_;
};

Arrays without_data(const Types& types) {
  Arrays arrays;
  for (const auto& [name, shape] : types) {
    const auto* type = std::find_if(std::begin(kElementTypes), std::end(kElementTypes),
                                    [&name = name](auto& each) { return name == each.numpy_name; });
    require(type != std::end(kElementTypes), "no kernel takes that dtype");
    arrays.add({ElementType(type - kElementTypes), shape, nullptr});
  }
  return arrays;
}

// The source and grid of each kernel that a call would launch on aligned buffers.
nb::list plan_cuda(const std::string& name, const Types& operands, const Types& results,
                   nb::dict attributes, i64 shared_limit) {
  const DictAttributes given(std::move(attributes));
  Request request{given, without_data(operands), without_data(results)};
  nb::list launches;
  for (const Target& target : all_targets()) {
    if (name != target.name || !target.plan) continue;
    for (const cuda::KernelLaunch& kernel : target.plan(request, shared_limit)) {
      const cuda::Grid grid = kernel.grid;
      launches.append(nb::make_tuple(kernel.source, grid.blocks, grid.threads, grid.shared_bytes));
    }
    return launches;
  }
  throw std::invalid_argument("no CUDA target is named " + name);
}

nb::bytes compile_cuda(const std::string& source, int architecture) {
  const std::string image = cuda::compile(source, architecture);
  return nb::bytes(image.data(), image.size());
}

}  // namespace

NB_MODULE(_native, m) {
  m.attr("FFI_VERSION") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
  m.def("handlers", handlers);
  m.def("cpu_instruction_set", [] { return cpu::instruction_set().name; });
  m.def("cuda_driver_version", cuda::driver_version);
  m.def("load_nvrtc", cuda::load_nvrtc, "path"_a);
  m.def("compile_cuda", compile_cuda, "source"_a, "architecture"_a);
  m.def("plan_cuda", plan_cuda, "target"_a, "operands"_a, "results"_a, "attributes"_a,
        "shared_limit"_a);
}

}  // namespace baracuda
