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

KernelSource& KernelSource::type(const char* alias, const char* name) {
  config_.append("  using ").append(alias).append(" = ").append(name).append(";\n");
  return *this;
}

KernelSource& KernelSource::constant(const char* declaration, const std::string& value) {
  config_.append("  static constexpr ")
      .append(declaration)
      .append("{")
      .append(value)
      .append("};\n");
  return *this;
}

KernelSource& KernelSource::constant(const char* declaration, i64 value) {
  return constant(declaration, std::to_string(value));
}

// Exact, and free of the locale's decimal point.
KernelSource& KernelSource::real(const char* declaration, double value) {
  int exponent;
  const i64 mantissa = std::ldexp(std::frexp(value, &exponent), 53);
  char text[40];
  std::snprintf(text, sizeof text, "%s0x%llxp%d", value < 0 ? "-" : "", std::llabs(mantissa),
                exponent - 53);
  return constant(declaration, text);
}

KernelSource& KernelSource::shared_bytes(i64 bytes) {
  shared_bytes_ = bytes;
  return constant("int kSharedBytes", bytes);
}

KernelLaunch KernelSource::launch(const char* header, const char* function, const char* label,
                                  i64 blocks, i64 threads, const Arguments& arguments) const {
  if (blocks > INT32_MAX) throw std::invalid_argument("the result is too large for one launch");
  const std::string name = std::string("baracuda_") + label + "_" + function;
  std::string source = std::string("#include \"cuda/kernels/") + header + ".cuh\"\n";
  source += "using namespace baracuda;\nstruct Config {\n" + config_;
  source += "  static constexpr int kBlockThreads{" + std::to_string(threads) + "};\n};\n";
  source += "extern \"C\" __global__ void __launch_bounds__(Config::kBlockThreads";
  // Unless told, the compiler may spill registers to fit two large blocks on a multiprocessor.
  source += (threads > 512 ? ", 1)\n" : ")\n") + name;
  source.append("(const cuda::").append(kArgumentsNames[arguments.index()]);
  source.append(" arguments) { cuda::").append(function).append("<Config>(arguments); }\n");
  return {name, std::move(source), {unsigned(blocks), unsigned(threads), shared_bytes_}, arguments};
}

}  // namespace baracuda::cuda
