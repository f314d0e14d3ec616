#include "cuda/driver.h"

#include "cuda/shared_library.h"

namespace baracuda::cuda {
namespace {

// The layouts and signatures of cuda.h, with enums as int and handles as pointers.
struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Driver {
  SharedLibrary library{"libcuda.so.1"};
  BARACUDA_IMPORT(cuDriverGetVersion, int*);
  BARACUDA_IMPORT(cuGetErrorString, int, const char**);
  BARACUDA_IMPORT(cuDeviceGet, int*, int);
  BARACUDA_IMPORT(cuDeviceGetAttribute, int*, int, int);
  BARACUDA_IMPORT(cuLibraryLoadData, void**, const void*, int*, void**, unsigned, int*, void**,
                  unsigned);
  BARACUDA_IMPORT(cuLibraryGetKernel, LoadedKernel*, void*, const char*);
  BARACUDA_IMPORT(cuStreamGetCtx, Stream, void**);
  BARACUDA_IMPORT(cuCtxPushCurrent_v2, void*);
  BARACUDA_IMPORT(cuCtxPopCurrent_v2, void**);
  BARACUDA_IMPORT(cuKernelGetFunction, void**, LoadedKernel);
  BARACUDA_IMPORT(cuKernelSetAttribute, int, int, LoadedKernel, int);
  BARACUDA_IMPORT(cuLaunchKernelEx, const LaunchConfig*, LoadedKernel, void**, void**);
};

constexpr int kComputeCapabilityMajor = 75, kComputeCapabilityMinor = 76;
constexpr int kMaxSharedMemoryPerBlockOptIn = 97, kMaxDynamicSharedSizeBytes = 8;
constexpr int kProgrammaticStreamSerialization = 6;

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

int device_at(int ordinal) {
  int device;
  check(driver().cuDeviceGet(&device, ordinal), "find the device");
  return device;
}

int attribute_of(int device_ordinal, int attribute) {
  int value;
  check(driver().cuDeviceGetAttribute(&value, attribute, device_at(device_ordinal)),
        "query the device");
  return value;
}

}  // namespace

int driver_version() {
  int version;
  check(driver().cuDriverGetVersion(&version), "report its version");
  return version;
}

int architecture_of(int device_ordinal) {
  return 10 * attribute_of(device_ordinal, kComputeCapabilityMajor) +
         attribute_of(device_ordinal, kComputeCapabilityMinor);
}

int shared_bytes_of(int device_ordinal) {
  return attribute_of(device_ordinal, kMaxSharedMemoryPerBlockOptIn);
}

LoadedKernel load_kernel(const std::string& image, const std::string& name) {
  void* library;
  check(
      driver().cuLibraryLoadData(&library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "load a kernel");
  LoadedKernel kernel;
  check(driver().cuLibraryGetKernel(&kernel, library, name.c_str()), "find a kernel");
  return kernel;
}

void load_into_context(LoadedKernel kernel, Stream stream) {
  void *context, *function;
  check(driver().cuStreamGetCtx(stream, &context), "find the stream's context");
  check(driver().cuCtxPushCurrent_v2(context), "enter the stream's context");
  const int loaded = driver().cuKernelGetFunction(&function, kernel);
  check(driver().cuCtxPopCurrent_v2(&context), "leave the stream's context");
  check(loaded, "load a kernel onto its device");
}

void allow_shared_bytes(LoadedKernel kernel, unsigned bytes, int device_ordinal) {
  check(driver().cuKernelSetAttribute(kMaxDynamicSharedSizeBytes, bytes, kernel,
                                      device_at(device_ordinal)),
        "give a kernel its shared memory");
}

void enqueue(LoadedKernel kernel, Grid grid, const void* argument, Stream stream) {
  LaunchAttribute early{kProgrammaticStreamSerialization, {1}};
  const LaunchConfig config{
      {grid.blocks, 1, 1}, {grid.threads, 1, 1}, grid.shared_bytes, stream, &early,
      grid.starts_early};
  void* parameter = const_cast<void*>(argument);  // the driver only copies it
  check(driver().cuLaunchKernelEx(&config, kernel, &parameter, nullptr), "launch a kernel");
}

}  // namespace baracuda::cuda
