// Augmentation on the CPU: bytes to floats, moved, erased and recoloured in one pass.
#include "jobs/augment.h"

#include "cpu/array.h"
#include "cpu/parallel.h"
#include "jobs/kernels.h"
#include "math/elementary.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr float kGrey = 127.5f;

CATFAST_INLINE float centre(int index, int size) { return float(2 * index + 1) / float(size) - 1; }

// From a position to a pixel's index, mirrored at the picture's edges. Any number lands inside.
CATFAST_INLINE float mirrored(float position, float size) {
  const float distance = magnitude(position + 1), bounded = distance < 1e6f ? distance : 0;
  const float in_period = bounded - 4 * float(int(bounded / 4));
  const float index = (2 - magnitude(2 - in_period)) * (size / 2) - 0.5f;
  return at_least(at_most(index, size - 1), 0.0f);
}

// Where each pixel of a row comes from: the top left of four pixels, and the shares of the others.
__attribute__((noinline)) void find_sources(const float* pose, int y, int height, int width,
                                            int* offsets, float* rights, float* downs) {
  const float across = pose[0], across_from = pose[1] * centre(y, height) + pose[2];
  const float down = pose[3], down_from = pose[4] * centre(y, height) + pose[5];
  CATFAST_HOT_LOOP
  for (int x = 0; x < width; ++x) {
    const float column = mirrored(across * centre(x, width) + across_from, width);
    const float row = mirrored(down * centre(x, width) + down_from, height);
    offsets[x] = int(row) * width + int(column);
    rights[x] = column - float(int(column));
    downs[x] = row - float(int(row));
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
    const float *pose = job.draws + image * job.draw_size(),
                *rest = pose + 6 + kChannels * kChannels;
    Pixel gains[kChannels];
    for (int from = 0; from < kChannels; ++from) {
      float column[kStride] = {};
      for (int to = 0; to < kChannels; ++to) column[to] = pose[6 + to * kChannels + from];
      gains[from] = read(column);
    }
    const Pixel offset = Pixel{} + rest[0];
    for (int y = 0; y < height; ++y) {
      find_sources(pose, y, height, width, offsets, rights, downs);
      const bool meets_patch = magnitude(centre(y, height) - rest[2]) < job.erase;
      for (int x = 0; x < width; ++x) {
        const float *top = picture + offsets[x] * kChannels, *bottom = top + width * kChannels;
        const Pixel left = read(top) + (read(bottom) - read(top)) * downs[x];
        const Pixel right =
            read(top + kChannels) + (read(bottom + kChannels) - read(top + kChannels)) * downs[x];
        Pixel moved = left + (right - left) * rights[x], result = offset;
        if (meets_patch && magnitude(centre(x, width) - rest[1]) < job.erase)
          moved = Pixel{} + kGrey;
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
