// Where an augmented picture takes its pixels from. Positions run from -1 to 1 along both sides.
#pragma once

#include "math/elementary.h"

namespace catfast {

constexpr float kGrey = 127.5f;

CATFAST_INLINE float pixel_centre(int index, int size) {
  return float(2 * index + 1) / float(size) - 1;
}

// From a position to a pixel's index, mirrored at the picture's edges. Any number lands inside.
CATFAST_INLINE float mirrored_index(float position, float size) {
  const float distance = magnitude(position + 1), bounded = distance < 1e6f ? distance : 0;
  const float in_period = bounded - 4 * float(int(bounded / 4));
  const float index = (2 - magnitude(2 - in_period)) * (size / 2) - 0.5f;
  return at_least(at_most(index, size - 1), 0.0f);
}

// The top left of four pixels, and the shares of the others. A pixel past the edge has no share.
struct PixelSource {
  int offset;
  float right, down;

  template <class Colour>
  CATFAST_INLINE Colour blend(const Colour& top_left, const Colour& top_right,
                              const Colour& bottom_left, const Colour& bottom_right) const {
    const Colour left = top_left + (bottom_left - top_left) * down;
    return left + (top_right + (bottom_right - top_right) * down - left) * right;
  }
};

// A 2 x 3 map of positions, along one row of the output.
class PosedRow {
 public:
  CATFAST_INLINE PosedRow(const float* pose, int y, int height, int width)
      : height_(height),
        width_(width),
        across_(pose[0]),
        across_from_(pose[1] * pixel_centre(y, height) + pose[2]),
        down_(pose[3]),
        down_from_(pose[4] * pixel_centre(y, height) + pose[5]) {}

  CATFAST_INLINE PixelSource source(int x) const {
    const float column = mirrored_index(across_ * pixel_centre(x, width_) + across_from_, width_);
    const float row = mirrored_index(down_ * pixel_centre(x, width_) + down_from_, height_);
    return {int(row) * width_ + int(column), column - float(int(column)), row - float(int(row))};
  }

 private:
  int height_, width_;
  float across_, across_from_, down_, down_from_;
};

}  // namespace catfast
