// A convolution's images, cut into pieces that fit in the cache with a border of zeros.
#pragma once

#include "cpu/array.h"
#include "jobs/conv_pool.h"

namespace catfast::CATFAST_TARGET {

// Some rows of tiles in one image, or a few whole images. Either way its tiles are consecutive.
struct Band {
  int64_t first_image, images, first_row, rows;
};

// They follow from the shape alone, so that results do not depend on the threads.
class Bands {
 public:
  Bands(const ConvPoolLayer& layer, int64_t fewest_rows) : layer_(layer) {
    // Small ones where there is little work, so that threads can share it.
    const int64_t in_image = layer.tile_rows() * layer.tile_columns();
    const int64_t tiles = at_most<int64_t>(at_least<int64_t>(layer.images * in_image / 16, 24), 96);
    const int64_t wanted = at_least(tiles / layer.tile_columns(), fewest_rows);
    in_image_ = at_least<int64_t>(layer.tile_rows() / wanted, 1);
    images_ = at_least<int64_t>(tiles / in_image, 1);
  }

  int64_t count() const { return ceil_div(layer_.images, images_) * in_image_; }

  Band operator[](int64_t index) const {
    const int64_t image = index / in_image_ * images_, part = index % in_image_;
    const int64_t first = layer_.tile_rows() * part / in_image_;
    return {image, at_most(images_, layer_.images - image), first,
            layer_.tile_rows() * (part + 1) / in_image_ - first};
  }

  // No band is larger, even with one more row.
  Band largest() const { return {0, images_, 0, ceil_div(layer_.tile_rows(), in_image_) + 1}; }

 private:
  const ConvPoolLayer& layer_;
  int64_t in_image_, images_;
};

// The pixels that a band's tiles read: each tile's own four, and the ring around them.
template <class T>
class Patch {
 public:
  const int64_t pixel, line;  // strides
  int64_t first_tile = 0, tiles = 0;

  Patch(const ConvPoolLayer& layer, const Bands& bands, int64_t pixel_stride)
      : pixel(pixel_stride),
        line((2 * layer.tile_columns() + 2) * pixel),
        layer_(layer),
        values_(size(bands.largest())),
        origins_(bands.largest().images * bands.largest().rows * layer.tile_columns()) {}

  // The top left of the tile's 4 x 4 pixels. A vector may be read from any channel.
  T* origin(int64_t tile) const { return origins_[tile]; }

  void clear(const Band& band) {
    band_ = band;
    first_tile = (band.first_image * layer_.tile_rows() + band.first_row) * layer_.tile_columns();
    tiles = 0;
    memset(values_, 0, size(band) * sizeof(T));
    for (int64_t image = 0; image < band.images; ++image) {
      for (int64_t row = 0; row < band.rows; ++row) {
        for (int64_t column = 0; column < layer_.tile_columns(); ++column) {
          origins_[tiles++] = values_ + (image * lines(band) + 2 * row) * line + 2 * column * pixel;
        }
      }
    }
  }

  void read_input(const Band& band) {
    clear(band);
    const T* input = static_cast<const T*>(layer_.input);
    for_lines(0, lines(band), [&](T* own, int64_t offset) {
      memcpy(own, input + offset, layer_.width * pixel * sizeof(T));
    });
  }

  // Calls action(first pixel here, its offset in the batch) for each image's lines [begin, end),
  // except the border's.
  template <class Action>
  void for_lines(int64_t begin, int64_t end, const Action& action) const {
    for (int64_t image = 0; image < band_.images; ++image) {
      for (int64_t y = begin; y < end; ++y) {
        const int64_t row = 2 * band_.first_row + y - 1;
        if (row < 0 || row >= layer_.height) continue;
        action(
            values_ + (image * lines(band_) + y) * line + pixel,
            ((band_.first_image + image) * layer_.height + row) * layer_.width * layer_.channels);
      }
    }
  }

  static int64_t lines(const Band& band) { return 2 * band.rows + 2; }

 private:
  int64_t size(const Band& band) const { return band.images * lines(band) * line + kLanes<T>; }

  const ConvPoolLayer& layer_;
  Band band_{};
  Array<T> values_;
  Array<T*> origins_;
};

}  // namespace catfast::CATFAST_TARGET
