# What every catfast library is made of: torch's headers, the operators, and a target's kernels.
set(CATFAST_SOURCES "${CMAKE_CURRENT_LIST_DIR}/../csrc" CACHE PATH "The kernel sources")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Not find_package(Torch): beside a CUDA build of torch, that demands a toolkit even for CPU code.
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/environment.py"
  OUTPUT_VARIABLE facts COMMAND_ERROR_IS_FATAL ANY)
foreach(name TORCH_DIR TORCH_VERSION NVCC CUDA_ARCHS WHY_NO_CUDA)
  string(JSON ${name} GET "${facts}" ${name})
endforeach()

# No run-time path is kept: Python imports torch first, and the loader reuses that copy.
set(CMAKE_SKIP_RPATH ON)
add_library(torch_abi INTERFACE)
target_include_directories(torch_abi SYSTEM INTERFACE "${TORCH_DIR}/include")
target_compile_definitions(torch_abi INTERFACE TORCH_TARGET_VERSION=0x020A000000000000)
# torch's error messages quote the path of the file.
target_compile_options(torch_abi INTERFACE "-ffile-prefix-map=${CMAKE_SOURCE_DIR}/=")
target_link_directories(torch_abi INTERFACE "${TORCH_DIR}/lib")
target_link_libraries(torch_abi INTERFACE torch_cpu ${CMAKE_DL_LIBS})

# Python may run with an older C++ library than the compiler's, as when one of the two is conda's.
# A sanitizer needs the shared one, to see exceptions.
include(CheckLinkerFlag)
set(own_runtime -static-libstdc++ LINKER:--exclude-libs,ALL)
check_linker_flag(CXX "${own_runtime}" has_static_runtime)
if(has_static_runtime AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_link_options(${own_runtime})
endif()

include_directories("${CATFAST_SOURCES}")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall>")

file(GLOB operator_sources CONFIGURE_DEPENDS "${CATFAST_SOURCES}/ops/*.cpp")
add_library(operators OBJECT ${operator_sources})
target_link_libraries(operators PUBLIC torch_abi)
# torch's headers take longer to compile than these files do.
set_target_properties(operators PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The kernels that `pattern` matches, in namespace catfast::<target>.
function(add_kernels target pattern)
  file(GLOB sources CONFIGURE_DEPENDS "${CATFAST_SOURCES}/${pattern}")
  add_library(${target} OBJECT ${sources} "${CATFAST_SOURCES}/jobs/kernels.cpp")
  target_compile_definitions(${target} PUBLIC CATFAST_TARGET=${target})
endfunction()
