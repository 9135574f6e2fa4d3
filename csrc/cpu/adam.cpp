// Adam on the CPU, with moments in float or double.
#include "cpu/adam.h"

#include "cpu/adam_vectors.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Both loops return the sum of the gradients' squares.

template <class T, bool kAmsgrad>
__attribute__((noinline)) T update_wide(const AdamTensor& tensor, const AdamStep<T>& given,
                                        int64_t begin, int count) {
  const AdamStep<T> step = given;
  T *params = static_cast<T*>(tensor.param) + begin,
    *firsts = static_cast<T*>(tensor.first) + begin,
    *seconds = static_cast<T*>(tensor.second) + begin;
  T* peaks = kAmsgrad ? static_cast<T*>(tensor.peak) + begin : nullptr;
  const T* grads = static_cast<const T*>(tensor.grad) + begin;
  T squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int i = 0; i < count; ++i) {
    T param = params[i], first = firsts[i], second = seconds[i], peak = kAmsgrad ? peaks[i] : 0;
    const T grad = grads[i];
    squares += grad * grad;
    step.template update<kAmsgrad>(param, grad, first, second, peak);
    params[i] = param;
    firsts[i] = first;
    seconds[i] = second;
    if constexpr (kAmsgrad) peaks[i] = peak;
  }
  return squares;
}

template <class Stored, bool kAmsgrad>
__attribute__((noinline)) float update_narrow(const AdamTensor& tensor,
                                              const AdamStep<float>& given, int64_t begin,
                                              int count) {
  using V = Vectors<float, 2>;
  const AdamStep<float> step = given;
  auto* params = static_cast<Stored*>(tensor.param) + begin;
  const auto* grads = static_cast<const Stored*>(tensor.grad) + begin;
  float *firsts = static_cast<float*>(tensor.first) + begin,
        *seconds = static_cast<float*>(tensor.second) + begin;
  float* peaks = kAmsgrad ? static_cast<float*>(tensor.peak) + begin : nullptr;
  int16_t* residuals = tensor.residual + begin;
  // Two loops take turns: one would be too long a chain of results for the processor to overlap.
  constexpr int kRun = 256;
  alignas(64) float exact[kRun];
  Stored last_params[V::kSize];
  int16_t last_residuals[V::kSize];
  V squares = 0;
  for (int start = 0; start < count; start += kRun) {
    const int end = at_most(start + kRun, count);
    V::cover(start, end, [&](const auto at) CATFAST_INLINE_LAMBDA {
      const int16_t* residual = residuals + at.index;
      if (at.count < V::kSize) residual = pad(last_residuals, residual, at.count);
      V param = Residual<Stored>::join(at.load(params), load_integers<2>(residual));
      V first = at.load(firsts), second = at.load(seconds), peak = kAmsgrad ? at.load(peaks) : 0;
      const V grad = at.load(grads);
      squares = squares + grad * grad;
      step.template update<kAmsgrad>(param, grad, first, second, peak);
      V::Place<true>{at.index - start}.store(param, exact);
      at.store(first, firsts);
      at.store(second, seconds);
      if constexpr (kAmsgrad) at.store(peak, peaks);
    });
    V::cover(start, end, [&](const auto at) CATFAST_INLINE_LAMBDA {
      const bool whole = at.count == V::kSize;
      const V param = V::Place<true>{at.index - start}.load(exact);
      const V rounded = store_rounded(param, whole ? params + at.index : last_params);
      store_shorts(Residual<Stored>::of(param, rounded),
                   whole ? residuals + at.index : last_residuals);
      if (whole) return;
      memcpy(params + at.index, last_params, at.count * sizeof(Stored));
      memcpy(residuals + at.index, last_residuals, at.count * sizeof(int16_t));
    });
  }
  return squares.sum();
}

template <class Stored, bool kAmsgrad>
constexpr auto loop_for() {
  if constexpr (Residual<Stored>::kUsed) {
    return update_narrow<Stored, kAmsgrad>;
  } else {
    return update_wide<Stored, kAmsgrad>;
  }
}

struct Updater : StepCache<float>, StepCache<double> {
  double operator()(const AdamJob& job, const AdamTensor& tensor, int64_t first, int count) {
    return with_floating(tensor.dtype, [&](auto zero) {
      using Stored = decltype(zero);
      StepCache<Wide<Stored>>& cache = *this;
      const auto loop = tensor.peak ? loop_for<Stored, true>() : loop_for<Stored, false>();
      return double(loop(tensor, cache.get(job, tensor), first, count));
    });
  }
};

}  // namespace

void adam(const AdamJob& job, Context& context) { take_step<Updater>(job, context); }

}  // namespace catfast::CATFAST_TARGET
