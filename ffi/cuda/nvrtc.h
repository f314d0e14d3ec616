// Compiles device code, which needs no GPU. Failures throw std::runtime_error.
#pragma once

#include <string>
#include <utility>

namespace baracuda::cuda {

// Makes the library at `path` the one that compiles, and returns its major and minor version.
std::pair<int, int> load_nvrtc(const std::string& path);

// The newest that NVRTC knows, up to a GPU's own. 90 stands for sm_90.
int compiled_architecture(int architecture);

// Returns a cubin, or PTX for the driver to finish if NVRTC does not know the architecture.
// `source` may include any .cuh file, and the headers that those include.
std::string compile(const std::string& source, int architecture);

}  // namespace baracuda::cuda
