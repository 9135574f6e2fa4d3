// Batches of images, which the kernels take channels-last.
#pragma once

#include <array>

#include "ops/call.h"

namespace catfast {

// The sizes (N, C, H, W) of a batch, with its channels-last strides.
struct Batch {
  std::array<int64_t, 4> sizes;

  Extents extents() const { return {sizes.data(), 4}; }
  std::vector<int64_t> strides() const {
    const auto [images, channels, height, width] = sizes;
    return {height * width * channels, 1, width * channels, channels};
  }
  Batch pooled() const { return {{sizes[0], sizes[1], sizes[2] / 2, sizes[3] / 2}}; }
  Batch unpooled() const { return {{sizes[0], sizes[1], sizes[2] * 2, sizes[3] * 2}}; }

  Tensor empty(const Call& call, Dtype dtype) const {
    return call.empty(extents(), strides(), ElementType::of(dtype));
  }

  // The data of `view`, which must be of these sizes, in channels-last order.
  const void* data_of(const View& view, Call& call) const {
    CATFAST_REQUIRE(view.sizes == extents(), view.name, " must have shape ", extents(), ", got ",
                    view.sizes);
    View model = view;
    const std::vector<int64_t> wanted = strides();
    model.strides = wanted;
    return view.is_laid_out_as(model) ? view.data() : call.staged(view, wanted).data();
  }
};

inline Batch checked_batch(const View& view) {
  view.require_floating();
  CATFAST_REQUIRE(view.sizes.rank == 4 && view.sizes[1] > 0, view.name,
                  " must have shape (N, C, H, W), got ", view.sizes);
  return {{view.sizes[0], view.sizes[1], view.sizes[2], view.sizes[3]}};
}

}  // namespace catfast
