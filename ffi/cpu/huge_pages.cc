#include "cpu/huge_pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <fstream>
#include <string>

namespace baracuda::cpu {

#ifdef MADV_HUGEPAGE

namespace {

constexpr uintptr_t kHugePage = 2 << 20;

// Only in this mode is advice needed, and only in it does the opposite advice restore the default.
bool system_waits_for_advice() {
  static const bool waits = [] {
    std::string modes;
    std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
    return modes.find("[madvise]") != std::string::npos;
  }();
  return waits;
}

}  // namespace

HugePages::HugePages(void* buffer, size_t bytes) {
  if (!buffer || bytes < 2 * kHugePage || !system_waits_for_advice()) return;
  const auto start = reinterpret_cast<uintptr_t>(buffer);
  const uintptr_t begin = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  begin_ = reinterpret_cast<void*>(begin);
  if (madvise(begin_, end - begin, MADV_HUGEPAGE) == 0) bytes_ = end - begin;
}

HugePages::~HugePages() {
  // Pages that are already huge stay so. A refusal leaves nothing more to try.
  if (bytes_ > 0) (void)madvise(begin_, bytes_, MADV_NOHUGEPAGE);
}

#else

HugePages::HugePages(void*, size_t) {}
HugePages::~HugePages() = default;

#endif

}  // namespace baracuda::cpu
