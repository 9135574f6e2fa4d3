// Random changes of pose and colour for a batch of pictures: what the kernels are given.
#pragma once

#include "math/augment.h"

namespace catfast {

struct AugmentJob {
  int64_t images, height, width, channels;  // one or three channels
  const uint8_t* input;
  float* output;
  // A row for each picture, as catfast/training/augment.py draws it: a 2 x 3 map from the output's
  // positions to the input's, both from -1 to 1; a map of colours; an offset; the patch's x and y.
  const float* draws;
  float erase;  // half the side of the patch, which turns grey

  CATFAST_INLINE int64_t draw_size() const { return 6 + channels * channels + 3; }

  struct Draw {
    const float *pose, *colours;
    float offset, patch_x, patch_y;
  };

  // It reads the device's memory.
  CATFAST_INLINE Draw draw(int64_t image) const {
    const float *row = draws + image * draw_size(), *end = row + draw_size();
    return {row, row + 6, end[-3], end[-2], end[-1]};
  }

  // Whether the patch covers this row or column.
  CATFAST_INLINE bool erases(float patch, int index, int size) const {
    return magnitude(pixel_centre(index, size) - patch) < erase;
  }
};

}  // namespace catfast
