// Picks the loops of a matrix product, which are compiled for every instruction set.
#include "cpu/instruction_set.h"
#include "ops/matmul/cpu/product_loops.h"

namespace baracuda::cpu {

#define BARACUDA_DECLARE(set)                          \
  namespace set {                                      \
  ProductLoops product_loops(ElementType accumulator); \
  }
BARACUDA_DECLARE(baseline)
BARACUDA_DECLARE(avx2)
BARACUDA_DECLARE(avx2_small_weights)
BARACUDA_DECLARE(avx2_vnni)
BARACUDA_DECLARE(avx512)
BARACUDA_DECLARE(avx512_vnni)
BARACUDA_DECLARE(avx512_amx)

ProductLoops best_product_loops(ElementType accumulator, [[maybe_unused]] bool has_small_weights) {
#ifdef __x86_64__
  switch (instruction_set()) {
    case InstructionSet::kAvx512Amx:
      if (!is_float(accumulator) && request_amx()) return avx512_amx::product_loops(accumulator);
      [[fallthrough]];
    case InstructionSet::kAvx512Vnni:
      return avx512_vnni::product_loops(accumulator);
    case InstructionSet::kAvx512:
      return avx512::product_loops(accumulator);
    case InstructionSet::kAvx2Vnni:
      return avx2_vnni::product_loops(accumulator);
    case InstructionSet::kAvx2:
      if (has_small_weights) return avx2_small_weights::product_loops(accumulator);
      return avx2::product_loops(accumulator);
    case InstructionSet::kBaseline:
      break;
  }
#endif
  return baseline::product_loops(accumulator);
}

}  // namespace baracuda::cpu
