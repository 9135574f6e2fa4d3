// The trainer's augmentation: schema, argument checks and allocation.
#include "jobs/augment.h"

#include "ops/call.h"
#include "ops/registry.h"

namespace catfast {
namespace {

Tensor augment(const Tensor& images, const Tensor& draws, double erase) {
  const View input = View(images, "images").require_dtype(Dtype::kUInt8);
  const View rows = View(draws, "draws").require_dtype(Dtype::kFloat32).require_device_of(input);
  const Extents sizes = input.sizes;
  CATFAST_REQUIRE(sizes.rank == 4 && (sizes[3] == 1 || sizes[3] == 3) && sizes[1] * sizes[2] > 0 &&
                      sizes[1] * sizes[2] <= (1 << 28) && at_least(sizes[1], sizes[2]) <= (1 << 22),
                  "images must have shape (N, H, W, 1 or 3), with 1 to 2^28 pixels, got ", sizes);
  AugmentJob job{sizes[0], sizes[1], sizes[2], sizes[3]};
  const int64_t row_sizes[] = {job.images, job.draw_size()};
  CATFAST_REQUIRE(rows.sizes == Extents(row_sizes, 2), "draws must have shape ",
                  Extents(row_sizes, 2), ", got ", rows.sizes);
  CATFAST_REQUIRE(input.is_contiguous() && rows.is_contiguous(),
                  "images and draws must be contiguous");
  Call call(input.device);
  const Tensor output = call.empty(sizes, Dtype::kFloat32);
  job.input = static_cast<const uint8_t*>(input.data());
  job.output = static_cast<float*>(output.mutable_data_ptr());
  job.draws = static_cast<const float*>(rows.data());
  job.erase = erase;
  call.kernels().augment(job, call);
  return output;
}

}  // namespace

std::vector<Operator> augment_operators() {
  return {{"augment(Tensor images, Tensor draws, float erase) -> Tensor", TORCH_BOX(&augment)}};
}

}  // namespace catfast
