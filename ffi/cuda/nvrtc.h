// Compiles device code, which needs no GPU. Failures throw std::runtime_error.
#pragma once

#include <string>
#include <utility>

namespace baracuda::cuda {

// Makes the library at `path` the one that compiles, and returns its major and minor version.
std::pair<int, int> load_nvrtc(const std::string& path);

// Returns a cubin. `source` may include anything in common/ and cuda/kernels/.
std::string compile(const std::string& source, int architecture);

}  // namespace baracuda::cuda
