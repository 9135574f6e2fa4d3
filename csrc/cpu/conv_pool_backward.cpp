// The gradients of convolution and max pool on the CPU. Only one pixel of each window has a
// gradient, which saves three quarters of the products for the weights.
#include "cpu/bands.h"
#include "cpu/winograd.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

template <class T>
__attribute__((noinline)) void spread_to_input(const ConvPoolBackwardJob& job,
                                               const Patch<T>& patch, Products<T>& products) {
  using V = Vectors<T, 1>;
  const int64_t pixel = patch.pixel, line = patch.line, filters = job.filters;
  for (int64_t first = 0; first < patch.tiles; first += products.kTiles) {
    products.template run<winograd::OutputGrads>(
        at_most<int64_t>(patch.tiles - first, products.kTiles),
        [&](int tile, int64_t filter) CATFAST_INLINE_LAMBDA {
          const int64_t at = (patch.first_tile + first + tile) * filters + filter;
          Vector<T> grad{}, corner{};
          V::cover(0, at_most<int64_t>(filters - filter, V::kSize),
                   [&](const auto place) CATFAST_INLINE_LAMBDA {
                     grad = place.load(static_cast<const T*>(job.output_grad) + at).parts[0];
                     corner = place.load(job.corners + at).parts[0];
                   });
          return [=](int y, int x)
                     CATFAST_INLINE_LAMBDA { return corner == T(2 * y + x) ? grad : Vector<T>{}; };
        },
        [&](int tile, int64_t channel, const auto& read) CATFAST_INLINE_LAMBDA {
          T* const to = patch.origin(first + tile) + channel;
          winograd::in_two_axes<winograd::InputGrads>(
              read, [&](int y, int x, Vector<T> value) CATFAST_INLINE_LAMBDA {
                store<T>(load_as<T>(to + y * line + x * pixel) + value, to + y * line + x * pixel);
              });
        });
  }
}

template <class T>
void input_gradient(const ConvPoolBackwardJob& job, Context& context) {
  const T* weights =
      pack_weights<T>(job, WeightAxis::filters(job), WeightAxis::channels(job), true, context);
  const Bands bands(job, 16);
  parallel_for(bands.count(), 1, [&](int64_t begin, int64_t end) {
    Patch<T> patch(job, bands, whole_vectors<T>(job.channels));
    Products<T> products(weights, job.filters, job.channels);
    for (int64_t index = begin; index < end; ++index) {
      // Neighbouring tiles overlap. A band does the row above it too, and owns the lines it
      // completes.
      Band band = bands[index];
      const int above = band.first_row > 0, below = band.first_row + band.rows < job.tile_rows();
      band.first_row -= above, band.rows += above;
      patch.clear(band);
      spread_to_input(job, patch, products);
      const int64_t run = patch.pixel == job.channels ? job.width : 1;
      patch.for_lines(2 * above, patch.lines(band) - 2 * below, [&](const T* own, int64_t offset) {
        for (int64_t x = 0; x < job.width; x += run) {
          memcpy(static_cast<T*>(job.input_grad) + offset + x * job.channels, own + x * patch.pixel,
                 run * job.channels * sizeof(T));
        }
      });
    }
  });
}

// The three taps of a kernel's row are 3 * channels neighbouring values, in the image too. Sums for
// kVectors vectors of each row, from `column`, stay in registers while the tiles go by.
template <int kFilters, int kVectors, class T>
__attribute__((noinline)) void add_windows(const ConvPoolBackwardJob& job, const Patch<T>& patch,
                                           int64_t begin, int64_t end, int64_t filter,
                                           int64_t column, T* totals) {
  constexpr int L = kLanes<T>;
  const int64_t line = patch.line, filters = job.filters, row = whole_vectors<T>(3 * job.channels);
  const int64_t shifts[] = {column, column + patch.pixel, column + line,
                            column + line + patch.pixel};
  const int64_t at = (patch.first_tile + begin) * filters + filter;
  const T* grads = static_cast<const T*>(job.output_grad) + at;
  const uint8_t* corners = job.corners + at;
  Vector<T> sums[3 * kFilters][kVectors];
  unrolled<3 * kFilters, kVectors>([&](int y, int v)
                                       CATFAST_INLINE_LAMBDA { sums[y][v] = Vector<T>{}; });
  do {
    unrolled<kFilters, 1>([&](int k, int) CATFAST_INLINE_LAMBDA {
      const T* window = patch.origin(begin) + shifts[corners[k] & 3];
      const T grad = grads[k];
      unrolled<3, kVectors>([&](int y, int v) CATFAST_INLINE_LAMBDA {
        sums[3 * k + y][v] += grad * load_as<T>(window + y * line + v * L);
      });
    });
    grads += filters, corners += filters;
  } while (++begin < end);
  unrolled<3 * kFilters, kVectors>([&](int y, int v) CATFAST_INLINE_LAMBDA {
    T* const total = totals + (3 * filter + y) * row + column + v * L;
    store<T>(load_as<T>(total) + sums[y][v], total);
  });
}

template <int kVectors, class T>
void add_columns(const ConvPoolBackwardJob& job, const Patch<T>& patch, int64_t begin, int64_t end,
                 int64_t filter, int64_t stop, int64_t column, T* totals) {
  constexpr int kFilters = 4 / kVectors;
  for (; filter + kFilters <= stop; filter += kFilters) {
    add_windows<kFilters, kVectors>(job, patch, begin, end, filter, column, totals);
  }
  for (; filter < stop; ++filter)
    add_windows<1, kVectors>(job, patch, begin, end, filter, column, totals);
}

