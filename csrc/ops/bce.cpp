// The loss's operators: schemas, argument checks and allocation, for both devices.
#include "ops/bce.h"

#include "ops/registry.h"

namespace catfast {

namespace {

Reduction checked_reduction(int64_t reduction) {
  CATFAST_REQUIRE(reduction >= 0 && reduction <= 2,
                  "reduction must be 0 (none), 1 (mean) or 2 (sum), got ", reduction);
  return Reduction(reduction);
}

BceOptions checked_options(const std::vector<double>& options, const View& target) {
  if (options.empty()) return {};
  CATFAST_REQUIRE(options.size() >= 3 && options.size() <= 6,
                  "options must hold 0 or 3 to 6 numbers, got ", options.size());
  BceOptions result{options[0], options[1], options[2]};
  CATFAST_REQUIRE(result.label_smoothing >= 0 && result.label_smoothing <= 1,
                  "label_smoothing must be between 0 and 1, got ", result.label_smoothing);
  CATFAST_REQUIRE(result.focal_gamma >= 0 && result.focal_gamma <= Format<float>::kLargest,
                  "focal_gamma must be finite and not negative, got ", result.focal_gamma);
  if (options.size() >= 5) result.yes_alpha = options[3], result.no_alpha = options[4];
  if (options.size() % 2) return result;
  result.ignored_target = options.back();
  if (is_floating(target.dtype())) {
    // As the targets hold it: -999 is -1000 in bfloat16.
    result.ignored_target = with_floating(target.dtype(), [&](auto zero) {
      return convert<double>(convert<decltype(zero)>(options.back()));
    });
  }
  return result;
}

std::optional<View> checked_factor(const OptionalTensor& tensor, const char* name,
                                   const View& like) {
  if (!tensor) return std::nullopt;
  return View(*tensor, name).require_real().require_device_of(like).require_broadcasts_to(like);
}

}  // namespace

Targets::Targets(const View& like, const Tensor& target, const OptionalTensor& weight,
                 const OptionalTensor& pos_weight, int64_t reduction,
                 const std::vector<double>& options)
    : target(View(target, "target").require_real().require_device_of(like).require_sizes_of(like)),
      weight(checked_factor(weight, "the loss's weight", like)),
      pos_weight(checked_factor(pos_weight, "pos_weight", like)),
      reduction(checked_reduction(reduction)),
      options(checked_options(options, this->target)) {}

BceJob Targets::job(Call& call, const View& layout, const std::vector<int64_t>& order) const {
  BceJob job;
  job.size = target.numel;
  job.mean = reduction == Reduction::kMean;
  job.options = options;
  job.target = call.operand(target, layout, order);
  if (weight) job.weight = call.operand(*weight, layout, order);
  if (pos_weight) job.pos_weight = call.operand(*pos_weight, layout, order);
  return job;
}

namespace {

#define CATFAST_LOSS_SCHEMA                                                                  \
  "Tensor input, Tensor target, Tensor? weight, Tensor? pos_weight, int reduction, float[] " \
  "options"
#define CATFAST_LOSS_PARAMETERS                                            \
  const Tensor &input, const Tensor &target, const OptionalTensor &weight, \
      const OptionalTensor &pos_weight, int64_t reduction, const std::vector<double>&options
#define CATFAST_LOSS_ARGUMENTS input, target, weight, pos_weight, reduction, options

// The checked arguments that all the operators share.
struct Loss : Targets {
  const View input;

  Loss(CATFAST_LOSS_PARAMETERS)
      : Loss(View(input, "input").require_floating(), target, weight, pos_weight, reduction,
             options) {}

  template <class... Rest>
  Loss(const View& input, const Rest&... rest) : Targets(input, rest...), input(input) {}

  bool needs_count() const { return reduction == Reduction::kMean && options.ignores(); }

  // As torch promotes the input and the target; `at_least_float32` is for autocast.
  Dtype result_dtype(bool at_least_float32 = false) const {
    const Dtype own = input.dtype(), other = is_floating(target.dtype()) ? target.dtype() : own;
    if (own == Dtype::kFloat64 || other == Dtype::kFloat64) return Dtype::kFloat64;
    return own == other && !at_least_float32 ? own : Dtype::kFloat32;
  }

  View checked_upstream(const Tensor& tensor) const {
    const View upstream = View(tensor, "upstream").require_floating().require_device_of(input);
    return reduces() ? upstream.require_one_element() : upstream.require_sizes_of(input);
  }

