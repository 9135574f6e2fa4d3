// Adam on the CPU: one parallel region over all tensors, one pass over each.
#include "jobs/adam.h"
#include "cpu/pieces.h"
#include "cpu/subnormals.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int64_t kBlock = 64;
constexpr int64_t kBlocksPerThread = 256;

// Moments of idle parameters decay into the subnormal range. Flushing them changes the
// denominator by about 1e-19, which shows only beside an eps below this.
constexpr double kSmallestEpsForFlushing = 1e-16;

template <class Stored, bool kAmsgrad, class T = Wide<Stored>>
__attribute__((noinline)) void update(const AdamTensor& tensor, const AdamStep<T> step,
                                      int64_t begin, int64_t end) {
  auto* params = static_cast<Stored*>(tensor.param);
  const auto* grads = static_cast<const Stored*>(tensor.grad);
  T *firsts = static_cast<T*>(tensor.first), *seconds = static_cast<T*>(tensor.second);
  T* peaks = static_cast<T*>(tensor.peak);
  int16_t* residuals = tensor.residual;
#pragma GCC ivdep
  for (int64_t i = begin; i < end; ++i) {
    Stored param = params[i];
    T first = firsts[i], second = seconds[i], peak = kAmsgrad ? peaks[i] : 0;
    int16_t residual = Residual<Stored>::kUsed ? residuals[i] : 0;
    adam_update<Stored, kAmsgrad>(step, param, residual, grads[i], first, second, peak);
    params[i] = param;
    firsts[i] = first;
    seconds[i] = second;
    if constexpr (kAmsgrad) peaks[i] = peak;
    if constexpr (Residual<Stored>::kUsed) residuals[i] = residual;
  }
}

// Neighbouring tensors nearly always share their factors, which cost more than a small update.
template <class T>
class StepCache {
 public:
  const AdamStep<T>& get(const AdamJob& job, const AdamTensor& tensor) {
    if (tensor.group != group_ || *tensor.step != count_) {
      group_ = tensor.group;
      count_ = *tensor.step;
      step_ = job.control.step<T>(job.groups[group_], count_);
    }
    return step_;
  }

 private:
  int32_t group_ = -1;
  float count_ = 0;
  AdamStep<T> step_{};
};

}  // namespace

void adam(const AdamJob& job, Context&) {
  if (job.control.skips()) return;
  bool flush = true;
  for (int64_t i = 0; i < job.tensor_count; ++i) {
    *job.tensors[i].step += 1;
    flush &= job.groups[job.tensors[i].group].options.eps >= kSmallestEpsForFlushing;
  }
  const Pieces pieces(job.tensors, job.tensor_count, kBlock);
  parallel_for(pieces.blocks(), kBlocksPerThread, [&](int64_t begin, int64_t end) {
    const FlushSubnormals scope(flush);
    struct : StepCache<float>, StepCache<double> {
    } caches;
    pieces.visit(begin, end, [&](const AdamTensor& tensor, int64_t first, int64_t stop, int64_t) {
      with_floating(tensor.dtype, [&](auto zero) {
        using Stored = decltype(zero);
        const auto& step = static_cast<StepCache<Wide<Stored>>&>(caches).get(job, tensor);
        (tensor.peak ? update<Stored, true> : update<Stored, false>)(tensor, step, first, stop);
      });
    });
  });
}

}  // namespace catfast::CATFAST_TARGET
