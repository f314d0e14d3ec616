#include "cuda/kernel_source.h"

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace baracuda::cuda {

std::string listed(std::initializer_list<i64> values) {
  std::string text;
  for (i64 value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return text;
}

KernelSource& KernelSource::type(const char* alias, const std::string& name) {
  planned_.append("  using ").append(alias).append(" = " + name + ";\n");
  return *this;
}

KernelSource& KernelSource::aggregate(const std::string& type, const char* name,
                                      const std::string& fields) {
  planned_ += "  static constexpr " + type + " " + name + "{" + fields + "};\n";
  return *this;
}

KernelSource& KernelSource::constant(const char* name, i64 value) {
  return aggregate("i64", name, std::to_string(value));
}

// Exact, and free of the locale's decimal point.
KernelSource& KernelSource::real(const char* name, double value) {
  int exponent;
  const i64 mantissa = std::ldexp(std::frexp(value, &exponent), 53);
  char text[40];
  std::snprintf(text, sizeof text, "%s0x%llxp%d", value < 0 ? "-" : "", std::llabs(mantissa),
                exponent - 53);
  return aggregate("double", name, text);
}

KernelSource& KernelSource::members(const std::string& text) {
  planned_ += text;
  return *this;
}

KernelSource& KernelSource::cluster(i64 blocks) {
  cluster_ = blocks;
  return constant("kCluster", blocks);
}

KernelSource& KernelSource::resident_blocks(i64 blocks) {
  resident_blocks_ = blocks;
  return *this;
}

KernelSource& KernelSource::shared_bytes(i64 bytes) {
  shared_bytes_ = bytes;
  return constant("kSharedBytes", bytes);
}

KernelLaunch KernelSource::without_arguments(const Kernel& kernel, const char* label, i64 blocks,
                                             i64 threads) const {
  if (blocks > INT32_MAX) throw std::invalid_argument("the result is too large for one launch");
  const std::string function = kernel.function;
  const std::string name = std::string("baracuda_") + label + "_" + function;
  std::string source = std::string("#include \"") + kernel.header + "\"\n";
  source += "using namespace baracuda;\nstruct Planned {\n" + planned_;
  source += "  static constexpr i64 kBlockThreads{" + std::to_string(threads) + "};\n};\n";
  source += std::string("using Config = cuda::") + kernel.config + "<Planned>;\n";
  source += "extern \"C\" __global__ void ";
  if (cluster_ > 1) source += "__cluster_dims__(Config::kCluster, 1, 1) ";
  source += "__launch_bounds__(Config::kBlockThreads";
  // Unless told, the compiler may spill registers to fit two large blocks on a multiprocessor.
  const i64 resident = greatest<i64>(resident_blocks_, threads > 512);
  source += (resident > 0 ? ", " + std::to_string(resident) : "") + ")\n" + name;
  source += "(const Config::Arguments arguments) { cuda::" + function + "<Config>(arguments); }\n";
  return {name, std::move(source), {unsigned(blocks), unsigned(threads), shared_bytes_}, {}};
}

}  // namespace baracuda::cuda
