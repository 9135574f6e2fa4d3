// As much of CUDA as catfast's kernels and launchers use, for a host compiler. It takes the place
// of the toolkit's header of this name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __noinline__  // the C++ library spells an attribute this way, so it must expand to nothing
// Each worker is a thread of the host, and runs one block at a time.
#define __shared__ static thread_local

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
using cudaStream_t = struct EmulatedStream*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace emulator {

cudaError_t launch(const cudaLaunchConfig_t& config, void (*body)(const void*), const void* state);

// What the operators are told is the current stream. A launch on any other fails.
cudaStream_t current_stream();

void note_read(const void* address, size_t bytes);

}  // namespace emulator

// The scheduler sets these whenever it resumes a thread.
struct Index {
  unsigned x, y;
};
extern __thread Index threadIdx, blockIdx, gridDim;

template <class Word>
void __stwb(Word* to, Word value) {
  *to = value;
}

template <class Word>
Word __ldg(const Word* from) {
  emulator::note_read(from, sizeof(Word));
  return *from;
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }

void __syncthreads();
uint32_t __shfl_down_sync(unsigned mask, uint32_t value, unsigned distance);

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
  *blocks = 2;
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 32764, "more arguments than CUDA passes");
  const std::tuple<Parameters...> copies(arguments...);
  const auto call = [&] { std::apply(kernel, copies); };
  const auto body = [](const void* state) { (*static_cast<decltype(call)*>(state))(); };
  return emulator::launch(*config, body, &call);
}
