#include "cpu/read_ahead.h"

namespace baracuda::cpu {

#ifdef __x86_64__
const bool kPrefetchesInOrder = (__builtin_cpu_init(), __builtin_cpu_is("amd"));
#else
const bool kPrefetchesInOrder = false;
#endif

}  // namespace baracuda::cpu
