#include "cuda/nvrtc.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <memory>
#include <vector>

#include "cuda/shared_library.h"

namespace baracuda::cuda {
namespace {

using Program = struct OpaqueProgram*;

// The signatures of nvrtc.h.
struct Nvrtc {
  SharedLibrary library;
  BARACUDA_IMPORT(nvrtcVersion, int*, int*);
  BARACUDA_IMPORT(nvrtcGetNumSupportedArchs, int*);
  BARACUDA_IMPORT(nvrtcGetSupportedArchs, int*);
  BARACUDA_IMPORT(nvrtcCreateProgram, Program*, const char*, const char*, int, const char* const*,
                  const char* const*);
  BARACUDA_IMPORT(nvrtcDestroyProgram, Program*);
  BARACUDA_IMPORT(nvrtcCompileProgram, Program, int, const char* const*);
  BARACUDA_IMPORT(nvrtcGetProgramLogSize, Program, size_t*);
  BARACUDA_IMPORT(nvrtcGetProgramLog, Program, char*);
  BARACUDA_IMPORT(nvrtcGetCUBINSize, Program, size_t*);
  BARACUDA_IMPORT(nvrtcGetCUBIN, Program, char*);
  BARACUDA_IMPORT(nvrtcGetPTXSize, Program, size_t*);
  BARACUDA_IMPORT(nvrtcGetPTX, Program, char*);
  const char* (*const describe)(int) = library.function<const char*(int)>("nvrtcGetErrorString");

  void check(int status, const std::string& detail = "") const {
    if (status != 0) throw std::runtime_error(describe(status) + ("\n" + detail));
  }

  template <typename GetSize, typename Get>
  std::string read(Program program, GetSize get_size, Get get) const {
    size_t size;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }

  int newest_up_to(int architecture) const {
    int count;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> known(count);  // in ascending order
    check(nvrtcGetSupportedArchs(known.data()));
    const auto newer = std::upper_bound(known.begin(), known.end(), architecture);
    if (newer != known.begin()) return newer[-1];
    throw std::runtime_error("this NVRTC cannot compile for sm_" + std::to_string(architecture) +
                             ". Install jax[cuda12] for a GPU before sm_75");
  }

  std::string build(Program program, int architecture) const {
    const int known = newest_up_to(architecture);
    const bool is_ptx = known != architecture;
    const std::string target = std::string("--gpu-architecture=") + (is_ptx ? "compute_" : "sm_") +
                               std::to_string(known) +
                               (architecture == 90 && !is_ptx ? "a" : "");  // which has warpgroups
    // Without contraction, every kernel rounds alike.
    const char* options[] = {target.c_str(), "--std=c++17", "--device-as-default-execution-space",
                             "--fmad=false"};
    const int status = nvrtcCompileProgram(program, std::size(options), options);
    check(status, read(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog));
    return is_ptx ? read(program, nvrtcGetPTXSize, nvrtcGetPTX)
                  : read(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
  }
};

struct Header {
  const char *path, *text;
};
constexpr Header kHeaders[] = {
#include "device_headers.inc"
};

std::atomic<const Nvrtc*> loaded{nullptr};

const Nvrtc* loaded_nvrtc() {
  if (const Nvrtc* nvrtc = loaded) return nvrtc;
  throw std::runtime_error("NVRTC is not loaded; `python -m baracuda_jax` says why");
}

}  // namespace

std::pair<int, int> load_nvrtc(const std::string& path) {
  std::unique_ptr<Nvrtc> nvrtc(new Nvrtc{SharedLibrary(path)});
  std::pair<int, int> version;
  nvrtc->check(nvrtc->nvrtcVersion(&version.first, &version.second));
  loaded = nvrtc.release();
  return version;
}

int compiled_architecture(int architecture) { return loaded_nvrtc()->newest_up_to(architecture); }

std::string compile(const std::string& source, int architecture) {
  const Nvrtc* nvrtc = loaded_nvrtc();
  std::vector<const char*> paths, texts;
  for (const Header& header : kHeaders) {
    paths.push_back(header.path);
    texts.push_back(header.text);
  }
  Program program;
  nvrtc->check(nvrtc->nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", paths.size(),
                                         texts.data(), paths.data()));
  std::string image;
  std::exception_ptr failure;
  try {
    image = nvrtc->build(program, architecture);
  } catch (...) {
    failure = std::current_exception();
  }
  const int destroyed = nvrtc->nvrtcDestroyProgram(&program);
  if (failure) std::rethrow_exception(failure);
  nvrtc->check(destroyed);
  return image;
}

}  // namespace baracuda::cuda
