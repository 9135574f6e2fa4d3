cmake_minimum_required(VERSION 3.25...4.1)
project(catfast LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
include(build_support/operators.cmake)

# The compiled files are installed beside the package, not inside it, so that they are also found
# when a checkout's catfast/ folder shadows the installed one.
pybind11_add_module(catfast_native NO_EXTRAS csrc/module.cpp csrc/backends/cpu.cpp)
target_include_directories(catfast_native PRIVATE "${CMAKE_BINARY_DIR}")
target_link_libraries(catfast_native PRIVATE operators)
install(TARGETS catfast_native DESTINATION .)

set(KERNEL_FLAGS "" CACHE STRING "More compiler options for the CPU kernels")

function(add_instruction_set name)
  add_kernels(${name} cpu/*.cpp)
  target_compile_definitions(${name} PRIVATE CATFAST_ON_CPU)
  # These let the formulas vectorise. Never -ffast-math: it breaks infinities and rounding tricks.
  target_compile_options(${name} PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math ${ARGN})
  target_compile_options(${name} PRIVATE "SHELL:${KERNEL_FLAGS}")
  # Clang's scheduler undoes the interleaving of csrc/cpu/vector.h, which costs a third of the speed.
  target_compile_options(${name} PRIVATE "$<$<CXX_COMPILER_ID:Clang>:SHELL:-mllvm -enable-misched=0>")
  target_sources(catfast_native PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mtune=skylake)
  add_instruction_set(avx2 ${avx2_flags})
  add_instruction_set(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                      -mprefer-vector-width=512)
endif()

if(NVCC)
  # An nvcc that happens to be there may not work, with a newer C++ compiler for one.
  execute_process(
    COMMAND "${NVCC}" -ccbin "${CMAKE_CXX_COMPILER}" -x cu -c /dev/null -o nvcc_works.o
    WORKING_DIRECTORY "${CMAKE_BINARY_DIR}" RESULT_VARIABLE nvcc_failed ERROR_VARIABLE nvcc_error)
  if(nvcc_failed AND NOT "$ENV{CATFAST_CUDA}" STREQUAL "1")
    message(WARNING "Building without CUDA: ${nvcc_error}")
    set(WHY_NO_CUDA "nvcc did not work; reinstall with CATFAST_CUDA=1 to see why")
    set(CUDA_ARCHS "")
  endif()
endif()

if(CUDA_ARCHS)
  set(CMAKE_CUDA_COMPILER "${NVCC}")
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
  set(CMAKE_CUDA_ARCHITECTURES ${CUDA_ARCHS})
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  # NVIDIA's PyPI packages keep the runtime in lib/, and their nvcc looks for it in lib64/.
  cmake_path(GET NVCC PARENT_PATH nvcc_folder)
  if(EXISTS "${nvcc_folder}/../lib/libcudart_static.a")
    string(APPEND CMAKE_CUDA_FLAGS " $ENV{CUDAFLAGS} -L${nvcc_folder}/../lib")
    link_directories("${nvcc_folder}/../lib")
  endif()
  enable_language(CUDA)

  add_kernels(cuda cuda/*.cu)
  add_library(catfast_cuda MODULE csrc/backends/cuda.cpp)
  target_include_directories(catfast_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(catfast_cuda PRIVATE operators cuda)
  # The CUDA runtime is linked in statically and kept private, so torch's version does not matter.
  target_link_options(catfast_cuda PRIVATE LINKER:--exclude-libs,ALL)
  install(TARGETS catfast_cuda DESTINATION catfast_native.libs)
endif()

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9][^\"]*" CATFAST_VERSION "${version_line}")
configure_file(csrc/build_facts.h.in build_facts.h)
