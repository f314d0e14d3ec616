// The driver and NVRTC are opened at run time, so the package builds and imports without them.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace baracuda::cuda {

// Never closed: compiled kernels live as long as the process.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW)) {
    if (!handle_) throw std::runtime_error(dlerror());
  }

  template <typename Function>
  Function* function(const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) throw std::runtime_error(dlerror());
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
};

// Declares a member that calls the function `name` of the member `library`.
#define BARACUDA_IMPORT(name, ...) \
  int (*const name)(__VA_ARGS__) = library.function<int(__VA_ARGS__)>(#name)

}  // namespace baracuda::cuda
