// What a kernel may ask of its caller.
#pragma once

#include <cstddef>
#include <cstdint>

namespace catfast {

class Context {
 public:
  void* stream = nullptr;  // the cudaStream_t to launch on

  // Uninitialised memory on the job's device, aligned to 64 bytes, valid while the job runs.
  template <class T>
  __attribute__((always_inline)) T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }

 protected:
  ~Context() = default;
  virtual void* allocate(size_t bytes) = 0;
};

}  // namespace catfast
