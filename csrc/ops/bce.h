// The arguments of the loss that are the same however the logits come about.
#pragma once

#include "jobs/bce.h"
#include "ops/call.h"

namespace catfast {

// Numbered as in torch.
enum class Reduction : int64_t { kNone, kMean, kSum };

struct Targets {
  View target;
  std::optional<View> weight, pos_weight;
  Reduction reduction;
  BceOptions options;

  // Checks them all. `like` has the shape and the device of the logits.
  //
  // `options` is empty for the defaults, or: pos_weight, label_smoothing and focal_gamma;
  // optionally focal_alpha and 1 - focal_alpha; and optionally ignore_index. One short list costs a
  // call less than five arguments do.
  Targets(const View& like, const Tensor& target, const OptionalTensor& weight,
          const OptionalTensor& pos_weight, int64_t reduction, const std::vector<double>& options);

  bool reduces() const { return reduction != Reduction::kNone; }

  // A job that lacks its logits, its precision and its outputs.
  BceJob job(Call& call, const View& layout, const std::vector<int64_t>& order) const;
};

}  // namespace catfast
