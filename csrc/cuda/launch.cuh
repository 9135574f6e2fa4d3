// Checked launches on the caller's stream, with grids sized to the device.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "jobs/kernels.h"
#include "math/portable.h"

namespace catfast::CATFAST_TARGET {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr int kMostLayers = 65535;

inline void check(cudaError_t error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error in catfast: ") + cudaGetErrorString(error));
  }
}

inline int processor_count() {
  int device, processors;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  return processors;
}

// As many blocks as the device runs at once, or as there is work for. Kernels stride over the rest.
template <class Kernel>
int resident_blocks(Kernel kernel, int64_t useful_blocks) {
  if (useful_blocks <= 1) return 1;
  int blocks_each;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kernel, kThreads, 0));
  return int(at_most<int64_t>(useful_blocks, processor_count() * blocks_each));
}

struct Grid {
  int blocks, threads = kThreads, layers = 1;  // layers are the second dimension
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, const Context& context,
            const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.blocks, grid.layers);
  config.blockDim = dim3(grid.threads);
  config.stream = static_cast<cudaStream_t>(context.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

__device__ __forceinline__ int64_t thread_in_grid() {
  return int64_t(blockIdx.x) * kThreads + threadIdx.x;
}

__device__ __forceinline__ int64_t threads_in_grid() { return int64_t(gridDim.x) * kThreads; }

}  // namespace catfast::CATFAST_TARGET
