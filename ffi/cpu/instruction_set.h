// Kernels are compiled once for each instruction set, in a namespace of its name. Planning is
// compiled once, and picks the kernels that this processor can run.
#pragma once

namespace baracuda::cpu {

enum class InstructionSet { kBaseline, kAvx2, kAvx2Vnni, kAvx512, kAvx512Vnni, kAvx512Amx };

// The best that the processor has and BARACUDA_JAX_MAX_ISA allows.
InstructionSet instruction_set();
const char* instruction_set_name();

// Whether the processor has the named one, whatever BARACUDA_JAX_MAX_ISA allows.
bool has_instruction_set(const char* name);

// The vector width of that instruction set. VNNI and AMX add only integer dot products, so a kernel
// that needs none is compiled for the three widths alone.
int vector_bytes();

// Asks Linux for AMX's registers, and returns whether it agreed. That raises the least size of
// every signal stack in the process, so only code that needs them may ask. Linux refuses if a stack
// is already too small.
bool request_amx();

#define BARACUDA_DECLARE_FOR_EACH_WIDTH(...) \
  namespace baseline {                       \
  __VA_ARGS__;                               \
  }                                          \
  namespace avx2 {                           \
  __VA_ARGS__;                               \
  }                                          \
  namespace avx512 {                         \
  __VA_ARGS__;                               \
  }

// This processor's version of something that was declared for each width.
#ifdef __x86_64__
#define BARACUDA_FOR_THIS_CPU(name) \
  (vector_bytes() == 64 ? avx512::name : vector_bytes() == 32 ? avx2::name : baseline::name)
#else
#define BARACUDA_FOR_THIS_CPU(name) baseline::name
#endif

}  // namespace baracuda::cpu
