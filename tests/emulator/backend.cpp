// Sends CPU tensors through the CUDA launchers, for as long as it is switched on.
#include <cuda_runtime.h>

#include "ops/call.h"
#include "ops/registry.h"

void catfast::Call::enter() {
  kernels_ = &CATFAST_TARGET::kKernels;
  stream = emulator::current_stream();
}

extern "C" __attribute__((visibility("default"))) void set_enabled(bool enabled) {
  // The dispatcher uses the newest registration, and returns to the one before when that goes.
  static TorchLibraryHandle library = nullptr;
  if (library) aoti_torch_delete_library_object(library);
  library = enabled ? catfast::implement_operators("CPU") : nullptr;
}
