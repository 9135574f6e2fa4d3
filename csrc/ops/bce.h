// The loss's options as operators receive them.
#pragma once

#include "math/bce.h"
#include "ops/view.h"

namespace catfast {

// Numbered as in torch.
enum class Reduction : int64_t { kNone, kMean, kSum };

Reduction checked_reduction(int64_t reduction);

// `options` is empty for the defaults, or: pos_weight, label_smoothing, focal_gamma and,
// optionally, ignore_index. One short list costs a call less than four arguments do.
BceOptions checked_bce_options(const std::vector<double>& options, const View& target);

}  // namespace catfast
