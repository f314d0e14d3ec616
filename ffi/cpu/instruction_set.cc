#include "cpu/instruction_set.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "base/basics.h"

namespace baracuda::cpu {

namespace {

using Set = InstructionSet;

// From the worst to the best. As a limit, each allows those before it.
constexpr struct Level {
  Set set;
  const char* name;
  int vector_bytes;
} kLevels[] = {{Set::kBaseline, "baseline", 16},      {Set::kAvx2, "avx2", 32},
               {Set::kAvx2Vnni, "avx2_vnni", 32},     {Set::kAvx512, "avx512", 64},
               {Set::kAvx512Vnni, "avx512_vnni", 64}, {Set::kAvx512Amx, "avx512_amx", 64}};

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
#else
bool has_amx() { return false; }
#endif

bool is_supported(Set set) {
  switch (set) {
    case Set::kBaseline:
      return true;
    case Set::kAvx2:
      return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
    case Set::kAvx2Vnni:
      return is_supported(Set::kAvx2) && has_avx_vnni();
    case Set::kAvx512:
      return is_supported(Set::kAvx2) && __builtin_cpu_supports("avx512f") &&
             __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512vl");
    case Set::kAvx512Vnni:
      return is_supported(Set::kAvx512) && __builtin_cpu_supports("avx512vnni");
    case Set::kAvx512Amx:
      break;
  }
  return is_supported(Set::kAvx512Vnni) && has_amx();
}
#else
bool is_supported(Set set) { return set == Set::kBaseline; }
#endif

// `subject` says where the name came from.
const Level* level_named(const std::string& name, const std::string& subject) {
  for (const Level& level : kLevels) {
    if (level.name == name) return &level;
  }
  throw std::invalid_argument(subject + " is '" + name +
                              "'; it must be baseline, avx2, avx2_vnni, avx512, avx512_vnni or "
                              "avx512_amx");
}

const Level& choose() {
  const char* cap = std::getenv("BARACUDA_JAX_MAX_ISA");
  const Level* level = level_named(cap && *cap ? cap : "avx512_amx", "BARACUDA_JAX_MAX_ISA");
  while (level != kLevels && !is_supported(level->set)) --level;
  return *level;
}

const Level& chosen() {
  static const Level& level = choose();
  return level;
}

}  // namespace

InstructionSet instruction_set() { return chosen().set; }
const char* instruction_set_name() { return chosen().name; }
int vector_bytes() { return chosen().vector_bytes; }

bool has_instruction_set(const char* name) {
  return is_supported(level_named(name, "the instruction set")->set);
}

bool request_amx() {
#if defined(__x86_64__) && defined(__linux__)
  static const bool is_allowed = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_allowed;
#else
  return false;
#endif
}

}  // namespace baracuda::cpu
