cmake_minimum_required(VERSION 3.26...4.1)
project(baracuda_jax LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE ffi)
target_include_directories(settings SYSTEM INTERFACE third_party)
# Without contraction, every instruction set rounds alike. Without errno, square roots vectorise.
target_compile_options(settings INTERFACE -Wall -Wextra -ffp-contract=off -fno-math-errno)

# Device code ships as text inside the extension, for NVRTC to compile at first use. That is every
# .cuh file, and all that those include.
file(GLOB_RECURSE waiting CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/ffi" ffi/*.cuh)
while(waiting)
  list(POP_FRONT waiting header)
  if(NOT header IN_LIST device_headers)
    list(APPEND device_headers "${header}")
    file(READ "ffi/${header}" text)
    string(APPEND embedded "{\"${header}\", R\"embedded(${text})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "ffi/${header}")
    file(STRINGS "ffi/${header}" included REGEX "^#include")
    list(TRANSFORM included REPLACE "#include \"(.*)\"" "\\1")
    list(APPEND waiting ${included})
  endif()
endwhile()
file(CONFIGURE OUTPUT device_headers.inc CONTENT "@embedded@" @ONLY)

# These are compiled once for each instruction set, and every other .cc file once.
set(products ffi/ops/matmul/cpu/product_loops.cc)
set(all_kernels ${products}
  ffi/expression/cpu/fixed_point_loops.cc ffi/ops/pool/cpu/kernels.cc ffi/ops/reduce/cpu/loops.cc
  ffi/expression/cpu/move_loops.cc ffi/expression/cpu/operation_loops.cc
  ffi/expression/cpu/composed_loops.cc ffi/ops/fuse/cpu/reduction_loops.cc
  ffi/ops/scan/cpu/loops.cc ffi/ops/segment/cpu/loops.cc ffi/ops/segment/cpu/softmax_loops.cc
  ffi/ops/rolling/cpu/loops.cc ffi/ops/matmul/cpu/requantise_loops.cc)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ffi/*.cc)
list(REMOVE_ITEM sources ${all_kernels})

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native PRIVATE "${PROJECT_BINARY_DIR}")
target_link_libraries(_native PRIVATE settings ${CMAKE_DL_LIBS})

function(add_cpu_kernels instruction_set sources)
  add_library(${instruction_set} OBJECT ${${sources}})
  target_compile_definitions(${instruction_set} PRIVATE BARACUDA_INSTRUCTION_SET=${instruction_set})
  target_compile_options(${instruction_set} PRIVATE ${ARGN})
  target_link_libraries(${instruction_set} PRIVATE settings)
  target_link_libraries(_native PRIVATE ${instruction_set})
endfunction()

# A direct FFI call may give a scale any multiplier.
set_source_files_properties(ffi/expression/cpu/fixed_point_loops.cc PROPERTIES COMPILE_OPTIONS -fwrapv)
add_cpu_kernels(baseline all_kernels)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_cpu_kernels(avx2 all_kernels ${avx2_flags})
  add_cpu_kernels(avx2_small_weights products ${avx2_flags} -DBARACUDA_SMALL_WEIGHTS)
  add_cpu_kernels(avx2_vnni products ${avx2_flags} -mavxvnni)
  add_cpu_kernels(avx512 all_kernels ${avx512_flags})
  add_cpu_kernels(avx512_vnni products ${avx512_flags} -mavx512vnni)
  add_cpu_kernels(avx512_amx products ${avx512_flags} -mavx512vnni -mamx-tile -mamx-int8)
endif()

install(TARGETS _native LIBRARY DESTINATION baracuda_jax)