#ifdef __AVX512F__
// Few channels leave those vectors half empty. Here 16 filters fill them instead, and each lane
// picks its corner's pixel out of two lines. It does three columns of the kernel's three rows.
__attribute__((noinline)) void add_by_picking(const ConvPoolBackwardJob& job,
                                              const Patch<float>& patch, int64_t filter,
                                              int64_t column, float* totals) {
  const int64_t line = patch.line, filters = job.filters, at = patch.first_tile * filters + filter;
  const float* grads = static_cast<const float*>(job.output_grad) + at;
  const uint8_t* corners = job.corners + at;
  const int right = job.channels;
  const Vector<int32_t> places{0, right, 16, 16 + right};
  Vector<float> sums[3][3];
  unrolled<3, 3>([&](int y, int x) CATFAST_INLINE_LAMBDA { sums[y][x] = Vector<float>{}; });
  for (int64_t tile = 0; tile < patch.tiles; ++tile, grads += filters, corners += filters) {
    const __m512i corner = _mm512_maskz_cvtepu8_epi32(
        0xffff, _mm_loadu_si128(reinterpret_cast<const __m128i*>(corners)));
    const auto place =
        Vector<int32_t>(_mm512_maskz_permutexvar_epi32(0xffff, corner, __m512i(places)));
    const float* from = patch.origin(tile) + column;
    const auto read = [=](int y) CATFAST_INLINE_LAMBDA {
      return _mm512_castps256_ps512(_mm256_loadu_ps(from + y * line));
    };
    unrolled<3, 3>([&](int y, int x) CATFAST_INLINE_LAMBDA {
      sums[y][x] +=
          load_as<float>(grads) * _mm512_permutex2var_ps(read(y), __m512i(place + x), read(y + 1));
    });
  }
  unrolled<3, 3>([&](int y, int x) CATFAST_INLINE_LAMBDA {
    float values[16];
    store<float>(sums[y][x], values);
    for (int k = 0; k < 16; ++k) totals[(3 * (filter + k) + y) * 16 + column + x] += values[k];
  });
}
#endif

template <class T>
void add_band(const ConvPoolBackwardJob& job, const Patch<T>& patch, int64_t filter, int64_t stop,
              T* totals) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<T, float>) {
    for (; job.channels < kFewestForWinograd && filter + 16 <= stop; filter += 16) {
      for (int64_t column = 0; column < 3 * job.channels; column += 3)
        add_by_picking(job, patch, filter, column, totals);
    }
  }
#endif
  constexpr decltype(&add_columns<1, T>) kByWidth[] = {add_columns<1, T>, add_columns<2, T>,
                                                       add_columns<3, T>, add_columns<4, T>};
  // Few enough tiles that their pixels stay in the first-level cache from one filter to the next.
  const int64_t runs = ceil_div(patch.tiles, at_least<int64_t>(1536 / job.channels, 24));
  const int64_t vectors = ceil_div(3 * job.channels, kLanes<T>), slices = ceil_div(vectors, 4);
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t slice = 0; slice < slices; ++slice) {
      const int64_t first = vectors * slice / slices,
                    width = vectors * (slice + 1) / slices - first;
      kByWidth[width - 1](job, patch, patch.tiles * run / runs, patch.tiles * (run + 1) / runs,
                          filter, stop, first * kLanes<T>, totals);
    }
  }
}

template <class T>
void weight_gradient(const ConvPoolBackwardJob& job, Context& context) {
  // Threads share out blocks of bands, each with sums of its own, and where those sums would be
  // large, groups of filters instead.
  const Bands bands(job, 1);
  const int64_t row = whole_vectors<T>(3 * job.channels), size = 3 * job.filters * row;
  const int64_t blocks = at_least<int64_t>(
      at_most<int64_t>(at_most<int64_t>(bands.count(), 32), (1 << 18) / size) / 2 * 2, 1);
  const int64_t groups = at_most(ceil_div(16, blocks), ceil_div(job.filters, 32));
  T* const totals = context.scratch<T>(blocks * size);
  parallel_for(blocks * groups, 1, [&](int64_t begin, int64_t end) {
    Patch<T> patch(job, bands, job.channels);
    const LineReader<T> reader(job);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t block = task / groups, group = task % groups;
      const int64_t filter = job.filters * group / groups,
                    stop = job.filters * (group + 1) / groups;
      memset(totals + block * size + 3 * filter * row, 0, 3 * (stop - filter) * row * sizeof(T));
      for (int64_t band = bands.count() * block / blocks;
           band < bands.count() * (block + 1) / blocks; ++band) {
        patch.read_input(bands[band], reader);
        add_band(job, patch, filter, stop, totals + block * size);
      }
    }
  });
  parallel_for(3 * job.filters, 1 + (1 << 15) / (blocks * row), [&](int64_t begin, int64_t end) {
    for (int64_t block = 1; block < blocks; ++block) {
      add_run(totals + begin * row, totals + block * size + begin * row, (end - begin) * row);
    }
    for (int64_t i = begin; i < end; ++i) {
      memcpy(static_cast<T*>(job.weight_grad) + i * 3 * job.channels, totals + i * row,
             3 * job.channels * sizeof(T));
    }
  });
}

template <class T>
void run(const ConvPoolBackwardJob& job, Context& context) {
  if (job.input_grad) input_gradient<T>(job, context);
  if (job.weight_grad) weight_gradient<T>(job, context);
}

}  // namespace

void conv_pool_backward(const ConvPoolBackwardJob& job, Context& context) {
  (job.dtype == Dtype::kFloat64 ? run<double> : run<float>)(job, context);
}

}  // namespace catfast::CATFAST_TARGET
