// Binds the operators to the CUDA kernels. Python loads this library when it is first needed, and
// calls the two exported functions.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <torch/csrc/stable/accelerator.h>

#include "ops/call.h"
#include "ops/registry.h"

namespace catfast {
namespace {

// Looked up rather than linked, so that this library builds beside a torch without CUDA.
using GetStream = AOTITorchError(int32_t device_index, void** stream);
GetStream* current_stream = nullptr;

}  // namespace

void Call::enter() {
  CATFAST_REQUIRE(device_.type == aoti_torch_device_type_cuda(),
                  "all tensors must be on one device, got some on cuda and some on ", device_);
  kernels_ = &CATFAST_TARGET::kKernels;
  device_guard_ = std::make_shared<torch::stable::accelerator::DeviceGuard>(device_.index);
  TORCH_ERROR_CODE_CHECK(current_stream(device_.index, &stream));
}

}  // namespace catfast

// The newest CUDA that the driver runs, as 1000 * major + 10 * minor; 0 without a driver.
extern "C" __attribute__((visibility("default"))) int catfast_driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

// Returns false unless the torch in this process is a CUDA build.
extern "C" __attribute__((visibility("default"))) bool catfast_register_kernels() {
  using namespace catfast;
  if (current_stream) return true;
  void* torch_cuda = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = torch_cuda ? dlsym(torch_cuda, "aoti_torch_get_current_cuda_stream") : nullptr;
  if (!symbol) return false;
  current_stream = reinterpret_cast<GetStream*>(symbol);
  implement_operators("CUDA");
  return true;
}
