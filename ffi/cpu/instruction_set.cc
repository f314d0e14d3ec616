#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cpu/kernels.h"

namespace baracuda::cpu {

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

namespace {

const Kernels& choose_kernels() {
  const char* variable = std::getenv("BARACUDA_JAX_MAX_ISA");
  const std::string cap = variable && *variable ? variable : "avx512";
  if (cap != "baseline" && cap != "avx2" && cap != "avx512") {
    throw std::invalid_argument("BARACUDA_JAX_MAX_ISA is '" + cap +
                                "'; it must be baseline, avx2 or avx512");
  }
#ifdef __x86_64__
  if (cap == "avx512" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return avx512::kKernels;
  }
  if (cap != "baseline" && __builtin_cpu_supports("avx2")) return avx2::kKernels;
#endif
  return baseline::kKernels;
}

}  // namespace

const Kernels& kernels() {
  static const Kernels& chosen = choose_kernels();
  return chosen;
}

}  // namespace baracuda::cpu
