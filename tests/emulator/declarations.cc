// Compiles only if the declarations that ffi/cuda copies from cuda.h and nvrtc.h agree with them.
#include <cuda.h>
#include <nvrtc.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "cuda/shared_library.h"

// The copies write an enum as int, and point at structs of their own or at void.
template <typename T>
struct Plain {
  using Type =
      std::conditional_t<std::is_enum_v<T>, int, std::conditional_t<std::is_class_v<T>, void, T>>;
};
template <typename T>
struct Plain<T*> {
  using Type = typename Plain<T>::Type*;
};
template <typename Result, typename... Parameters>
struct Plain<Result(Parameters...)> {
  using Type = typename Plain<Result>::Type(typename Plain<Parameters>::Type...);
};

template <typename A, typename B>
constexpr bool kAgree = std::is_same_v<typename Plain<A>::Type, typename Plain<B>::Type>;

// cuda.h maps a name to a newer version of its function with a macro, which dlsym would not see.
#define EXPANDED(name) #name
#undef BARACUDA_IMPORT
#define BARACUDA_IMPORT(name, ...)                                  \
  static_assert(kAgree<decltype(::name), int(__VA_ARGS__)>, #name); \
  static_assert(std::string_view(#name) == EXPANDED(name));         \
  int (*name)(__VA_ARGS__) = nullptr

#include "cuda/driver.cc"
#include "cuda/nvrtc.cc"

using namespace baracuda::cuda;

static_assert(CUDA_SUCCESS == 0 && NVRTC_SUCCESS == 0);
static_assert(
    kAgree<decltype(&nvrtcGetErrorString), std::remove_const_t<decltype(Nvrtc::describe)>>);

static_assert(kComputeCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kComputeCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kMaxSharedMemoryPerBlockOptIn ==
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kMaxDynamicSharedSizeBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kProgrammaticStreamSerialization ==
              CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);

#define SAME_FIELD(Copy, copied, Real, real)                      \
  static_assert(offsetof(Copy, copied) == offsetof(Real, real) && \
                sizeof(Copy{}.copied) == sizeof(Real{}.real))

static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(alignof(LaunchAttribute) == alignof(CUlaunchAttribute));
SAME_FIELD(LaunchAttribute, id, CUlaunchAttribute, id);
SAME_FIELD(LaunchAttribute, value[0], CUlaunchAttribute,
           value.programmaticStreamSerializationAllowed);

static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
SAME_FIELD(LaunchConfig, grid[0], CUlaunchConfig, gridDimX);
SAME_FIELD(LaunchConfig, grid[2], CUlaunchConfig, gridDimZ);
SAME_FIELD(LaunchConfig, block[0], CUlaunchConfig, blockDimX);
SAME_FIELD(LaunchConfig, block[2], CUlaunchConfig, blockDimZ);
SAME_FIELD(LaunchConfig, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_FIELD(LaunchConfig, stream, CUlaunchConfig, hStream);
SAME_FIELD(LaunchConfig, attributes, CUlaunchConfig, attrs);
SAME_FIELD(LaunchConfig, attribute_count, CUlaunchConfig, numAttrs);
