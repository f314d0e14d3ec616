#include "ops/fuse/cpu/run.h"

#include <stdexcept>

namespace baracuda::cpu {

void run_fuse(const FuseCall&, xla::ffi::ThreadPool&) {
  throw std::runtime_error("expressions have no CPU kernel yet");
}

Path fuse_path(const FuseCall&, i64) { return {}; }

}  // namespace baracuda::cpu
