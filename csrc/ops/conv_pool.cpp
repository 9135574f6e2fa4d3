// Convolution and max pool in one: schemas, argument checks and allocation.
#include "jobs/conv_pool.h"

#include "ops/batch.h"
#include "ops/registry.h"

namespace catfast {
namespace {

struct Convolution {
  const View input, weight;
  const Batch images = checked_batch(input), filters = checked_batch(weight);
  const Batch output =
      Batch{{images.sizes[0], filters.sizes[0], images.sizes[2], images.sizes[3]}}.pooled();

  // Checks them, and makes channels-last copies where it must.
  ConvPoolLayer layer(Call& call) const {
    CATFAST_REQUIRE(!is_narrow(input.dtype()), "input must be float32 or float64, got ",
                    input.type->name);
    ConvPoolLayer checked = checked_convolution(images, like_input(weight), call);
    checked.input = images.data_of(input, call);
    return checked;
  }

  const View& like_input(const View& view) const {
    return view.require_dtype(input.dtype()).require_device_of(input);
  }
};

// Returns the output and the windows' corners, which hold no images without `for_backward`.
std::tuple<Tensor, Tensor> conv_pool(const Tensor& input, const Tensor& weight,
                                     const OptionalTensor& bias, bool for_backward) {
  const Convolution checked{{input, "input"}, {weight, "weight"}};
  Call call(checked.input.device);
  ConvPoolJob job{checked.layer(call)};
  if (bias) {
    View offsets = checked.like_input({*bias, "bias"});
    CATFAST_REQUIRE(offsets.sizes == Extents(&job.filters, 1), "bias has shape ", offsets.sizes,
                    " but there are ", job.filters, " filters");
    job.bias = (offsets.is_contiguous() ? offsets : call.staged(offsets, offsets)).data();
  }
  Batch kept = checked.output;
  if (!for_backward) kept.sizes[0] = 0;
  const Tensor output = checked.output.empty(call, job.dtype),
               corners = kept.empty(call, Dtype::kUInt8);
  job.output = output.mutable_data_ptr();
  if (for_backward) job.corners = static_cast<uint8_t*>(corners.mutable_data_ptr());
  call.kernels().conv_pool(job, call);
  return {output, corners};
}

// Returns the gradients by the input and the weight. One that is not asked for is empty.
std::tuple<Tensor, Tensor> conv_pool_backward(const Tensor& output_grad, const Tensor& corners,
                                              const Tensor& input, const Tensor& weight,
                                              bool by_input, bool by_weight) {
  const Convolution checked{{input, "input"}, {weight, "weight"}};
  Call call(checked.input.device);
  ConvPoolBackwardJob job{checked.layer(call)};
  job.output_grad = checked.output.data_of(checked.like_input({output_grad, "output_grad"}), call);
  const View winners =
      View(corners, "corners").require_dtype(Dtype::kUInt8).require_device_of(checked.input);
  job.corners = static_cast<uint8_t*>(const_cast<void*>(checked.output.data_of(winners, call)));
  const auto gradient = [&](Batch batch, bool wanted, void*& data) {
    if (!wanted) batch.sizes[0] = 0;
    const Tensor tensor = batch.empty(call, job.dtype);
    if (wanted) data = tensor.mutable_data_ptr();
    return tensor;
  };
  const Tensor input_grad = gradient(checked.images, by_input, job.input_grad);
  const Tensor weight_grad = gradient(checked.filters, by_weight, job.weight_grad);
  call.kernels().conv_pool_backward(job, call);
  return {input_grad, weight_grad};
}

}  // namespace

std::vector<Operator> conv_pool_operators() {
  return {
      {"conv_pool_forward(Tensor input, Tensor weight, Tensor? bias, bool for_backward) "
       "-> (Tensor, Tensor)",
       TORCH_BOX(&conv_pool), Serves::kCpu},
      {"conv_pool_backward(Tensor output_grad, Tensor corners, Tensor input, Tensor weight, "
       "bool by_input, bool by_weight) -> (Tensor, Tensor)",
       TORCH_BOX(&conv_pool_backward), Serves::kCpu},
  };
}

}  // namespace catfast
