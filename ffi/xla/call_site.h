// One custom call in a compiled GPU program, which XLA keeps as the handler's state. Its shapes and
// attributes never change, so a run at the same addresses as the last needs no checks and no plan.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/run.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda {

class CallSite {
 public:
  using Addresses = std::vector<void*>;  // of the operands and then the results

  struct Run {
    Addresses addresses;
    std::vector<cuda::ReadyLaunch> launches;
  };

  static inline xla::ffi::TypeId id{};  // XLA sets it when Python registers the type

  // Null until the call's kernels are loaded on that device.
  std::shared_ptr<const Run> latest(int device) {
    std::lock_guard lock(mutex_);
    return latest_[device];
  }

  void remember(int device, std::shared_ptr<const Run> run) {
    std::lock_guard lock(mutex_);
    latest_[device].swap(run);
  }

 private:
  std::mutex mutex_;  // never held during a launch, which may wait for another device
  std::map<int, std::shared_ptr<const Run>> latest_;
};

// The `instantiate` stage of every CUDA target.
XLA_FFI_Error* new_call_site(XLA_FFI_CallFrame* frame);

}  // namespace baracuda
