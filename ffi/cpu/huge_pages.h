#pragma once

#include <cstddef>

namespace baracuda::cpu {

// A large result is usually fresh memory, and faulting it in 4 KiB at a time costs more than
// pooling does. While this lives, the whole huge pages inside the buffer are advised to be huge.
// The advice would otherwise outlast the buffer, and bloat whatever the allocator put there next.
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
