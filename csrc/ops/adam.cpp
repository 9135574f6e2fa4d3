// Adam's operators: schemas, argument checks and staging, for both devices.
//
// Each argument and each list costs a call time, so they are few and flat:
//   state     for each parameter: step, exp_avg, exp_avg_sq, then max_exp_avg_sq with AMSGrad,
//             then residual for a 16-bit parameter whose moments are not in 8 bits; and last, if
//             they are wanted, a tensor for the SquareSums
//   groups    for each group, the numbers that Column names
//   scalars   one-element tensors, read on the device when the step runs
//   slots     what each of them is: the index in `groups` that it replaces, or a Control
//   held      if not 0, the key of a held list that takes the place of `state`
#include "jobs/adam_8bit.h"

#include <algorithm>

#include "ops/call.h"
#include "ops/held.h"
#include "ops/registry.h"

namespace catfast {
namespace {

enum Column {
  kParamCount,
  kLr,
  kBeta1,
  kBeta2,
  kEps,
  kWeightDecay,
  kMaxGradNorm,
  kDecoupled,
  kMaximize,
  kMoments,  // one of AdamMoments
  kColumns,
};

enum Control { kGradScale = -1, kFoundInf = -2, kGradSquareSum = -3 };

struct Arguments {
  const TensorList &params, &grads, &state, &scalars;
  const std::vector<double>& groups;
  const std::vector<int64_t>& slots;

