// Adam on the CPU: one parallel region over all tensors, one pass over each.
#include "jobs/adam.h"
#include "cpu/pieces.h"
#include "cpu/subnormals.h"
#include "cpu/tile.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int64_t kBlock = 64;
constexpr int64_t kBlocksPerThread = 256;

// Moments of idle parameters decay into the subnormal range. Flushing them changes the
// denominator by about 1e-19, which shows only beside an eps below this.
constexpr double kSmallestEpsForFlushing = 1e-16;

// `params` and `grads` start at the tensor's element `begin`.
template <class T, bool kAmsgrad>
__attribute__((noinline)) void update_wide(const AdamTensor& tensor, const AdamStep<T> step,
                                           int64_t begin, int64_t count, T* params,
                                           const T* grads) {
  T *firsts = static_cast<T*>(tensor.first) + begin,
    *seconds = static_cast<T*>(tensor.second) + begin;
  T* peaks = kAmsgrad ? static_cast<T*>(tensor.peak) + begin : nullptr;
  CATFAST_HOT_LOOP
  for (int64_t i = 0; i < count; ++i) {
    T param = params[i], first = firsts[i], second = seconds[i], peak = kAmsgrad ? peaks[i] : 0;
    step.template update<kAmsgrad>(param, grads[i], first, second, peak);
    params[i] = param;
    firsts[i] = first;
    seconds[i] = second;
    if constexpr (kAmsgrad) peaks[i] = peak;
  }
}

template <class Stored, class T = Wide<Stored>>
void update(const AdamTensor& tensor, const AdamStep<T>& step, int64_t begin, int64_t end) {
  const auto loop = tensor.peak ? update_wide<T, true> : update_wide<T, false>;
  auto* params = static_cast<Stored*>(tensor.param);
  const auto* grads = static_cast<const Stored*>(tensor.grad);
  if constexpr (!Residual<Stored>::kUsed) {
    loop(tensor, step, begin, end - begin, params + begin, grads + begin);
  } else {
    // Short runs, so that the processor overlaps one's arithmetic with the next one's loads.
    constexpr int kRun = 256;
    alignas(64) float exact[kRun], wide[kRun];
    for (int64_t first = begin; first < end; first += kRun) {
      const int count = at_most<int64_t>(end - first, kRun);
      int16_t* residuals = tensor.residual + first;
      convert_run(exact, params + first, count);
      convert_run(wide, grads + first, count);
      CATFAST_HOT_LOOP
      for (int i = 0; i < count; ++i) exact[i] = Residual<Stored>::join(exact[i], residuals[i]);
      loop(tensor, step, first, count, exact, wide);
      convert_run(params + first, exact, count);
      convert_run(wide, params + first, count);
      CATFAST_HOT_LOOP
      for (int i = 0; i < count; ++i) residuals[i] = Residual<Stored>::of(exact[i], wide[i]);
    }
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
        update<Stored>(tensor, step, first, stop);
      });
    });
  });
}

}  // namespace catfast::CATFAST_TARGET
