#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <stdexcept>
#include <string>

#include "cpu/kernels.h"

namespace baracuda::cpu {

#define BARACUDA_DECLARE(name)             \
  namespace name {                         \
  extern const Kernels kKernels;           \
  ProductLoops product_loops(ElementType); \
  }
BARACUDA_DECLARE(baseline)
BARACUDA_DECLARE(avx2)
BARACUDA_DECLARE(avx2_vnni)
BARACUDA_DECLARE(avx512)
BARACUDA_DECLARE(avx512_vnni)
BARACUDA_DECLARE(avx512_amx)

namespace {

// Each allows those before it.
constexpr const char* kNames[] = {"baseline", "avx2",        "avx2_vnni",
                                  "avx512",   "avx512_vnni", "avx512_amx"};

#ifdef __x86_64__
// Not every compiler knows these two in __builtin_cpu_supports.
bool has_f16c() {
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

bool has_avx_vnni() {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}

#ifdef __linux__
// See Linux's xstate documentation.
constexpr int kGetSupported = 0x1021, kRequestPermission = 0x1023, kTileData = 18;

bool has_amx() {
  unsigned a, b, c, d;
  u64 states;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d >> 24 & 3) == 3 &&
         syscall(SYS_arch_prctl, kGetSupported, &states) == 0 && (states >> kTileData & 1);
}

// Permission for the matrix registers raises the least size of every signal stack in the process,
// so only an integer product asks for it. Linux refuses if one is already too small.
ProductLoops loops_with_amx(ElementType accumulator) {
  if (!is_float(accumulator)) {
    static const bool is_allowed = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
    if (is_allowed) return avx512_amx::product_loops(accumulator);
  }
  return avx512_vnni::product_loops(accumulator);
}
#endif
#endif

InstructionSet choose() {
  const char* variable = std::getenv("BARACUDA_JAX_MAX_ISA");
  const std::string cap = variable && *variable ? variable : "avx512_amx";
  const size_t level = std::find(std::begin(kNames), std::end(kNames), cap) - kNames;
  if (level == std::size(kNames)) {
    throw std::invalid_argument("BARACUDA_JAX_MAX_ISA is '" + cap +
                                "'; it must be baseline, avx2, avx2_vnni, avx512, avx512_vnni or "
                                "avx512_amx");
  }
#ifdef __x86_64__
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (level >= 4 && has_avx512 && __builtin_cpu_supports("avx512vnni")) {
#ifdef __linux__
    if (level >= 5 && has_amx()) return {kNames[5], avx512::kKernels, loops_with_amx};
#endif
    return {kNames[4], avx512::kKernels, avx512_vnni::product_loops};
  }
  if (level >= 3 && has_avx512) return {kNames[3], avx512::kKernels, avx512::product_loops};
  if (level >= 2 && has_avx2 && has_avx_vnni()) {
    return {kNames[2], avx2::kKernels, avx2_vnni::product_loops};
  }
  if (level >= 1 && has_avx2) return {kNames[1], avx2::kKernels, avx2::product_loops};
#endif
  return {kNames[0], baseline::kKernels, baseline::product_loops};
}

}  // namespace

const InstructionSet& instruction_set() {
  static const InstructionSet chosen = choose();
  return chosen;
}

}  // namespace baracuda::cpu
