// Random changes of pose and colour for a batch of pictures: what the CPU kernel is given.
#pragma once

#include "math/portable.h"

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
};

}  // namespace catfast
