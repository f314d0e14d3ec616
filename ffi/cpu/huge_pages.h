#pragma once

#include <cstddef>

namespace baracuda::cpu {

// A large result is usually fresh memory, and faulting it in 4 KiB at a time can cost more than the
// kernel does. While this object lives, Linux is advised to back the buffer with huge pages. The
// destructor takes the advice back, or it would bloat whatever the allocator put there next.
class [[nodiscard]] HugePages {
 public:
  HugePages(void* buffer, size_t bytes);
  HugePages(const HugePages&) = delete;
  HugePages& operator=(const HugePages&) = delete;
  ~HugePages();

 private:
  void* begin_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace baracuda::cpu
