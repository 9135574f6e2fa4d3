// Augmentation on the GPU: a thread moves, erases and recolours one pixel.
#include "cuda/launch.cuh"
#include "jobs/augment.h"

namespace catfast::CATFAST_TARGET {
namespace {

template <int kChannels>
__global__ void __launch_bounds__(kThreads) augment_kernel(const __grid_constant__ AugmentJob job) {
  const int height = job.height, width = job.width, pixel = thread_in_grid();
  if (pixel >= height * width) return;
  const int y = pixel / width, x = pixel % width;
  for (int64_t image = blockIdx.y; image < job.images; image += gridDim.y) {
    const AugmentJob::Draw draw = job.draw(image);
    const PixelSource source = PosedRow(draw.pose, y, height, width).source(x);
    const uint8_t* corner = job.input + (image * height * width + source.offset) * kChannels;
    const int right = source.right > 0 ? kChannels : 0;
    const int down = source.down > 0 ? width * kChannels : 0;
    const bool erased = job.erases(draw.patch_x, x, width) && job.erases(draw.patch_y, y, height);
    float results[kChannels] = {};
#pragma unroll
    for (int from = 0; from < kChannels; ++from) {
      const uint8_t* at = corner + from;
      const float moved = source.blend<float>(at[0], at[right], at[down], at[down + right]);
#pragma unroll
      for (int to = 0; to < kChannels; ++to) {
        results[to] += draw.colours[to * kChannels + from] * (erased ? kGrey : moved);
      }
    }
    float* output = job.output + (image * height * width + pixel) * kChannels;
#pragma unroll
    for (int to = 0; to < kChannels; ++to) output[to] = results[to] + draw.offset;
  }
}

}  // namespace

void augment(const AugmentJob& job, Context& context) {
  if (job.images == 0) return;
  const Grid grid{int(ceil_div(job.height * job.width, kThreads)), kThreads,
                  int(at_most<int64_t>(job.images, kMostLayers))};
  launch(job.channels == 1 ? augment_kernel<1> : augment_kernel<3>, grid, context, job);
}

}  // namespace catfast::CATFAST_TARGET
