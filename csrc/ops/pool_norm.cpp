// Max pool, batch norm and ReLU: schemas, argument checks and allocation, for both devices.
#include "jobs/pool_norm.h"

#include "ops/batch.h"
#include "ops/registry.h"

namespace catfast {
namespace {

Dtype compute_dtype(const View& batch) {
  return batch.dtype() == Dtype::kFloat64 ? Dtype::kFloat64 : Dtype::kFloat32;
}

PoolNormLayer checked_layer(const Batch& input, const View& batch, const Tensor& weight,
                            const Tensor& bias, bool training) {
  const auto [images, channels, height, width] = input.sizes;
  CATFAST_REQUIRE(height >= 2 && width >= 2,
                  "pooling needs at least 2 x 2 pixels, got input of shape ", input.extents());
  const PoolNormLayer layer{images,
                            height,
                            width,
                            channels,
                            batch.dtype(),
                            training,
                            per_channel({weight, "weight"}, channels, batch).input_buffer(),
                            per_channel({bias, "bias"}, channels, batch).input_buffer()};
  CATFAST_REQUIRE(!training || layer.pixels() > 1,
                  "training needs more than one pooled value in each channel, got input of shape ",
                  input.extents());
  return layer;
}

// Returns the output, then what the backward pass needs: the pooled values, their corners and the
// statistics. In evaluation without `for_backward`, the first two of those hold no images.
std::tuple<Tensor, Tensor, Tensor, Tensor> pool_norm(const Tensor& input, const Tensor& weight,
                                                     const Tensor& bias,
                                                     const OptionalTensor& running_mean,
                                                     const OptionalTensor& running_var,
                                                     bool training, double momentum, double eps,
                                                     bool for_backward) {
  const View view(input, "input");
  const Batch batch = checked_batch(view);
  PoolNormJob job{checked_layer(batch, view, weight, bias, training)};
  CATFAST_REQUIRE(running_mean ? running_var.has_value() : training && !running_var,
                  "running_mean and running_var go together, and evaluation needs them");
  if (running_mean) {
    job.running_mean =
        per_channel({*running_mean, "running_mean"}, job.channels, view).output_buffer();
    job.running_var =
        per_channel({*running_var, "running_var"}, job.channels, view).output_buffer();
  }
  job.momentum = momentum;
  job.eps = eps;

  Call call(view.device);
  Batch kept = batch.pooled();
  if (!training && !for_backward) kept.sizes[0] = 0;
  const int64_t statistics_sizes[] = {2, job.channels};
  const Tensor output = batch.pooled().empty(call, job.dtype), pooled = kept.empty(call, job.dtype);
  const Tensor corners = kept.empty(call, Dtype::kUInt8);
  const Tensor statistics = call.empty({statistics_sizes, 2}, compute_dtype(view));
  job.input = batch.data_of(view, call);
  job.output = output.mutable_data_ptr();
  job.statistics = {statistics.mutable_data_ptr(), compute_dtype(view)};
  if (kept.sizes[0] > 0) {
    job.pooled = pooled.mutable_data_ptr();
    job.corners = static_cast<uint8_t*>(corners.mutable_data_ptr());
  }
  call.kernels().pool_norm(job, call);
  return {output, pooled, corners, statistics};
}

// Returns the gradients by the input, whose size is `height` x `width`, the weight and the bias.
std::tuple<Tensor, Tensor, Tensor> pool_norm_backward(const Tensor& output_grad,
                                                      const Tensor& pooled, const Tensor& corners,
                                                      const Tensor& statistics,
                                                      const Tensor& weight, const Tensor& bias,
                                                      int64_t height, int64_t width,
                                                      bool training) {
  const View view(pooled, "pooled");
  const Batch batch{{checked_batch(view).sizes[0], view.sizes[1], height, width}};
  PoolNormBackwardJob job{checked_layer(batch, view, weight, bias, training)};
  job.statistics = checked_statistics(
      View(statistics, "statistics").require_dtype(compute_dtype(view)).require_device_of(view),
      job.channels);

  Call call(view.device);
  const auto data = [&](const Tensor& tensor, const char* name, Dtype dtype) {
    const View checked = View(tensor, name).require_dtype(dtype).require_device_of(view);
    return const_cast<void*>(batch.pooled().data_of(checked, call));
  };
  job.pooled = data(pooled, "pooled", job.dtype);
  job.corners = static_cast<uint8_t*>(data(corners, "corners", Dtype::kUInt8));
  job.output_grad = data(output_grad, "output_grad", job.dtype);

  const Tensor input_grad = batch.empty(call, job.dtype);
  const Tensor weight_grad = call.empty({&job.channels, 1}, job.weight.dtype);
  const Tensor bias_grad = call.empty({&job.channels, 1}, job.bias.dtype);
  job.input_grad = input_grad.mutable_data_ptr();
  job.weight_grad = {weight_grad.mutable_data_ptr(), job.weight.dtype};
  job.bias_grad = {bias_grad.mutable_data_ptr(), job.bias.dtype};
  job.drifts = {call.scratch<double>(2 * job.channels), compute_dtype(view)};
  call.kernels().pool_norm_backward(job, call);
  return {input_grad, weight_grad, bias_grad};
}

}  // namespace

std::vector<Operator> pool_norm_operators() {
  return {
      {"pool_norm_forward(Tensor input, Tensor weight, Tensor bias, Tensor(a!)? running_mean, "
       "Tensor(b!)? running_var, bool training, float momentum, float eps, bool for_backward) "
       "-> (Tensor, Tensor, Tensor, Tensor)",
       TORCH_BOX(&pool_norm)},
      {"pool_norm_backward(Tensor output_grad, Tensor pooled, Tensor corners, Tensor statistics, "
       "Tensor weight, Tensor bias, SymInt height, SymInt width, bool training) "
       "-> (Tensor, Tensor, Tensor)",
       TORCH_BOX(&pool_norm_backward)},
  };
}

}  // namespace catfast
