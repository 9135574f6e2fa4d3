// Max pool, batch norm and ReLU on the CPU, a row of pooled pixels at a time. Rows of 16-bit values
// are widened into the cache first, so that one set of loops over channels serves every dtype.
#include "jobs/pool_norm.h"

#include <initializer_list>

#include "cpu/array.h"
#include "cpu/parallel.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Each channel's numbers, a field to an array, as vector loops want them.
template <class T>
struct Norms {
  const int64_t channels;
  T* const values;

  Norms(const PoolNormLayer& layer, Context& context)
      : channels(layer.channels), values(context.scratch<T>(3 * channels)) {
    for (int64_t c = 0; c < channels; ++c) {
      const Norm<T> norm = layer.norm<T>(c);
      values[c] = norm.mean;
      values[channels + c] = norm.scale;
      values[2 * channels + c] = norm.bias;
    }
  }

  CATFAST_INLINE Norm<T> operator[](int64_t c) const {
    return {values[c], values[channels + c], values[2 * channels + c]};
  }
};

// Calls action(channel, index in the pooled row) for each element of a row, channels side by side.
// The action must capture by value: loads through a reference can stop the loop vectorising.
template <class Action>
__attribute__((noinline)) void for_pixels(int64_t channels, int64_t begin, int64_t end,
                                          int64_t step, const Action action) {
  for (int64_t pixel = begin; pixel < end; pixel += step) {
    CATFAST_HOT_LOOP
    for (int64_t c = 0; c < channels; ++c) action(c, pixel * channels + c);
  }
}

template <class Action>
CATFAST_INLINE void for_row(const PoolNormLayer& layer, const Action& action) {
  for_pixels(layer.channels, 0, layer.width / 2, 1, action);
}

int64_t row_length(const PoolNormLayer& layer) { return layer.width / 2 * layer.channels; }

// Blocks of rows follow from the shape alone, so that sums do not depend on the threads.
int64_t block_count(const PoolNormLayer& layer) {
  const int64_t worthwhile = at_most<int64_t>(layer.pixels() * layer.channels / 4096, 64);
  return at_least<int64_t>(at_most(worthwhile, layer.rows()), 1);
}

// Each thread calls work(for_each). That sets up its buffers and calls for_each(visit), which calls
// visit(row, block) for each of the thread's rows.
template <class Work>
void for_rows(const PoolNormLayer& layer, const Work& work) {
  const int64_t rows = layer.rows(), blocks = block_count(layer);
  parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
    work([&](const auto& visit) {
      for (int64_t block = begin; block < end; ++block) {
        for (int64_t row = rows * block / blocks; row < rows * (block + 1) / blocks; ++row) {
          visit(row, block);
        }
      }
    });
  });
}

// Sums over each channel: in T along a row, and in double over rows and blocks.
template <class T>
class Totals {
 public:
  Totals(const PoolNormLayer& layer, Context& context)
      : layer_(layer),
        size_(2 * layer.channels),
        sums_(context.scratch<double>(block_count(layer) * size_)) {
    memset(sums_, 0, block_count(layer) * size_ * sizeof(double));
  }

  // terms(channel, index) gives an element's ChannelSums. `row` is room for two numbers a channel.
  template <class Terms>
  CATFAST_INLINE void add_row(int64_t block, T* row, const Terms& terms) const {
    const int64_t channels = layer_.channels;
    memset(row, 0, size_ * sizeof(T));
    const auto add = [=](int64_t c, ChannelSums<T> sums) CATFAST_INLINE_LAMBDA {
      row[c] += sums.plain;
      row[channels + c] += sums.product;
    };
    // Four pixels at a time, since each addition to memory waits for the one before.
    const int64_t pixels = layer_.width / 2, in_fours = pixels / 4 * 4;
    for_pixels(channels, 0, in_fours, 4, [=](int64_t c, int64_t i) {
      add(c, (terms(c, i) + terms(c, i + channels)) +
                 (terms(c, i + 2 * channels) + terms(c, i + 3 * channels)));
    });
    for_pixels(channels, in_fours, pixels, 1, [=](int64_t c, int64_t i) { add(c, terms(c, i)); });
    for (int64_t i = 0; i < size_; ++i) sums_[block * size_ + i] += row[i];
  }

  template <class Job>
  void finish(const Job& job) const {
    for (int64_t block = 1, blocks = block_count(job); block < blocks; ++block) {
      for (int64_t i = 0; i < size_; ++i) sums_[i] += sums_[block * size_ + i];
    }
    for (int64_t c = 0; c < job.channels; ++c) {
      job.finish_column(c, {sums_[c], sums_[job.channels + c]});
    }
  }

 private:
  const PoolNormLayer& layer_;
  const int64_t size_;
  double* const sums_;
};

// Pools each row, stores what the job keeps, and calls then(row, block, pooled values, spare room).
template <class Stored, class T, class Then>
void pool(const PoolNormJob& job, const Then& then) {
  const int64_t channels = job.channels, length = row_length(job), line = job.width * channels;
  for_rows(job, [&](const auto& for_each) {
    Array<T> window(2 * line), values(length), corners(length), spare(2 * length);
    for_each([&](int64_t row, int64_t block) {
      if (!job.pools) {
        return then(row, block, values.read(static_cast<const Stored*>(job.pooled) + row * length),
                    spare);
      }
      const T* top = window.read(static_cast<const Stored*>(job.input) + job.input_offset(row));
      Stored* kept = job.pooled ? static_cast<Stored*>(job.pooled) + row * length : nullptr;
      T *pooled = values.place(kept), *corner = corners;
      for_row(job, [=](int64_t c, int64_t i) {
        const T* at = top + 2 * i - c;
        const Winner<T> winner = max_pool(at[0], at[channels], at[line], at[line + channels]);
        pooled[i] = winner.value;
        corner[i] = winner.corner;
      });
      values.commit(kept);
      if (kept) corners.commit(job.corners + row * length);
      then(row, block, pooled, spare);
    });
  });
}

