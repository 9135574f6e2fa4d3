// Batches of images, which the kernels take channels-last, and the arguments that go with them.
#pragma once

#include <array>

#include "jobs/conv_pool.h"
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

inline View per_channel(const View& view, int64_t channels, const View& beside) {
  view.require_floating().require_device_of(beside);
  CATFAST_REQUIRE(view.sizes == Extents(&channels, 1), view.name, " has shape ", view.sizes,
                  " but the input has ", channels, " channels");
  CATFAST_REQUIRE(view.is_contiguous(), view.name, " must be contiguous");
  return view;
}

inline Buffer checked_statistics(const View& view, int64_t channels) {
  CATFAST_REQUIRE(view.numel == 2 * channels && view.is_contiguous(),
                  "statistics must come from the forward pass, got shape ", view.sizes);
  return view.input_buffer();
}

// All but the input's data. It copies a weight that is not channels-last.
inline ConvPoolLayer checked_convolution(const Batch& input, const View& weight, Call& call) {
  const auto [images, channels, height, width] = input.sizes;
  const int64_t filters = checked_batch(weight).sizes[0];
  CATFAST_REQUIRE(height >= 2 && width >= 2 && filters > 0,
                  "pooling needs a filter and 2 x 2 pixels, got input of shape ", input.extents(),
                  " and weight of shape ", weight.sizes);
  const void* data = Batch{{filters, channels, 3, 3}}.data_of(weight, call);
  return {images, height, width, channels, filters, weight.dtype(), nullptr, data};
}

}  // namespace catfast
