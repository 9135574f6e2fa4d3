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
    const int64_t most = 96 * at_least<int64_t>(16 / layer.channels, 1);
    const int64_t tiles = at_most(at_least<int64_t>(layer.images * in_image / 16, 24), most);
    const int64_t wanted = at_least(tiles / layer.tile_columns(), fewest_rows);
    in_image_ = even(at_least<int64_t>(layer.tile_rows() / wanted, 1));
    groups_ = ceil_div(layer.images, at_least<int64_t>(tiles / in_image, 1));
    if (groups_ < layer.images) groups_ = groups_ > 1 ? even(groups_ + 1) : 1;
  }

  int64_t count() const { return groups_ * in_image_; }

  Band operator[](int64_t index) const {
    const int64_t group = index / in_image_, part = index % in_image_;
    const int64_t image = layer_.images * group / groups_,
                  first = layer_.tile_rows() * part / in_image_;
    return {image, layer_.images * (group + 1) / groups_ - image, first,
            layer_.tile_rows() * (part + 1) / in_image_ - first};
  }

  // No band is larger, even with one more row.
  Band largest() const {
    return {0, ceil_div(layer_.images, groups_), 0, ceil_div(layer_.tile_rows(), in_image_) + 1};
  }

 private:
  // Three bands would take two threads as long as four.
  static int64_t even(int64_t count) { return count > 1 ? count / 2 * 2 : count; }

  const ConvPoolLayer& layer_;
  int64_t in_image_, groups_;  // bands in an image, and groups of images
};

// Reads a line of the input as the convolution is to see it.
template <class T>
class LineReader {
 public:
  explicit LineReader(const ConvPoolLayer& layer)
      : layer_(layer), length_(layer.width * layer.channels), norms_(3 * length_) {
    if (!layer.norm && !layer.pixels) return;
    // Repeated along the line, so that one vector loop serves any number of channels.
    for (int64_t c = 0; c < layer.channels; ++c) {
      const Norm<T> norm = layer.norm
                               ? layer.norm->norm<T>(c)
                               : Norm<T>{T(layer.pixels->mean), T(1 / layer.pixels->deviation), 0};
      norms_[c] = norm.mean, norms_[length_ + c] = norm.scale, norms_[2 * length_ + c] = norm.bias;
    }
    for (T* field = norms_; field < norms_ + 3 * length_; field += length_) {
      for (int64_t done = layer.channels; done < length_; done *= 2) {
        memcpy(field + done, field, at_most(done, length_ - done) * sizeof(T));
      }
    }
  }

  void read(int64_t offset, T* to) const {
    const T* from = static_cast<const T*>(layer_.input) + offset;
    if (layer_.norm) return normalise<true>(from, to);
    if (!layer_.pixels) return void(memcpy(to, from, length_ * sizeof(T)));
    if (!layer_.pixels->are_bytes) return normalise<false>(from, to);
    normalise<false>(static_cast<const uint8_t*>(layer_.input) + offset, to);
  }

 private:
  template <bool kRectifies, class Stored>
  void normalise(const Stored* from, T* to) const {
    using V = Vectors<T, 1>;
    const int length = length_;
    const T *means = norms_, *scales = means + length, *biases = scales + length;
    const auto apply = [&](const auto at) CATFAST_INLINE_LAMBDA {
      const Norm<V> norm{at.load(means), at.load(scales), at.load(biases)};
      const V value = norm.before_relu(at.load(from));
      at.store(kRectifies ? at_least(value, T(0)) : value, to);
    };
    if (length < V::kSize) return V::cover(0, length, apply);
    // The last vector overlaps the one before.
    for (int i = 0; i < length; i += V::kSize) {
      apply(typename V::template Place<true>{at_most(i, length - V::kSize), V::kSize});
    }
  }

  const ConvPoolLayer& layer_;
  const int64_t length_;
  Array<T> norms_;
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
        origins_(bands.largest().images * bands.largest().rows * layer.tile_columns()) {
    memset(values_, 0, size(bands.largest()) * sizeof(T));
  }

  // The top left of the tile's 4 x 4 pixels. A vector may be read from any channel.
  T* origin(int64_t tile) const { return origins_[tile]; }

  void clear(const Band& band) {
    move_to(band);
    memset(values_, 0, size(band) * sizeof(T));
  }

  // The borders at the sides are never written, and so stay zero.
  void read_input(const Band& band, const LineReader<T>& reader) {
    move_to(band);
    for (int64_t image = 0; image < band.images; ++image) {
      T *top = values_ + image * lines(band) * line, *bottom = top + (lines(band) - 1) * line;
      if (band.first_row == 0) memset(top, 0, line * sizeof(T));
      if (2 * (band.first_row + band.rows) == layer_.height) memset(bottom, 0, line * sizeof(T));
    }
    for_lines(0, lines(band), [&](T* own, int64_t offset) { reader.read(offset, own); });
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
  void move_to(const Band& band) {
    const bool is_alike = band.images == band_.images && band.rows == band_.rows;
    band_ = band;
    first_tile = (band.first_image * layer_.tile_rows() + band.first_row) * layer_.tile_columns();
    if (is_alike) return;
    tiles = 0;
    for (int64_t image = 0; image < band.images; ++image) {
      for (int64_t row = 0; row < band.rows; ++row) {
        for (int64_t column = 0; column < layer_.tile_columns(); ++column) {
          origins_[tiles++] = values_ + (image * lines(band) + 2 * row) * line + 2 * column * pixel;
        }
      }
    }
  }

  int64_t size(const Band& band) const { return band.images * lines(band) * line + kLanes<T>; }

  const ConvPoolLayer& layer_;
  Band band_{};
  Array<T> values_;
  Array<T*> origins_;
};

}  // namespace catfast::CATFAST_TARGET
