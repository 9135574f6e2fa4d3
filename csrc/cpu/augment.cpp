// Augmentation on the CPU: bytes to floats, moved, erased and recoloured in one pass.
#include "jobs/augment.h"

#include "cpu/array.h"
#include "cpu/parallel.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

__attribute__((noinline)) void find_sources(const PosedRow row, int width, int* offsets,
                                            float* rights, float* downs) {
  CATFAST_HOT_LOOP
  for (int x = 0; x < width; ++x) {
    const PixelSource source = row.source(x);
    offsets[x] = source.offset;
    rights[x] = source.right;
    downs[x] = source.down;
  }
}

template <int kChannels>
void run(const AugmentJob& job, int64_t begin, int64_t end) {
  // A colour is one short vector, with a spare lane.
  using Pixel = std::conditional_t<kChannels == 1, float, Vector<float, 16>>;
  constexpr int kStride = sizeof(Pixel) / sizeof(float);
  const int height = job.height, width = job.width, area = height * width;
  // A row of zeros more, since pixels past the last are read with a share of zero.
  const int64_t room = int64_t(area + width + 1) * kChannels + kStride;
  Array<float> picture(room), rights(width), downs(width), line(width * kChannels + kStride);
  Array<int> offsets(width);
  memset(picture, 0, room * sizeof(float));
  const auto read = [](const float* from) CATFAST_INLINE_LAMBDA {
    Pixel pixel;
    memcpy(&pixel, from, sizeof pixel);
    return pixel;
  };
  for (int64_t image = begin; image < end; ++image) {
    convert_run<float>(picture, job.input + image * area * kChannels, area * kChannels);
    const AugmentJob::Draw draw = job.draw(image);
    Pixel gains[kChannels];
    for (int from = 0; from < kChannels; ++from) {
      float column[kStride] = {};
      for (int to = 0; to < kChannels; ++to) column[to] = draw.colours[to * kChannels + from];
      gains[from] = read(column);
    }
    const Pixel offset = Pixel{} + draw.offset;
    for (int y = 0; y < height; ++y) {
      find_sources({draw.pose, y, height, width}, width, offsets, rights, downs);
      const bool meets_patch = job.erases(draw.patch_y, y, height);
      for (int x = 0; x < width; ++x) {
        const float *top = picture + offsets[x] * kChannels, *bottom = top + width * kChannels;
        const PixelSource source{offsets[x], rights[x], downs[x]};
        Pixel moved =
            source.blend(read(top), read(top + kChannels), read(bottom), read(bottom + kChannels));
        if (meets_patch && job.erases(draw.patch_x, x, width)) moved = Pixel{} + kGrey;
        Pixel result = offset;
        if constexpr (kChannels == 1) {
          result += gains[0] * moved;
        } else {
          result += gains[0] * moved[0] + gains[1] * moved[1] + gains[2] * moved[2];
        }
        memcpy(line + x * kChannels, &result, sizeof result);
      }
      memcpy(job.output + (image * height + y) * width * kChannels, line,
             width * kChannels * sizeof(float));
    }
  }
}

}  // namespace

void augment(const AugmentJob& job, Context&) {
  parallel_for(job.images, 1 + 4096 / (job.height * job.width), [&](int64_t begin, int64_t end) {
    (job.channels == 1 ? run<1> : run<3>)(job, begin, end);
  });
}

}  // namespace catfast::CATFAST_TARGET
