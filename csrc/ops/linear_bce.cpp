// The fused linear layer and loss: schema, argument checks and allocation, for both devices.
#include "jobs/linear_bce.h"

#include "jobs/sparse_linear_bce.h"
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

// The loss and its gradients by weight, bias and logits. Those not asked for are empty.
using LinearResults = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// Does all but read the matrix, for which it calls run(call, job).
// `double_loss` keeps the sum's full precision, which a line search needs near the minimum.
template <class Run>
LinearResults run_layer(const View& matrix, const Tensor& weight, const OptionalTensor& bias,
                        const Tensor& target, const OptionalTensor& sample_weight,
                        const OptionalTensor& pos_weight, int64_t reduction,
                        const std::vector<double>& options, double input_scale, int64_t gradients,
                        bool double_loss, const Run& run) {
  View weights(weight, "weight");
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
  if (!weights.is_contiguous()) weights = call.staged(weights, {row_major, 2});

  const int64_t zero = 0, one = 1;
  const Extents nothing(&zero, 1);
  const Dtype loss_dtype = double_loss ? Dtype::kFloat64 : dtype;
  const Tensor loss = call.empty(targets.reduces() ? Extents() : rows.sizes, loss_dtype);
  const Tensor weight_grad = call.empty(gradients ? weights.sizes : nothing, dtype);
  const Tensor bias_grad = call.empty(gradients ? Extents(&one, 1) : nothing, dtype);
  const Tensor logit_grad = call.empty(gradients > kParameters ? rows.sizes : nothing, dtype);

  LinearBceJob job{targets.job(call, rows, rows.memory_order())};
  job.dtype = matrix.dtype();
  job.columns = columns;
  job.input_scale = input_scale;
  job.weight = weights.input_buffer();
  job.bias = offset;
  job.loss.in_double = dtype == Dtype::kFloat64;
  (targets.reduces() ? job.loss.reduced : job.loss.losses) =
      Buffer{loss.mutable_data_ptr(), loss_dtype};
  if (gradients) {
    job.weight_grad = {weight_grad.mutable_data_ptr(), dtype};
    job.bias_grad = {bias_grad.mutable_data_ptr(), dtype};
    job.correction = call.scratch<double>(1);
  }
  if (gradients > kParameters) job.loss.grad = {logit_grad.mutable_data_ptr(), dtype};
  run(call, job);
  return {loss, weight_grad, bias_grad, logit_grad};
}

LinearResults linear_bce(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                         const Tensor& target, const OptionalTensor& sample_weight,
                         const OptionalTensor& pos_weight, int64_t reduction,
                         const std::vector<double>& options, double input_scale, int64_t gradients,
                         bool double_loss) {
  View matrix(input, "input");
  const auto run = [&](Call& call, LinearBceJob& job) {
    const int64_t row_major[] = {job.columns, 1};
    const bool strided = job.columns > 1 && matrix.strides[1] != 1;
    const bool by_columns = strided && matrix.strides[0] == 1;
    if (strided && !by_columns) matrix = call.staged(matrix, {row_major, 2});
    job.input = matrix.data();
    job.row_stride = matrix.strides[0];
    job.column_stride = by_columns ? matrix.strides[1] : 1;
    call.kernels().linear_bce(job, call);
  };
  return run_layer(matrix, weight, bias, target, sample_weight, pos_weight, reduction, options,
                   input_scale, gradients, double_loss, run);
}

void check_csr(const View& starts, const View& columns, const View& values, Extents shape) {
  CATFAST_REQUIRE(shape.rank == 2 && shape[0] >= 0 && values.sizes.rank == 1,
                  "sparse input must have shape (N, D) and one number for each entry, got shape ",
                  shape, " and values of shape ", values.sizes);
  CATFAST_REQUIRE(starts.sizes.rank == 1 && starts.numel - 1 == shape[0], "crow_indices must have ",
                  "one element more than the ", shape[0], " rows, got shape ", starts.sizes);
  starts.require_dtype(starts.type->bytes == 8 ? Dtype::kInt64 : Dtype::kInt32)
      .require_device_of(values);
  columns.require_dtype(starts.dtype()).require_sizes_of(values).require_device_of(values);
}

// torch's sort, on the device and the stream of the call.
class TorchColumnSorter final : public ColumnSorter {
 public:
  explicit TorchColumnSorter(const Tensor& columns) : columns_(columns) {}

  SortedColumns sort() override {
    namespace stable = torch::stable::detail;
    StableIValue stack[] = {stable::from(columns_), stable::from(std::optional<bool>(true)),
                            stable::from(int64_t{0}), stable::from(false)};
    TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::sort", "stable", stack, TORCH_ABI_VERSION));
    sorted_ = stable::to<Tensor>(stack[0]);
    entries_ = stable::to<Tensor>(stack[1]);
    return {sorted_->const_data_ptr(), static_cast<const int64_t*>(entries_->const_data_ptr())};
  }

 private:
  const Tensor& columns_;
  OptionalTensor sorted_, entries_;
};

// As linear_bce, and last whether the indices are malformed. Only the device can see that.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> sparse_linear_bce(
    const Tensor& crow_indices, const Tensor& col_indices, const Tensor& values,
    const std::vector<int64_t>& shape, const Tensor& weight, const OptionalTensor& bias,
    const Tensor& target, const OptionalTensor& sample_weight, const OptionalTensor& pos_weight,
    int64_t reduction, const std::vector<double>& options, double input_scale, int64_t gradients,
    bool double_loss) {
  const View starts(crow_indices, "crow_indices"), columns(col_indices, "col_indices");
  const View entries(values, "input");
  check_csr(starts, columns, entries, shape);
  View matrix = entries;
  matrix.sizes = shape;
  OptionalTensor malformed;
  const auto run = [&](Call& call, LinearBceJob& layer) {
    const auto read = [&](const View& each) {
      const int64_t one = 1;
      return (each.is_contiguous() ? each : call.staged(each, {&one, 1})).data();
    };
    layer.input = read(entries);
    malformed = call.empty(Extents(), Dtype::kInt32);
    TorchColumnSorter sorter(col_indices);
    const SparseLinearBceJob job{
        layer,          read(starts),  read(columns),
        starts.dtype(), entries.numel, static_cast<int32_t*>(malformed->mutable_data_ptr()),
        &sorter};
    call.kernels().sparse_linear_bce(job, call);
  };
  const LinearResults results =
      run_layer(matrix, weight, bias, target, sample_weight, pos_weight, reduction, options,
                input_scale, gradients, double_loss, run);
  return std::tuple_cat(results, std::tuple(*malformed));
}

}  // namespace

std::vector<Operator> linear_bce_operators() {
  const std::string rest =
      "Tensor weight, Tensor? bias, Tensor target, Tensor? sample_weight, Tensor? pos_weight, "
      "int reduction, float[] options, float input_scale, int gradients, bool double_loss=False) "
      "-> (Tensor, Tensor, Tensor, Tensor";
  return {{"linear_bce_pass(Tensor input, " + rest + ")", TORCH_BOX(&linear_bce)},
          {"sparse_linear_bce_pass(Tensor crow_indices, Tensor col_indices, Tensor values, int[] "
           "shape, " +
               rest + ", Tensor)",
           TORCH_BOX(&sparse_linear_bce)}};
}

}  // namespace catfast
