// The fused linear layer and loss: schema, argument checks and allocation, for both devices.
#include "jobs/linear_bce.h"

#include "ops/bce.h"
#include "ops/registry.h"

namespace catfast {
namespace {

// How many of the gradients to compute: none, those by weight and bias, or also that by the logits.
enum Gradients : int64_t { kNoGradients, kParameters, kParametersAndLogits };

void check_layer(const View& input, const View& weight, const View& target) {
  CATFAST_REQUIRE(input.sizes.rank == 2 && input.sizes[1] > 0,
                  "input must have shape (N, D) with D > 0, got ", input.sizes);
  const int64_t weight_sizes[] = {1, input.sizes[1]};
  CATFAST_REQUIRE(weight.sizes == Extents(weight_sizes, 2), "weight must have shape ",
                  Extents(weight_sizes, 2), " for input of shape ", input.sizes, ", got ",
                  weight.sizes);
  const Extents target_sizes(input.sizes.values, 1);
  CATFAST_REQUIRE(target.sizes == target_sizes, "target must have shape ", target_sizes,
                  " for input of shape ", input.sizes, ", got ", target.sizes);
  weight.require_device_of(input);
  target.require_device_of(input);
  const bool bytes = input.type == &ElementType::of(Dtype::kUInt8);
  CATFAST_REQUIRE(bytes || input.type->is_real_floating(), "input must be floating or uint8, got ",
                  input.type->name);
  const bool in_double = (bytes ? weight : input).type == &ElementType::of(Dtype::kFloat64);
  weight.require_dtype(in_double ? Dtype::kFloat64 : Dtype::kFloat32);
}

// Returns the loss and its gradients by weight, bias and logits. Those not asked for are empty.
// `double_loss` keeps the sum's full precision, which a line search needs near the minimum.
std::tuple<Tensor, Tensor, Tensor, Tensor> linear_bce(
    const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Tensor& target,
    const OptionalTensor& sample_weight, const OptionalTensor& pos_weight, int64_t reduction,
    const std::vector<double>& options, double input_scale, int64_t gradients, bool double_loss) {
  View matrix(input, "input"), weights(weight, "weight");
  const View rows(target, "target");
  check_layer(matrix, weights, rows);
  const Targets targets(rows, target, sample_weight, pos_weight, reduction, options);
  const Dtype dtype = weights.dtype();
  Buffer offset;
  if (bias) {
    offset = View(*bias, "bias")
                 .require_dtype(dtype)
                 .require_one_element()
                 .require_device_of(matrix)
                 .input_buffer();
  }
  CATFAST_REQUIRE(gradients >= kNoGradients && gradients <= kParametersAndLogits,
                  "gradients must be 0, 1 or 2, got ", gradients);
  CATFAST_REQUIRE(gradients == kNoGradients || targets.reduces(), "gradients need a reduced loss");
  CATFAST_REQUIRE(gradients < kParametersAndLogits || targets.reduction == Reduction::kSum ||
                      !targets.options.ignores(),
                  "one pass cannot give the logits' gradient of a mean with ignore_index");

  Call call(matrix.device);
  const int64_t columns = matrix.sizes[1], row_major[] = {columns, 1};
  const bool by_columns = columns > 1 && matrix.strides[1] != 1 && matrix.strides[0] == 1;
  if (columns > 1 && matrix.strides[1] != 1 && !by_columns)
    matrix = call.staged(matrix, {row_major, 2});
  if (!weights.is_contiguous()) weights = call.staged(weights, {row_major, 2});

  const int64_t zero = 0, one = 1;
  const Extents nothing(&zero, 1);
  const Dtype loss_dtype = double_loss ? Dtype::kFloat64 : dtype;
  const Tensor loss = call.empty(targets.reduces() ? Extents() : rows.sizes, loss_dtype);
  const Tensor weight_grad = call.empty(gradients ? weights.sizes : nothing, dtype);
  const Tensor bias_grad = call.empty(gradients ? Extents(&one, 1) : nothing, dtype);
  const Tensor logit_grad = call.empty(gradients > kParameters ? rows.sizes : nothing, dtype);

  LinearBceJob job{targets.job(call, rows, rows.memory_order()),
                   matrix.data(),
                   matrix.dtype(),
                   columns,
                   matrix.strides[0],
                   by_columns ? matrix.strides[1] : 1,
                   input_scale,
                   weights.input_buffer(),
                   offset};
  job.loss.in_double = dtype == Dtype::kFloat64;
  (targets.reduces() ? job.loss.reduced : job.loss.losses) =
      Buffer{loss.mutable_data_ptr(), loss_dtype};
  if (gradients) {
    job.weight_grad = {weight_grad.mutable_data_ptr(), dtype};
    job.bias_grad = {bias_grad.mutable_data_ptr(), dtype};
    job.correction = call.scratch<double>(1);
  }
  if (gradients > kParameters) job.loss.grad = {logit_grad.mutable_data_ptr(), dtype};
  call.kernels().linear_bce(job, call);
  return {loss, weight_grad, bias_grad, logit_grad};
}

}  // namespace

std::vector<Operator> linear_bce_operators() {
  return {
      {"linear_bce_pass(Tensor input, Tensor weight, Tensor? bias, Tensor target, "
       "Tensor? sample_weight, Tensor? pos_weight, int reduction, float[] options, "
       "float input_scale, int gradients, bool double_loss=False) -> (Tensor, Tensor, Tensor, "
       "Tensor)",
       TORCH_BOX(&linear_bce)}};
}

}  // namespace catfast