template <class Stored, class T>
void normalise_row(const PoolNormJob& job, const Norms<T>& norms, int64_t row, const T* pooled,
                   T* spare) {
  Stored* stored = static_cast<Stored*>(job.output) + row * row_length(job);
  constexpr bool kDirect = std::is_same_v<Stored, T>;
  T* output = kDirect ? reinterpret_cast<T*>(stored) : spare;
  for_row(job, [=](int64_t c, int64_t i) { output[i] = norms[c].output(pooled[i]); });
  if (!kDirect) convert_run(stored, spare, row_length(job));
}

template <class Stored, class T = Wide<Stored>>
void forward(const PoolNormJob& job, Context& context) {
  if (!job.training) {
    for (int64_t c = 0; c < job.channels; ++c) job.finish_column(c, {});
    if (!job.output) return;
    const Norms<T> norms(job, context);
    return pool<Stored, T>(job, [&](int64_t row, int64_t, const T* pooled, T* spare) {
      normalise_row<Stored>(job, norms, row, pooled, spare);
    });
  }
  T* shifts = context.scratch<T>(job.channels);
  for (int64_t c = 0; c < job.channels; ++c) shifts[c] = job.shift<Stored>(c);
  const Totals<T> totals(job, context);
  pool<Stored, T>(job, [&](int64_t, int64_t block, const T* pooled, T* spare) {
    totals.add_row(block, spare,
                   [=](int64_t c, int64_t i) { return moment_terms(pooled[i], shifts[c]); });
  });
  totals.finish(job);
  if (!job.output) return;

  const Norms<T> norms(job, context);
  const int64_t length = row_length(job);
  for_rows(job, [&](const auto& for_each) {
    Array<T> values(length), spare(length);
    for_each([&](int64_t row, int64_t) {
      const T* pooled = values.read(static_cast<const Stored*>(job.pooled) + row * length);
      normalise_row<Stored, T>(job, norms, row, pooled, spare);
    });
  });
}

template <class Stored, class T = Wide<Stored>>
void backward(const PoolNormBackwardJob& job, Context& context) {
  const int64_t channels = job.channels, length = row_length(job), line = job.width * channels;
  const auto* all_pooled = static_cast<const Stored*>(job.pooled);
  const auto* all_grads = static_cast<const Stored*>(job.output_grad);
  const Norms<T> norms(job, context);
  const Totals<T> totals(job, context);
  for_rows(job, [&](const auto& for_each) {
    Array<T> values(length), grads(length), spare(2 * channels);
    for_each([&](int64_t row, int64_t block) {
      const T *pooled = values.read(all_pooled + row * length),
              *grad = grads.read(all_grads + row * length);
      totals.add_row(block, spare,
                     [=](int64_t c, int64_t i) { return norms[c].grad_terms(pooled[i], grad[i]); });
    });
  });
  totals.finish(job);

  const T* drifts = static_cast<const T*>(job.drifts.data);
  for_rows(job, [&](const auto& for_each) {
    Array<T> values(length), grads(length), corners(length), window(2 * line);
    for_each([&](int64_t row, int64_t) {
      const T *pooled = values.read(all_pooled + row * length),
              *grad = grads.read(all_grads + row * length);
      const auto pooled_grad = [=](int64_t c, int64_t i) CATFAST_INLINE_LAMBDA {
        return norms[c].pooled_grad(pooled[i], grad[i], {drifts[c], drifts[channels + c]});
      };
      if (!job.pools) {
        Stored* stored = static_cast<Stored*>(job.input_grad) + row * length;
        T* result = corners.place(stored);
        for_row(job, [=](int64_t c, int64_t i) { result[i] = pooled_grad(c, i); });
        return corners.commit(stored);
      }
      const T* corner = corners.read(job.corners + row * length);
      Stored* stored = static_cast<Stored*>(job.input_grad) + job.input_offset(row);
      T* top = window.place(stored);
      for_row(job, [=](int64_t c, int64_t i) {
        const T value = pooled_grad(c, i), won = corner[i];
        T* at = top + 2 * i - c;
        at[0] = won == 0 ? value : 0;
        at[channels] = won == 1 ? value : 0;
        at[line] = won == 2 ? value : 0;
        at[line + channels] = won == 3 ? value : 0;
      });
      // An odd size leaves a last column or row outside every window.
      for (T* end : {top + line, top + 2 * line}) {
        if (job.width % 2) memset(end - channels, 0, channels * sizeof(T));
      }
      window.commit(stored);
      if (job.height % 2 && (row + 1) % (job.height / 2) == 0) {
        memset(stored + 2 * line, 0, line * sizeof(Stored));
      }
    });
  });
}

}  // namespace

void pool_norm(const PoolNormJob& job, Context& context) {
  with_floating(job.dtype, [&](auto zero) { forward<decltype(zero)>(job, context); });
}

void pool_norm_backward(const PoolNormBackwardJob& job, Context& context) {
  with_floating(job.dtype, [&](auto zero) { backward<decltype(zero)>(job, context); });
}

}  // namespace catfast::CATFAST_TARGET
