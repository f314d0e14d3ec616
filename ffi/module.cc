// The extension hands out handlers, and lets Python load NVRTC and inspect plans.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iterator>

#include "cpu/instruction_set.h"
#include "cuda/driver.h"
#include "cuda/kernel_cache.h"
#include "cuda/nvrtc.h"
#include "ops/reduce/cuda/tuning.h"
#include "xla/call_site.h"
#include "xla/target.h"

namespace baracuda {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using Types = std::vector<std::pair<std::string, Shape>>;
using Addresses = std::vector<uintptr_t>;

std::vector<Target> all_targets() {
  std::vector<Target> targets;
  for (const auto& family :
       {reduce_targets(), scan_targets(), rolling_targets(), segment_targets(), pool_targets(),
        unpool_targets(), map_targets(), fuse_targets(), matmul_targets()}) {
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
    nb::dict by_stage;
    by_stage["instantiate"] = capsule_of(new_call_site);
    by_stage["initialize"] = capsule_of(target.cuda_initialize);
    by_stage["execute"] = capsule_of(target.cuda);
    by_platform["CUDA"] = by_stage;
    by_name[target.name] = by_platform;
  }
  return by_name;
}

nb::dict call_site_type() {
  static xla::ffi::TypeInfo info = xla::ffi::MakeTypeInfo<CallSite>();
  nb::dict type;
  type["type_id"] = nb::capsule(&CallSite::id);
  type["type_info"] = nb::capsule(&info);
  return type;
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

// Planning looks only at the alignment of an address. `addresses` is empty, or has one for each.
Arrays arrays_of(const Types& types, const Addresses& addresses) {
  require(addresses.empty() || addresses.size() == types.size(), "wrong number of addresses");
  Arrays arrays;
  for (size_t i = 0; i < types.size(); ++i) {
    const auto* row = std::find_if(std::begin(kElementTypes), std::end(kElementTypes),
                                   [&](auto& each) { return types[i].first == each.numpy_name; });
    require(row != std::end(kElementTypes), "no kernel takes that dtype");
    arrays.add({row->type, types[i].second,
                reinterpret_cast<void*>(addresses.empty() ? 0 : addresses[i])});
  }
  return arrays;
}

Target target_named(const std::string& name) {
  for (const Target& target : all_targets()) {
    if (name == target.name) return target;
  }
  throw std::invalid_argument("no target is named " + name);
}

// The path that a call would take on a pool of so many threads.
cpu::Path plan_cpu(const std::string& name, const Types& operands, const Types& results,
                   nb::dict attributes, i64 threads) {
  require(threads >= 1, "threads must be positive");
  constexpr uintptr_t kUnread = 4096;  // not null, which would mean that a buffer is absent
  const DictAttributes given(std::move(attributes));
  Request request{given, arrays_of(operands, Addresses(operands.size(), kUnread)),
                  arrays_of(results, Addresses(results.size(), kUnread))};
  return target_named(name).cpu_path(request, threads);
}

// The source, grid and argument bytes of each kernel that a call would launch.
nb::list plan_cuda(const std::string& name, const Types& operands, const Types& results,
                   nb::dict attributes, i64 shared_limit, const Addresses& of_operands,
                   const Addresses& of_results) {
  const DictAttributes given(std::move(attributes));
  Request request{given, arrays_of(operands, of_operands), arrays_of(results, of_results)};
  nb::list launches;
  for (const auto& [_, source, grid, arguments] :
       target_named(name).cuda_plan(request, shared_limit)) {
    launches.append(nb::make_tuple(source, grid.blocks, grid.threads, grid.shared_bytes,
                                   nb::bytes(arguments.data(), arguments.size())));
  }
  return launches;
}

Shape cuda_scratch(const std::string& name, const Types& operands, const Types& results,
                   nb::dict attributes) {
  const DictAttributes given(std::move(attributes));
  Request request{given, arrays_of(operands, {}), arrays_of(results, {})};
  return target_named(name).cuda_scratch(request);
}

nb::bytes compile_cuda(const std::string& source, int architecture) {
  const std::string image = cuda::compile(source, architecture);
  return nb::bytes(image.data(), image.size());
}

}  // namespace

NB_MODULE(_native, m) {
  m.attr("FFI_VERSION") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
  m.attr("BYTES_PER_SCRATCH_WORD") = cuda::tuning::kBytesPerScratchWord;
  m.def("handlers", handlers);
  m.def("call_site_type", call_site_type);
  m.def("cpu_instruction_set", cpu::instruction_set_name);
  m.def("cpu_has_instruction_set", cpu::has_instruction_set, "name"_a);
  m.def("plan_cpu", plan_cpu, "target"_a, "operands"_a, "results"_a, "attributes"_a, "threads"_a);
  m.def("cuda_driver_version", cuda::driver_version);
  m.def("load_nvrtc", cuda::load_nvrtc, "path"_a);
  m.def("compile_cuda", compile_cuda, "source"_a, "architecture"_a);
  m.def("cuda_shared_limit", cuda::shared_bytes_of, "device"_a);
  m.def("compile_cuda_ahead", cuda::compile_ahead, "source"_a, "device"_a,
        nb::call_guard<nb::gil_scoped_release>());
  m.def("plan_cuda", plan_cuda, "target"_a, "operands"_a, "results"_a, "attributes"_a,
        "shared_limit"_a, "operand_addresses"_a = Addresses{}, "result_addresses"_a = Addresses{});
  m.def("cuda_scratch", cuda_scratch, "target"_a, "operands"_a, "results"_a, "attributes"_a);
}

}  // namespace baracuda
