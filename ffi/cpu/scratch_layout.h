#pragma once

#include "base/basics.h"
#include "cpu/cache_line.h"

namespace baracuda::cpu {

// Gives consecutive parts of a thread's scratch their offsets, each on a cache line.
class ScratchLayout {
 public:
  i64 add(i64 bytes) {
    const i64 offset = bytes_;
    bytes_ += round_up(bytes, kCacheLine);
    return offset;
  }
  i64 bytes() const { return bytes_; }

 private:
  i64 bytes_ = 0;
};

}  // namespace baracuda::cpu
