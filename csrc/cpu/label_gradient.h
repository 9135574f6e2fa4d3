// Where the tasks of a pass over many labels put one gradient.
#pragma once

#include "cpu/label_plan.h"
#include "cpu/parallel.h"
#include "cpu/product.h"
#include "cpu/tile.h"
#include "jobs/context.h"

namespace catfast::CATFAST_TARGET {

// Tasks add to copies that are in the compute type and by rows. If the result is too, it is the
// first copy. If not, it is written once: when the copies are added up, or without any copy by a
// task that finishes a tile's sums alone.
template <class T>
class Gradient {
 public:
  Gradient(const LayerGradient& result, const TiledAxis& axis, int64_t width,
           bool is_finished_by_tiles, Context& context)
      : result_(result),
        rows_(axis.size),
        width_(width),
        is_converted_(result.dtype != kDtypeOf<T> || result.by_columns),
        copies_(!result.data || (is_converted_ && is_finished_by_tiles && axis.copies == 1)
                    ? 0
                    : axis.copies),
        first_(is_converted_ ? context.scratch<T>(copies_ ? rows_ * width : 0)
                             : static_cast<T*>(result.data)),
        others_(copies_ > 1 ? context.scratch<T>((copies_ - 1) * rows_ * width) : nullptr) {}

  bool is_wanted() const { return result_.data; }
  bool has_copies() const { return copies_; }

  Rows<T> copy(int64_t index) const {
    return {index ? others_ + (index - 1) * rows_ * width_ : first_, width_};
  }

  // Writes `count` rows of the result, from `first` on.
  void finish(Rows<const T> sums, int64_t first, int64_t count, T scale) const {
    if (result_.dtype == Dtype::kBFloat16) return write<BFloat16>(sums, first, count, scale);
    write<T>(sums, first, count, scale);
  }

  void add_up() const {
    if (copies_ < (is_converted_ ? 1 : 2)) return;
    const int64_t block = at_least<int64_t>(kTile / width_, result_.by_columns ? 32 : 1);
    const int64_t grain = 1 + 64 * kTile / (copies_ * block * width_);
    parallel_for(ceil_div(rows_, block), grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin * block; row < end * block; row += block) {
        const int64_t count = at_most(rows_ - row, block);
        for (int64_t i = 1; i < copies_; ++i) add_run(copy(0)[row], copy(i)[row], count * width_);
        if (is_converted_) finish(copy(0).from(row, 0), row, count, 1);
      }
    });
  }

 private:
  template <class Stored>
  void write(Rows<const T> sums, int64_t first, int64_t count, T scale) const {
    Stored* const data = static_cast<Stored*>(result_.data);
    const int64_t width = width_;
    for (int64_t i = 0; result_.by_columns && i < width; ++i) {
      Stored* const to = data + i * rows_ + first;
      for (int64_t row = 0; row < count; ++row) to[row] = convert<Stored>(sums[row][i] * scale);
    }
    for (int64_t row = 0; !result_.by_columns && row < count; ++row) {
      Stored* const to = data + (first + row) * width;
      const T* const from = sums[row];
      CATFAST_HOT_LOOP
      for (int64_t i = 0; i < width; ++i) to[i] = convert<Stored>(from[i] * scale);
    }
  }

  const LayerGradient result_;
  const int64_t rows_, width_;
  const bool is_converted_;
  const int64_t copies_;
  T *const first_, *const others_;
};

}  // namespace catfast::CATFAST_TARGET
