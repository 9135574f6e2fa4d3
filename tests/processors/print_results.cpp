// Runs each baseline CPU kernel on fixed inputs and prints the results, a line for each output.
// It needs no torch, so it can be cross-compiled and run under an emulated processor.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cpu/parallel.h"
#include "jobs/adam.h"
#include "jobs/kernels.h"
#include "jobs/linear_bce.h"
#include "jobs/pool_norm.h"
#include "jobs/square_sum.h"

using namespace catfast;

void catfast::run_in_parallel(int64_t count, int64_t, void (*body)(int64_t, int64_t, void*),
                              void* state) {
  body(0, count, state);
}

namespace {

struct Heap final : Context {
  void* allocate(size_t bytes) override { return aligned_alloc(64, (bytes / 64 + 1) * 64); }
} heap;

// Numbers from `low` to `high` in a scrambled order that is the same on every processor.
Buffer filled(Dtype dtype, int64_t size, double low = 0, double high = 0) {
  static uint32_t state = 1;
  const Buffer buffer{heap.scratch<double>(size), dtype};
  for (int64_t i = 0; i < size; ++i) {
    state = state * 1664525 + 1013904223;
    buffer.set(low + (high - low) * (state >> 20) / 4096, i);
  }
  return buffer;
}

Operand operand(const Buffer& buffer, int64_t size) {
  return {buffer.data, buffer.dtype, 1, size, {size}, {1}};
}

void print(const char* name, const Buffer& buffer, int64_t size) {
  printf("%s %d", name, int(buffer.dtype));
  for (int64_t i = 0; i < size; ++i) printf(" %.17g", buffer.get(i));
  printf("\n");
}

void run_losses(Dtype dtype, Dtype wide, double gamma) {
  constexpr int64_t kRows = 203, kColumns = 37;
  BceJob job{kRows, wide == Dtype::kFloat64, true, {2, 0, gamma}};
  job.input = operand(filled(dtype, kRows, -32, 32), kRows);
  job.target = operand(filled(dtype, kRows, 0, 1), kRows);
  job.grad = filled(dtype, kRows);
  job.reduced = filled(wide, 1);
  baseline::bce(job, heap);
  print("loss", job.reduced, 1);
  print("logit_grad", job.grad, kRows);

  const LinearBceJob linear{job,
                            filled(dtype, kRows * kColumns, -1, 1).data,
                            dtype,
                            kColumns,
                            kColumns,
                            1,
                            0.5,
                            filled(wide, kColumns, -1, 1),
                            filled(wide, 1, -1, 1),
                            filled(wide, kColumns),
                            filled(wide, 1),
                            heap.scratch<double>(1)};
  baseline::linear_bce(linear, heap);
  print("weight_grad", linear.weight_grad, kColumns);
}

void run_adam(Dtype dtype, Dtype wide) {
  constexpr int64_t kSize = 131;
  const Buffer param = filled(dtype, kSize, -1, 1), grad = filled(dtype, kSize, -1, 1);
  const Buffer sum = filled(Dtype::kFloat64, 1);
  const SquareSumTensor squared{kSize, dtype, grad.data};
  baseline::square_sum({&squared, 1, static_cast<double*>(sum.data)}, heap);
  float step = 0;
  std::vector<int16_t> residual(kSize);
  const AdamTensor tensor{kSize,
                          dtype,
                          0,
                          param.data,
                          grad.data,
                          filled(wide, kSize).data,
                          filled(wide, kSize).data,
                          nullptr,
                          residual.data(),
                          &step};
  const AdamGroup group{{0.1, 0.9, 0.999, 0.01, 0.1, 1, true, false}};
  for (int i = 0; i < 3; ++i) baseline::adam({&tensor, 1, &group, {{}, {}, sum}}, heap);
  print("param", param, kSize);
}

void run_pool_norm(Dtype dtype, Dtype wide) {
  constexpr int64_t kChannels = 11, kInputs = 3 * 5 * 7 * kChannels,
                    kOutputs = 3 * 2 * 3 * kChannels;
  const PoolNormLayer layer{3,
                            5,
                            7,
                            kChannels,
                            dtype,
                            true,
                            filled(wide, kChannels, 1, 2),
                            filled(wide, kChannels, -1, 1),
                            filled(wide, 2 * kChannels),
                            filled(dtype, kOutputs).data,
                            heap.scratch<uint8_t>(kOutputs)};
  const Buffer output = filled(dtype, kOutputs), input_grad = filled(dtype, kInputs);
  baseline::pool_norm({layer, filled(dtype, kInputs, -2, 2).data, output.data, {}, {}, 0.1, 1e-5},
                      heap);
  baseline::pool_norm_backward(
      {layer, filled(dtype, kOutputs, -1, 1).data, input_grad.data, filled(wide, kChannels),
       filled(wide, kChannels), filled(wide, 2 * kChannels)},
      heap);
  print("output", output, kOutputs);
  print("input_grad", input_grad, kInputs);
}

}  // namespace

int main() {
  for (Dtype dtype : {Dtype::kFloat32, Dtype::kFloat64, Dtype::kBFloat16, Dtype::kFloat16}) {
    const Dtype wide = is_narrow(dtype) ? Dtype::kFloat32 : dtype;
    run_losses(dtype, wide, 0);
    run_losses(dtype, wide, 1.5);
    run_adam(dtype, wide);
    run_pool_norm(dtype, wide);
  }
}