  // Elements are visited in the memory order of `layout`: an output, where there is one.
  BceJob job(Call& call, const View& layout, const View* upstream = nullptr) const {
    const std::vector<int64_t> order = layout.memory_order();
    BceJob job = Targets::job(call, layout, order);
    job.in_double = result_dtype() == Dtype::kFloat64;
    job.input = call.operand(input, layout, order);
    if (upstream && reduces()) job.upstream = {upstream->data(), upstream->dtype()};
    if (upstream && !reduces()) job.upstream = call.operand(*upstream, layout, order);
    return job;
  }
};

// Also returns the number of counted targets, which a mean's backward pass divides by. It is
// filled in for reduced losses only.
std::tuple<Tensor, Tensor> forward(CATFAST_LOSS_PARAMETERS, bool at_least_float32) {
  const Loss loss(CATFAST_LOSS_ARGUMENTS);
  Call call(loss.input.device);
  const Dtype dtype = loss.result_dtype(at_least_float32);
  const int64_t counts = loss.reduces();
  const Tensor count = call.empty({&counts, 1}, Dtype::kInt64);
  const Tensor result =
      loss.reduces() ? call.empty({}, dtype) : call.empty_like(loss.input, ElementType::of(dtype));
  const View output(result, "loss");
  BceJob job = loss.job(call, loss.reduces() ? loss.input : output);
  (loss.reduces() ? job.reduced : job.losses) = output.output_buffer();
  job.count = static_cast<int64_t*>(count.mutable_data_ptr());
  call.kernels().bce(job, call);
  return {result, count};
}

// A reduced loss and, from the same pass, its gradient for an upstream gradient of 1.
std::tuple<Tensor, Tensor> forward_with_grad(CATFAST_LOSS_PARAMETERS, bool at_least_float32) {
  const Loss loss(CATFAST_LOSS_ARGUMENTS);
  CATFAST_REQUIRE(loss.reduces() && !loss.needs_count(),
                  "one pass gives the gradient of a sum, or of a mean without ignore_index");
  Call call(loss.input.device);
  const Dtype dtype = loss.result_dtype(at_least_float32);
  const Tensor result = call.empty({}, dtype), grad = call.empty_like(loss.input, *loss.input.type);
  const View output(grad, "grad");
  BceJob job = loss.job(call, output);
  job.reduced = {result.mutable_data_ptr(), dtype};
  job.grad = output.output_buffer();
  call.kernels().bce(job, call);
  return {result, grad};
}

// Makes the gradient from `forward_with_grad` right for any upstream gradient. For the usual 1
// there is nothing to do, and most others only scale it; a GPU finds out which without the host.
void amend_grad(const Tensor& grad, const Tensor& upstream, CATFAST_LOSS_PARAMETERS) {
  const Loss loss(CATFAST_LOSS_ARGUMENTS);
  const View arriving = loss.checked_upstream(upstream), output(grad, "grad");
  output.require_dtype(loss.input.dtype()).require_device_of(loss.input);
  CATFAST_REQUIRE(
      output.require_sizes_of(loss.input).is_dense() && loss.reduces() && !loss.needs_count(),
      "grad must come from bce_forward_with_grad with the same arguments");
  Call call(loss.input.device);
  BceJob job = loss.job(call, output, &arriving);
  job.grad = output.output_buffer();
  job.amends = true;
  call.kernels().bce(job, call);
}

Tensor backward(const Tensor& upstream, const OptionalTensor& count, CATFAST_LOSS_PARAMETERS,
                bool by_target) {
  Loss loss(CATFAST_LOSS_ARGUMENTS);
  loss.options.by_target = by_target;
  const View arriving = loss.checked_upstream(upstream);
  const View& variable = by_target ? loss.target.require_floating() : loss.input;
  if (loss.needs_count()) {
    CATFAST_REQUIRE(count, "a mean with ignore_index needs the count from bce_forward");
    View(*count, "count")
        .require_dtype(Dtype::kInt64)
        .require_one_element()
        .require_device_of(loss.input);
  }
  Call call(loss.input.device);
  const Tensor grad = call.empty_like(variable, *variable.type);
  const View output(grad, "grad");
  BceJob job = loss.job(call, output, &arriving);
  job.grad = output.output_buffer();
  if (loss.needs_count()) job.divisor = static_cast<const int64_t*>(count->const_data_ptr());
  call.kernels().bce(job, call);
  return grad;
}

}  // namespace

std::vector<Operator> bce_operators() {
  return {
      {"bce_forward(" CATFAST_LOSS_SCHEMA ", bool at_least_float32) -> (Tensor, Tensor)",
       TORCH_BOX(&forward)},
      {"bce_forward_with_grad(" CATFAST_LOSS_SCHEMA ", bool at_least_float32) -> (Tensor, Tensor)",
       TORCH_BOX(&forward_with_grad)},
      {"bce_amend_grad(Tensor(a!) grad, Tensor upstream, " CATFAST_LOSS_SCHEMA ") -> ()",
       TORCH_BOX(&amend_grad)},
      {"bce_backward(Tensor upstream, Tensor? count, " CATFAST_LOSS_SCHEMA
       ", bool by_target) -> Tensor",
       TORCH_BOX(&backward)},
  };
}

}  // namespace catfast
