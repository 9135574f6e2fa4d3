// Max pool, batch norm and ReLU on channels-last images: what the CPU and the CUDA kernels are
// given.
#pragma once

#include "jobs/operand.h"
#include "math/pool_norm.h"

namespace catfast {

// What the forward and the backward pass share. Methods that take a channel read device memory.
struct PoolNormLayer {
  int64_t images, height, width, channels;  // of the input
  Dtype dtype;
  bool training;  // normalise by the batch's own statistics
  Buffer weight, bias;
  Buffer statistics;  // the mean of each channel, then one over its deviation; in the compute type

  // The pooled values and their corners. In evaluation without gradients, both are absent.
  void* pooled;
  uint8_t* corners;
  // Only on the CPU: without it, the input is `pooled`, which another kernel has made.
  bool pools = true;

  CATFAST_INLINE int64_t rows() const { return images * (height / 2); }
  CATFAST_INLINE int64_t pixels() const { return rows() * (width / 2); }

  // Where, in the input, the windows of a row of pooled pixels start.
  template <class Index>
  CATFAST_INLINE int64_t input_offset(Index row) const {
    const Index spare_rows = height % 2 ? row / Index(height / 2) : 0;
    return (2 * int64_t(row) + spare_rows) * width * channels;
  }

  template <class T>
  CATFAST_INLINE Norm<T> norm(int64_t channel) const {
    const T* values = static_cast<const T*>(statistics.data);
    return {values[channel], values[channels + channel] * T(weight.get(channel)),
            T(bias.get(channel))};
  }
};

struct PoolNormJob : PoolNormLayer {
  const void* input;
  void* output;                      // on the CPU, without it only the statistics are found
  Buffer running_mean, running_var;  // optional in training
  double momentum, eps;

  // Sums are taken about the first pooled value, so that a large mean does not drown the variance.
  template <class Stored>
  CATFAST_INLINE Wide<Stored> shift(int64_t channel) const {
#ifndef __CUDA_ARCH__
    if (!pools) return widen(static_cast<const Stored*>(pooled)[channel]);
#endif
    const Stored* top = static_cast<const Stored*>(input) + channel;
    const Stored* bottom = top + width * channels;
    return max_pool(widen(*top), widen(top[channels]), widen(*bottom), widen(bottom[channels]))
        .value;
  }

  // Fills in the channel's statistics. Evaluation ignores `sums`.
  CATFAST_INLINE void finish_column(int64_t channel, ChannelSums<double> sums) const {
    double mean, variance;
    if (training) {
      const double count = double(pixels()), offset = sums.plain / count;
      mean = offset + with_floating(
                          dtype, [&](auto zero) { return double(shift<decltype(zero)>(channel)); });
      variance = at_least(sums.product / count - offset * offset, 0.0);
      if (running_mean.data) {
        blend(running_mean, channel, mean);
        blend(running_var, channel, variance * count / (count - 1));
      }
    } else {
      mean = running_mean.get(channel);
      variance = running_var.get(channel);
    }
    statistics.set(mean, channel);
    statistics.set(1 / square_root(variance + eps), channels + channel);
  }

  CATFAST_INLINE void blend(const Buffer& running, int64_t channel, double value) const {
    running.set((1 - momentum) * running.get(channel) + momentum * value, channel);
  }
};

struct PoolNormBackwardJob : PoolNormLayer {
  const void* output_grad;
  void* input_grad;
  Buffer weight_grad, bias_grad;
  Buffer drifts;  // scratch, in the compute type: laid out as `statistics` is

  CATFAST_INLINE void finish_column(int64_t channel, ChannelSums<double> sums) const {
    const double inverse = statistics.get(channels + channel), count = double(pixels());
    weight_grad.set(sums.product * inverse, channel);
    bias_grad.set(sums.plain, channel);
    drifts.set(training ? sums.plain / count : 0, channel);
    drifts.set(training ? sums.product * inverse * inverse / count : 0, channels + channel);
  }

  template <class T>
  CATFAST_INLINE ChannelSums<T> drift(int64_t channel) const {
    const T* values = static_cast<const T*>(drifts.data);
    return {values[channel], values[channels + channel]};
  }
};

}  // namespace catfast
