# The real CUDA sources, compiled for the host against the cuda_runtime.h in this folder.
cmake_minimum_required(VERSION 3.25...4.1)
project(catfast_emulator LANGUAGES CXX)

set(ENV{CATFAST_CUDA} 0)
include(../../build_support/operators.cmake)
include_directories(.)

add_kernels(emulated cuda/*.cu)
get_target_property(sources emulated SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
# nvcc lets a pack alias its elements, and knows `#pragma unroll`.
target_compile_options(emulated PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)

add_library(catfast_emulator MODULE backend.cpp scheduler.cpp)
set_source_files_properties(scheduler.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
target_link_libraries(catfast_emulator PRIVATE operators emulated)
