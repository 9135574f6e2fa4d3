// The linear layer with many labels and its loss: schema, argument checks and allocation.
#include "jobs/many_labels.h"

#include <algorithm>

#include "ops/bce.h"
#include "ops/registry.h"

namespace catfast {
namespace {

// Returns the target, which has the shape of the logits.
View checked_logits(const View& input, const View& weight, const View& target) {
  CATFAST_REQUIRE(input.sizes.rank == 2 && weight.sizes.rank == 2 && input.sizes[1] > 0 &&
                      input.sizes[1] == weight.sizes[1],
                  "input and weight must have shapes (N, D) and (C, D) with D > 0, got ",
                  input.sizes, " and ", weight.sizes);
  const int64_t sizes[] = {input.sizes[0], weight.sizes[0]};
  CATFAST_REQUIRE(target.sizes == Extents(sizes, 2), "target must have shape ", Extents(sizes, 2),
                  ", got ", target.sizes);
  CATFAST_REQUIRE(input.type == &ElementType::of(Dtype::kUInt8) || input.type->is_real_floating(),
                  "input must be floating or uint8, got ", input.type->name);
  weight.require_floating().require_device_of(input);
  return target.require_device_of(input);
}

Operand list_operand(const View& list, int64_t size, const View& like) {
  CATFAST_REQUIRE(list.sizes == Extents(&size, 1), list.name, " must have shape ",
                  Extents(&size, 1), ", got ", list.sizes);
  list.require_real().require_device_of(like);
  return {list.data(), list.dtype(), 1, size, {size}, {list.strides[0]}};
}

const int64_t* index_list(const Tensor& tensor, int64_t size, const View& like) {
  const View list(tensor, "a list of the sparse target's indices");
  CATFAST_REQUIRE(list.require_dtype(Dtype::kInt64).is_contiguous(), list.name,
                  " must be contiguous");
  return static_cast<const int64_t*>(list_operand(list, size, like).data);
}

// torch does not check a sparse tensor's indices unless it is asked to.
SparseEntries checked_entries(const Tensor& rows, const Tensor& labels, const Tensor& values,
                              bool compressed, const View& target) {
  const int64_t height = target.sizes[0], width = target.sizes[1];
  const View stored(values, "the sparse target's values");
  SparseEntries entries;
  entries.count = stored.numel;
  entries.values = list_operand(stored, entries.count, target);
  entries.are_bool = stored.type->code == aoti_torch_dtype_bool();
  entries.labels = index_list(labels, entries.count, target);
  if (compressed) {
    const int64_t* starts = entries.row_starts = index_list(rows, height + 1, target);
    CATFAST_REQUIRE(starts[0] == 0 && starts[height] == entries.count &&
                        std::is_sorted(starts, starts + height + 1),
                    "the sparse target is malformed: its crow_indices must rise from 0 to ",
                    entries.count);
  } else {
    entries.rows = index_list(rows, entries.count, target);
  }
  for (int64_t i = 0; i < entries.count; ++i) {
    CATFAST_REQUIRE(uint64_t(entries.labels[i]) < uint64_t(width) &&
                        (compressed || uint64_t(entries.rows[i]) < uint64_t(height)),
                    "the sparse target is malformed: entry ", i, " lies outside its shape ",
                    target.sizes);
  }
  return entries;
}

// Returns a reduced loss, the number of counted targets, and the gradients by input, weight and
// bias. Those not asked for are empty. Those of a mean are divided by the number of all targets.
//
// A sparse target comes as its three lists, with expanded zeros for `target`.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> many_labels_pass(
    const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Tensor& target,
    const OptionalTensor& sample_weight, const OptionalTensor& pos_weight, int64_t reduction,
    const std::vector<double>& options, double input_scale, bool by_input, bool by_weight,
    bool by_bias, const OptionalTensor& rows, const OptionalTensor& labels,
    const OptionalTensor& values, bool compressed) {
  const View examples(input, "input"), weights(weight, "weight");
  const View logits = checked_logits(examples, weights, View(target, "target"));
  const Targets targets(logits, target, sample_weight, pos_weight, reduction, options);
  CATFAST_REQUIRE(targets.reduces(), "one pass gives a reduced loss only");
  CATFAST_REQUIRE(bool(rows) == bool(values) && bool(labels) == bool(values),
                  "a sparse target needs its rows, its labels and its values");

  Call call(examples.device);
  std::vector<int64_t> by_rows;
  for (int64_t axis : {1, 0}) {
    if (logits.sizes[axis] != 1) by_rows.push_back(axis);
  }
  ManyLabelsJob job{targets.job(call, logits, by_rows), examples.sizes[1]};
  if (bias) job.bias = list_operand(View(*bias, "bias"), logits.sizes[1], examples);
  if (values) job.entries = checked_entries(*rows, *labels, *values, compressed, logits);
  job.loss.in_double = examples.dtype() == Dtype::kFloat64 || weights.dtype() == Dtype::kFloat64;
  const Dtype dtype = job.loss.in_double ? Dtype::kFloat64 : Dtype::kFloat32;

  // A gradient is laid out as its matrix is, or autograd would copy it. float16 would lose a mean's
  // gradients before they are scaled up.
  const auto gradient = [&](bool wanted, const View& matrix, bool is_bias, LayerGradient& buffer) {
    const bool is_matrix = wanted && !is_bias;
    buffer.dtype = is_matrix && matrix.dtype() == Dtype::kBFloat16 ? Dtype::kBFloat16 : dtype;
    buffer.by_columns = is_matrix && matrix.strides[0] == 1 && matrix.strides[1] > 1;
    const int64_t zero = 0, by_columns[] = {1, at_least<int64_t>(matrix.sizes[0], 1)};
    const Extents sizes =
        wanted ? Extents(matrix.sizes.values, is_bias ? 1 : 2) : Extents(&zero, 1);
    const Tensor grad = buffer.by_columns
                            ? call.empty(sizes, {by_columns, 2}, ElementType::of(buffer.dtype))
                            : call.empty(sizes, buffer.dtype);
    buffer.data = wanted ? grad.mutable_data_ptr() : nullptr;
    if (buffer.data && logits.numel == 0) {
      memset(buffer.data, 0, grad.numel() * ElementType::of(buffer.dtype).bytes);
    }
    return grad;
  };
  const auto matrix = [](const View& view, double scale) {
    return LayerMatrix{view.data(),     view.dtype(),    view.sizes[0],
                       view.strides[0], view.strides[1], scale};
  };
  job.input = matrix(examples, input_scale), job.weight = matrix(weights, 1);
  const Tensor loss = call.empty({}, dtype), count = call.empty({}, Dtype::kInt64);
  const Tensor input_grad = gradient(by_input, examples, false, job.input.grad);
  const Tensor weight_grad = gradient(by_weight, weights, false, job.weight.grad);
  const Tensor bias_grad = gradient(by_bias, weights, true, job.bias_grad);
  job.loss.reduced = {loss.mutable_data_ptr(), dtype};
  job.loss.count = static_cast<int64_t*>(count.mutable_data_ptr());
  call.kernels().many_labels(job, call);
  return {loss, count, input_grad, weight_grad, bias_grad};
}

}  // namespace

std::vector<Operator> many_labels_operators() {
  return {
      {"many_labels_pass(Tensor input, Tensor weight, Tensor? bias, Tensor target, "
       "Tensor? sample_weight, Tensor? pos_weight, int reduction, float[] options, "
       "float input_scale, bool by_input, bool by_weight, bool by_bias, Tensor? rows=None, "
       "Tensor? labels=None, Tensor? values=None, bool compressed=False) "
       "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
       TORCH_BOX(&many_labels_pass), Serves::kCpu}};
}

}  // namespace catfast
