#pragma once

#include <string>

#include "base/basics.h"
#include "cuda/driver.h"

namespace baracuda::cuda {

struct KernelLaunch {
  std::string name, source;
  Grid grid;
  std::string arguments;  // the bytes of the kernel's one parameter
};

template <typename Arguments>
std::string bytes_of(const Arguments& arguments) {
  return {reinterpret_cast<const char*>(&arguments), sizeof arguments};
}

}  // namespace baracuda::cuda
