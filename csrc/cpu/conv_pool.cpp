// Convolution and max pool on the CPU. Winograd's output tile is a pooling window, so the maximum
// is taken in registers and the unpooled map is never written.
#include "cpu/bands.h"
#include "cpu/winograd.h"
#include "jobs/kernels.h"
#include "math/pool_norm.h"

namespace catfast::CATFAST_TARGET {
namespace {

template <class T>
class Output {
 public:
  Output(const ConvPoolJob& job, Context& context)
      : filters_(job.filters),
        values_(static_cast<T*>(job.output)),
        corners_(job.corners),
        bias_(context.scratch<T>(whole_vectors<T>(filters_))) {
    memset(bias_, 0, whole_vectors<T>(filters_) * sizeof(T));
    if (job.bias) memcpy(bias_, job.bias, filters_ * sizeof(T));
  }

  // Pools a window, for a vector of filters.
  CATFAST_INLINE void write(int64_t tile, int64_t filter, const Vector<T> (&window)[4]) const {
    const auto winner = max_pool(window[0], window[1], window[2], window[3]);
    const Vector<T> value = winner.value + load_as<T>(bias_ + filter);
    const auto corner = to_bytes<T>(winner.corner);
    const int64_t at = tile * filters_ + filter;
    const auto put = [&](int64_t count) CATFAST_INLINE_LAMBDA {
      const auto own_value = value;
      const auto own_corner = corner;
      memcpy(values_ + at, &own_value, count * sizeof(T));
      if (corners_) memcpy(corners_ + at, &own_corner, count);
    };
    filter + kLanes<T> <= filters_ ? put(kLanes<T>) : put(filters_ - filter);
  }

 private:
  const int64_t filters_;
  T* const values_;
  uint8_t* const corners_;
  T* const bias_;
};

template <int kVectors, class T>
__attribute__((noinline)) void convolve_directly(const Patch<T>& patch, const T* weights,
                                                 int64_t filter, const Output<T> output) {
  constexpr int L = kLanes<T>, kTiles = 2 / kVectors;
  const int64_t channels = patch.pixel, line = patch.line, run = 3 * channels;
  for (int64_t first = 0; first < patch.tiles; first += kTiles) {
    // An odd last tile is done twice.
    const int64_t tiles[] = {first, at_most(first + 1, patch.tiles - 1)};
    Vector<T> sums[2][4];
    unrolled<2, 4>([&](int k, int corner) CATFAST_INLINE_LAMBDA { sums[k][corner] = Vector<T>{}; });
    const T* own = weights + filter * 9 * channels;
    for (int y = 0; y < 3; ++y) {
      const T* rows[] = {patch.origin(tiles[0]) + y * line, patch.origin(tiles[1]) + y * line};
      int64_t i = 0;
      do {
        unrolled<4, 2>([&](int corner, int k) CATFAST_INLINE_LAMBDA {
          const T pixel = rows[k / kVectors][corner / 2 * line + corner % 2 * channels + i];
          sums[k][corner] += pixel * load_as<T>(own + k % kVectors * 9 * channels * L);
        });
        own += L;
      } while (++i < run);
    }
    unrolled<2, 1>([&](int k, int) CATFAST_INLINE_LAMBDA {
      output.write(patch.first_tile + tiles[k / kVectors], filter + k % kVectors * L, sums[k]);
    });
  }
}

// Returns whether every sum was finite. The transforms turn an infinity into NaN.
template <class T>
__attribute__((noinline)) bool convolve_by_winograd(const Patch<T>& patch, Products<T>& products,
                                                    const Output<T> output) {
  const int64_t pixel = patch.pixel, line = patch.line;
  Vector<T> zeros{};
  for (int64_t first = 0; first < patch.tiles; first += products.kTiles) {
    products.template run<winograd::Inputs>(
        at_most<int64_t>(patch.tiles - first, products.kTiles),
        [&](int tile, int64_t channel) CATFAST_INLINE_LAMBDA {
          const T* from = patch.origin(first + tile) + channel;
          return [=](int y, int x)
                     CATFAST_INLINE_LAMBDA { return load_as<T>(from + y * line + x * pixel); };
        },
        [&](int tile, int64_t filter, const auto& read) CATFAST_INLINE_LAMBDA {
          Vector<T> window[4];
          winograd::in_two_axes<winograd::Outputs>(
              read, [&](int y, int x, Vector<T> value)
                        CATFAST_INLINE_LAMBDA { window[2 * y + x] = value; });
          zeros += ((window[0] + window[1]) + (window[2] + window[3])) * 0;
          output.write(patch.first_tile + first + tile, filter, window);
        });
  }
  return lane_sum<T>(zeros) == 0;
}

// Returns whether that has made the output right.
template <class T>
bool run(const ConvPoolJob& job, bool by_winograd, Context& context) {
  const T* weights = pack_weights<T>(job, WeightAxis::channels(job), WeightAxis::filters(job),
                                     by_winograd, context);
  const Output<T> output(job, context);
  const Bands bands(job, 1);
  bool* const is_right = context.scratch<bool>(bands.count());
  parallel_for(bands.count(), 1, [&](int64_t begin, int64_t end) {
    Patch<T> patch(job, bands, job.channels);
    const LineReader<T> reader(job);
    Products<T> products(weights, job.channels, job.filters);
    for (int64_t band = begin; band < end; ++band) {
      patch.read_input(bands[band], reader);
      is_right[band] = !by_winograd || convolve_by_winograd(patch, products, output);
      for (int64_t filter = 0; !by_winograd && filter < job.filters; filter += 2 * kLanes<T>) {
        const bool has_two = filter + kLanes<T> < job.filters;
        (has_two ? convolve_directly<2, T> : convolve_directly<1, T>)(patch, weights, filter,
                                                                      output);
      }
    }
  });
  return !memchr(is_right, false, bands.count());
}

}  // namespace

void conv_pool(const ConvPoolJob& job, Context& context) {
  const auto typed = job.dtype == Dtype::kFloat64 ? run<double> : run<float>;
  if (job.channels < kFewestForWinograd || !typed(job, true, context)) typed(job, false, context);
}

}  // namespace catfast::CATFAST_TARGET