  int64_t group_count() const { return groups.size() / kColumns; }
  const double* row(int64_t group) const { return &groups[group * kColumns]; }
};

// One parameter with all that goes with it, checked.
struct Entry {
  View param, grad, step, first, second;
  bool coded;
  std::optional<View> peak, residual;
};

// The bytes end with one for each axis, which only Python reads.
void check_codes(const View& codes, const View& param) {
  const int64_t bytes = Codes::bytes(param.numel) + param.sizes.rank;
  codes.require_dtype(Dtype::kUInt8).require_device_of(param);
  CATFAST_REQUIRE(codes.sizes == Extents(&bytes, 1) && codes.is_contiguous(), codes.name,
                  " must be ", bytes, " bytes in a row for a parameter of shape ", param.sizes,
                  ", got shape ", codes.sizes);
}

void check_lists(const Arguments& arguments) {
  CATFAST_REQUIRE(arguments.groups.size() % kColumns == 0, "groups must hold ", int(kColumns),
                  " numbers for each group, got ", arguments.groups.size(), " in all");
  double listed = 0;
  for (int64_t group = 0; group < arguments.group_count(); ++group) {
    const double count = arguments.row(group)[kParamCount];
    CATFAST_REQUIRE(count >= 0 && count == floor(count), "a group cannot hold ", count, " tensors");
    listed += count;
    const double moments = arguments.row(group)[kMoments];
    CATFAST_REQUIRE(
        moments == kPlainMoments || moments == kAmsgradMoments || moments == kCodedMoments,
        "there are no moments of kind ", moments);
  }
  CATFAST_REQUIRE(
      listed > 0 && listed == arguments.params.size() && listed == arguments.grads.size(),
      "the groups list ", listed, " parameters, but there are ", arguments.params.size(), " with ",
      arguments.grads.size(), " gradients");
  CATFAST_REQUIRE(arguments.scalars.size() == int64_t(arguments.slots.size()), "there are ",
                  arguments.scalars.size(), " scalars for ", arguments.slots.size(), " slots");
}

// Checks each parameter in turn, and hands it to visit(group, entry). Returns the SquareSums.
template <class Visit>
std::optional<View> for_each_entry(const Arguments& arguments, const View& leader,
                                   const Visit& visit) {
  int64_t index = 0, used = 0;
  for (int64_t group = 0; group < arguments.group_count(); ++group) {
    const double* row = arguments.row(group);
    for (const int64_t end = index + int64_t(row[kParamCount]); index < end; ++index) {
      const View param = arguments.params.view(index, "a parameter");
      param.require_device_of(leader).require_writable();
      if (!param.type->complex) param.require_floating();
      const bool narrow = is_narrow(param.dtype());
      const ElementType& moment = narrow ? ElementType::of(Dtype::kFloat32) : *param.type;

      const auto next = [&](const char* name) {
        CATFAST_REQUIRE(used < arguments.state.size(), "state ends before ", name);
        return arguments.state.view(used++, name);
      };
      const auto companion = [&](const View& view, const ElementType& type) -> const View& {
        CATFAST_REQUIRE(view.type == &type, view.name, " must be ", type.name, " for a ",
                        param.type->name, " parameter, got ", view.type->name);
        return view.require_device_of(param).require_sizes_of(param);
      };
      Entry entry{param,
                  arguments.grads.view(index, "a gradient"),
                  next("step"),
                  next("exp_avg"),
                  next("exp_avg_sq"),
                  row[kMoments] == kCodedMoments};
      companion(entry.grad, *param.type);
      entry.step.require_dtype(Dtype::kFloat32).require_one_element().require_device_of(param);
      if (entry.coded) {
        if (!narrow) param.require_dtype(Dtype::kFloat32);
        check_codes(entry.first, param);
        check_codes(entry.second, param);
      } else {
        companion(entry.first, moment).require_writable();
        companion(entry.second, moment).require_writable();
      }
      if (row[kMoments] == kAmsgradMoments) {
        entry.peak = companion(next("max_exp_avg_sq"), moment).require_writable();
      }
      if (narrow && !entry.coded) {
        entry.residual =
            companion(next("residual"), ElementType::of(Dtype::kInt16)).require_writable();
      }
      visit(group, entry);
    }
  }
  if (used == arguments.state.size()) return std::nullopt;
  CATFAST_REQUIRE(used + 1 == arguments.state.size(), "the parameters need ", used,
                  " state tensors, got ", arguments.state.size());
  const View sums = arguments.state.view(used, "the tensor of square sums");
  CATFAST_REQUIRE(sums.numel == SquareSums::kCount && sums.is_contiguous(), sums.name, " must be ",
                  SquareSums::kCount, " numbers in a row, got shape ", sums.sizes);
  return sums.require_device_of(leader);
}

// Checks each scalar in turn, and hands it to visit(slot, scalar).
template <class Visit>
void for_each_scalar(const Arguments& arguments, const View& leader, const Visit& visit) {
  for (int64_t i = 0; i < arguments.scalars.size(); ++i) {
    const int64_t slot = arguments.slots[i], column = slot % kColumns;
    CATFAST_REQUIRE(
        slot < 0 ? slot >= kGradSquareSum
                 : slot < int64_t(arguments.groups.size()) && column >= kLr && column <= kBeta2,
        "no tensor can fill slot ", slot);
    const View scalar = arguments.scalars.view(i, "a hyperparameter or scale tensor");
    visit(slot, scalar.require_floating().require_one_element().require_device_of(leader));
  }
}

void check_all(const Arguments& arguments) {
  check_lists(arguments);
  const View leader = arguments.params.view(0, "the first parameter");
  for_each_entry(arguments, leader, [](int64_t, const Entry&) {});
  for_each_scalar(arguments, leader, [](int64_t, const View&) {});
}

// The kernels walk all of a parameter's tensors by one index. Those that lie otherwise in memory
// are copied for the step, and copied back after it.
class Staging {
 public:
  explicit Staging(Call& call) : call_(call) {}

  AdamTensor tensor(int32_t group, const Entry& entry) {
    const View param = entry.param.is_dense() ? entry.param : stage(entry.param, entry.param);
    const auto written = [&](const View& view) {
      return view.is_laid_out_as(param) ? view.mutable_data() : stage(view, param).mutable_data();
    };
    const auto moment = [&](const View& view) {
      if (!entry.coded) return written(view);
      return (uintptr_t(view.data()) % sizeof(uint32_t) ? stage(view, view) : view).mutable_data();
    };
    const bool grad_fits = entry.grad.is_laid_out_as(param);
    return {param.numel * (param.type->complex ? 2 : 1),
            param.dtype(),
            group,
            param.mutable_data(),
            grad_fits ? entry.grad.data() : call_.staged(entry.grad, param).data(),
            moment(entry.first),
            moment(entry.second),
            entry.peak ? written(*entry.peak) : nullptr,
            static_cast<int16_t*>(entry.residual ? written(*entry.residual) : nullptr),
            static_cast<float*>(entry.step.mutable_data())};
  }

  void copy_back() const {
    for (const auto& [original, copy] : copies_) Call::copy(original, copy);
  }

