#include "cuda/driver.h"

#include "cuda/shared_library.h"

namespace baracuda::cuda {
namespace {

// The signatures of cuda.h, with enums as int and handles as pointers.
struct Driver {
  SharedLibrary library{"libcuda.so.1"};
  BARACUDA_IMPORT(cuDriverGetVersion, int*);
  BARACUDA_IMPORT(cuGetErrorString, int, const char**);
  BARACUDA_IMPORT(cuDeviceGet, int*, int);
  BARACUDA_IMPORT(cuDeviceGetAttribute, int*, int, int);
  BARACUDA_IMPORT(cuLibraryLoadData, void**, const void*, int*, void**, unsigned, int*, void**,
                  unsigned);
  BARACUDA_IMPORT(cuLibraryGetKernel, LoadedKernel*, void*, const char*);
  BARACUDA_IMPORT(cuLaunchKernel, LoadedKernel, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned, unsigned, Stream, void**, void**);
};

constexpr int kComputeCapabilityMajor = 75, kComputeCapabilityMinor = 76;

const Driver& driver() {
  static const Driver opened;
  return opened;
}

void check(int status, const char* action) {
  if (status == 0) return;
  const char* text = nullptr;
  if (driver().cuGetErrorString(status, &text) != 0) text = "unknown error";
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " + text + " (" +
                           std::to_string(status) + ")");
}

}  // namespace

int driver_version() {
  int version;
  check(driver().cuDriverGetVersion(&version), "report its version");
  return version;
}

int architecture_of(int device_ordinal) {
  int device, major, minor;
  check(driver().cuDeviceGet(&device, device_ordinal), "find the device");
  check(driver().cuDeviceGetAttribute(&major, kComputeCapabilityMajor, device), "query the device");
  check(driver().cuDeviceGetAttribute(&minor, kComputeCapabilityMinor, device), "query the device");
  return 10 * major + minor;
}

LoadedKernel load_kernel(const std::string& cubin, const std::string& name) {
  void* library;
  check(
      driver().cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "load a kernel");
  LoadedKernel kernel;
  check(driver().cuLibraryGetKernel(&kernel, library, name.c_str()), "find a kernel");
  return kernel;
}

void enqueue(LoadedKernel kernel, unsigned blocks, unsigned threads, void* argument,
             Stream stream) {
  check(driver().cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &argument, nullptr),
        "launch a kernel");
}

}  // namespace baracuda::cuda
