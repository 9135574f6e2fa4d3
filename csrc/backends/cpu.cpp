// Binds the operators to the CPU kernels of the chosen instruction set.
#include "backends/cpu.h"

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <atomic>

#include "cpu/parallel.h"
#include "ops/call.h"
#include "ops/registry.h"

namespace catfast {

// clang-format off
namespace baseline { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
// clang-format on

namespace {

struct Isa {
  const char* name;
  const Kernels* kernels;
};

std::vector<Isa> detect() {
  std::vector<Isa> found{{"baseline", &baseline::kKernels}};
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with AVX2 also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.push_back({"avx2", &avx2::kKernels});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", &avx512::kKernels});
  }
#endif
  return found;
}

const std::vector<Isa> kSupported = detect();
std::atomic<const Isa*> chosen{&kSupported.back()};

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : kSupported) names.push_back(isa.name);
  return names;
}

std::string current_isa() { return chosen.load()->name; }

void set_isa(const std::string& name) {
  std::string names;
  for (const Isa& isa : kSupported) {
    if (name == isa.name) return chosen.store(&isa);
    names += std::string(names.empty() ? "" : ", ") + isa.name;
  }
  fail<std::invalid_argument>("the instruction set must be one that this processor runs (", names,
                              "), got '", name, "'");
}

void run_in_parallel(int64_t count, int64_t grain, void (*body)(int64_t, int64_t, void*),
                     void* state) {
  torch::stable::parallel_for(0, count, grain,
                              [=](int64_t begin, int64_t end) { body(begin, end, state); });
}

void Call::enter() { kernels_ = chosen.load()->kernels; }

STABLE_TORCH_LIBRARY(catfast, library) {
  for (const Operator& op : operators()) library.def(op.schema.c_str());
  implement_operators("CPU");
  implement_operators("CPU", Serves::kCpu);
  implement_operators("CompositeExplicitAutograd", Serves::kAnyDevice);
}

}  // namespace catfast