 private:
  View stage(const View& view, const View& model) {
    return copies_.emplace_back(view, call_.staged(view, model)).second;
  }

  Call& call_;
  std::vector<std::pair<View, View>> copies_;
};

bool any_overlap(std::vector<std::pair<uintptr_t, uintptr_t>>& spans) {
  std::sort(spans.begin(), spans.end(), [](auto a, auto b) { return a.first < b.first; });
  const auto reaches = [](const auto& span, const auto& next) { return span.second > next.first; };
  return std::adjacent_find(spans.begin(), spans.end(), reaches) != spans.end();
}

void step_all(const Arguments& arguments) {
  check_lists(arguments);
  const View leader = arguments.params.view(0, "the first parameter");
  std::vector<AdamGroup> groups(arguments.group_count());
  for (int64_t group = 0; group < arguments.group_count(); ++group) {
    const double* row = arguments.row(group);
    groups[group].options = {
        row[kLr],          row[kBeta1],       row[kBeta2],          row[kEps],
        row[kWeightDecay], row[kMaxGradNorm], row[kDecoupled] != 0, row[kMaximize] != 0};
  }
  AdamControl control;
  for_each_scalar(arguments, leader, [&](int64_t slot, const View& scalar) {
    if (slot < 0) {
      Buffer* controls[] = {&control.grad_scale, &control.found_inf, &control.grad_square_sum};
      *controls[kGradScale - slot] = scalar.input_buffer();
    } else {
      AdamGroup& group = groups[slot / kColumns];
      Buffer* columns[] = {&group.lr, &group.beta1, &group.beta2};
      *columns[slot % kColumns - kLr] = scalar.input_buffer();
    }
  });

  Call call(leader.device);
  Staging staging(call);
  std::vector<AdamTensor> tensors, coded;
  std::vector<std::pair<uintptr_t, uintptr_t>> spans;
  tensors.reserve(arguments.params.size());
  spans.reserve(arguments.params.size());
  const auto sums = for_each_entry(arguments, leader, [&](int64_t group, const Entry& entry) {
    (entry.coded ? coded : tensors).push_back(staging.tensor(group, entry));
    spans.push_back(entry.param.span());
  });

  if (sums) sums->require_dtype(Dtype::kFloat64);  // only here, as some devices lack that type
  SquareSums squares{static_cast<double*>(sums ? sums->mutable_data() : nullptr)};
  const auto run = [&](Call& on, const AdamTensor* first, int64_t count, bool is_coded) {
    if (count == 0) return;
    const AdamJob job{first, count, groups.data(), control, squares};
    is_coded ? on.kernels().adam_8bit({job}, on) : on.kernels().adam(job, on);
    squares.adds = true;
  };
  if (!any_overlap(spans)) {
    run(call, tensors.data(), tensors.size(), false);
    run(call, coded.data(), coded.size(), true);
    return staging.copy_back();
  }
  // Parameters that may share memory take turns, so that each sees the updates before its own.
  for_each_entry(arguments, leader, [&](int64_t group, const Entry& entry) {
    Call turn(leader.device);
    Staging alone(turn);
    const AdamTensor tensor = alone.tensor(group, entry);
    run(turn, &tensor, 1, entry.coded);
    alone.copy_back();
  });
}

template <void (*action)(const Arguments&)>
void unpacked(TensorList::Handles params, TensorList::Handles grads, TensorList::Handles state,
              const std::vector<double>& groups, TensorList::Handles scalars,
              const std::vector<int64_t>& slots, int64_t held) {
  const TensorList owned[] = {TensorList(std::move(params)), TensorList(std::move(grads)),
                              TensorList(std::move(state)), TensorList(std::move(scalars))};
  const auto kept = held ? held_list(held) : nullptr;
  action({owned[0], owned[1], kept ? *kept : owned[2], owned[3], groups, slots});
}

}  // namespace

std::vector<Operator> adam_operators() {
  const std::string rest =
      " state, float[] groups, Tensor[] scalars, int[] slots, int held=0) -> ()";
  return {
      {"adam_check(Tensor[] params, Tensor[] grads, Tensor[]" + rest,
       TORCH_BOX(&unpacked<check_all>), Serves::kAnyDevice},
      {"adam_step(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[]" + rest,
       TORCH_BOX(&unpacked<step_all>)},
  };
}

}  // namespace catfast
