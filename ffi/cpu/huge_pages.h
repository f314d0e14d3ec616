#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace baracuda::cpu {

// A large result is usually fresh memory, and faulting it in 4 KiB at a time costs more than
// pooling does. The advice covers only whole huge pages inside the buffer.
inline void prefer_huge_pages([[maybe_unused]] void* buffer, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto start = reinterpret_cast<uintptr_t>(buffer);
  const uintptr_t begin = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  // A system without huge pages refuses, and the buffer works as before.
  (void)madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace baracuda::cpu
