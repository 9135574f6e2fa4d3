// Many labels on the CPU. A tile of logits is made, turned into its gradient and multiplied back
// while it is in the cache.
#include "jobs/many_labels.h"

#include "cpu/array.h"
#include "cpu/bce.h"
#include "cpu/label_gradient.h"
#include "cpu/sparse_tiles.h"
#include "cpu/subnormals.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Room for a matrix. Its rows take an odd number of cache lines, so that they do not evict one
// another. What is read beyond the matrix reaches only results that are beyond it too.
template <class T>
class Room {
 public:
  Room(int64_t rows, int64_t columns)
      : stride_((ceil_div(columns, kLine) | 1) * kLine), array_(round_up(rows, 4) * stride_) {}
  Rows<T> rows() const { return {array_, stride_}; }

 private:
  static constexpr int kLine = 64 / sizeof(T);
  const int64_t stride_;
  Array<T> array_;
};

// A tile of the input or of the weight, and of its gradient, as the products take them.
template <class T>
class Side {
 public:
  Side(const LayerMatrix& matrix, const Gradient<T>& grad, int64_t features, const TiledAxis& axis,
       bool is_used_little)
      : matrix_(matrix),
        grad_(grad),
        features_(features),
        axis_(axis),
        // A copy is aligned and compact, which pays if it is used often.
        reads_in_place_(is_usable() && matrix.dtype == kDtypeOf<T> && matrix.column_stride == 1 &&
                        is_used_little),
        sums_in_place_(is_usable() && grad.has_copies()),
        values_(reads_in_place_ ? 0 : axis.largest(), features),
        sums_(grad.is_wanted() && !sums_in_place_ ? axis.largest() : 0, features),
        spare_(axis.largest() * kLanes<T>) {}

  int64_t first = -1, count = 0;
  Rows<const T> values;

  // Says whether that is another tile than before.
  bool load(int64_t tile) {
    if (first == tile * axis_.tile) return false;
    first = tile * axis_.tile, count = axis_.length(tile);
    if (reads_in_place_) {
      values =
          Rows<const T>{static_cast<const T*>(matrix_.data), matrix_.row_stride}.from(first, 0);
    } else {
      const auto pack_from = [&](auto zero) { pack<decltype(zero)>(); };
      is_floating(matrix_.dtype) ? with_floating(matrix_.dtype, pack_from) : pack_from(uint8_t{});
      values = values_.rows();
    }
    return true;
  }

  // A run of products for one tile: which copy of the gradient it adds to, whether that holds
  // nothing yet, and whether this product is the run's first and its last.
  struct Step {
    int64_t copy;
    bool is_fresh, is_first, is_last;
  };

  // Adds left × right to this tile of the gradient.
  void add_product(const T* left, int64_t row_stride, int64_t depth_stride, const Side& right,
                   Step step) const {
    if (!grad_.is_wanted()) return;
    const Rows<T> sums = sums_in_place_ ? place(step) : sums_.rows();
    const bool starts = step.is_first && (step.is_fresh || !sums_in_place_);
    const Rows<const T> start{starts ? nullptr : sums.data, sums.stride};
    const Product<T> product{sums, start, left, row_stride, depth_stride, right.values};
    if (features_ < kLanes<T>) {
      product.run(count, right.count, features_);  // between padded copies
    } else {
      product.run_exactly(count, right.count, features_, spare_);
    }
    if (step.is_last && !sums_in_place_) hand_in(step);
  }

 private:
  // Whether the products can take the rows as they are.
  bool is_usable() const { return features_ >= kLanes<T> && matrix_.scale == 1; }

  Rows<T> place(Step step) const { return grad_.copy(step.copy).from(first, 0); }

  void hand_in(Step step) const {
    const T scale = matrix_.scale;
    if (!grad_.has_copies()) return grad_.finish(sums_.rows(), first, count, scale);
    const int64_t features = features_;
    if (step.is_fresh) memset(place(step).data, 0, count * features * sizeof(T));
    for (int64_t row = 0; row < count; ++row) {
      const T* const from = sums_.rows()[row];
      T* const to = place(step)[row];
      CATFAST_HOT_LOOP
      for (int64_t i = 0; i < features; ++i) to[i] += from[i] * scale;
    }
  }

  template <class Stored>
  void pack() {
    constexpr int L = kLanes<T>;
    const int64_t features = features_, step = matrix_.column_stride, stride = matrix_.row_stride;
    const T scale = matrix_.scale;
    const Stored* const data = static_cast<const Stored*>(matrix_.data) + first * stride;
    const Rows<T> rows = values_.rows();
    const int64_t count = this->count;
    if (step != 1) {
      for (int64_t i = 0; i < features; ++i) {
        for (int64_t row = 0; row < count; ++row) {
          rows[row][i] = convert<T>(data[i * step + row * stride]) * scale;
        }
      }
      return;
    }
    // A row's last vector may reach into the rows after it, but not past the last.
    const int64_t end = (matrix_.rows - 1 - first) * stride + features,
                  reach = round_up(features, L);
    for (int64_t row = 0; row < count; ++row) {
      const Stored* const from = data + row * stride;
      const int64_t stop = row * stride + reach <= end ? reach : reach - L;
      int64_t i = 0;
      for (; i < stop; i += L) store<T>(load_as<T>(from + i) * scale, rows[row] + i);
      for (; i < features; ++i) rows[row][i] = convert<T>(from[i]) * scale;
    }
  }

  const LayerMatrix& matrix_;
  const Gradient<T>& grad_;
  const int64_t features_;
  const TiledAxis& axis_;
  const bool reads_in_place_, sums_in_place_;
  const Room<T> values_, sums_;
  const Array<T> spare_;
};

// What all tasks share.
template <class T>
struct Pass {
  const ManyLabelsJob& job;
  const LabelPlan plan;
  const SparseTiles<T> sparse;
  const Gradient<T> input_grad, weight_grad, bias_grad;

  Pass(const ManyLabelsJob& job, Context& context)
      : job(job),
        plan(job),
        sparse(job.entries, plan, context),
        input_grad(job.input.grad, plan.rows, job.features, plan.labels.tiles() == 1, context),
        weight_grad(job.weight.grad, plan.labels, job.features, plan.rounds == 1, context),
        bias_grad(job.bias_grad, plan.labels, 1, false, context) {}
};

// One thread's memory and work.
template <class T>
class Worker {
 public:
  explicit Worker(const Pass<T>& pass)
      : pass_(pass),
        job_(pass.job),
        plan_(pass.plan),
        takes_dots_(at_most(plan_.rows.size, plan_.labels.size) <=
                    at_most<int64_t>(job_.features / 16, 8)),
        input_(job_.input, pass.input_grad, job_.features, plan_.rows, plan_.labels.size <= 32),
        weight_(job_.weight, pass.weight_grad, job_.features, plan_.labels,
                takes_dots_ && plan_.rows.size <= 32),
        turned_(takes_dots_ ? 0 : job_.features, plan_.labels.largest()),
        logits_(plan_.rows.largest(), plan_.labels.largest()),
        targets_(job_.entries.count ? tile_size() : 0),
        loss_(job_.loss, job_.input.grad.data || job_.weight.grad.data || job_.bias_grad.data) {
    if (job_.entries.count) memset(targets_, 0, tile_size() * sizeof(T));
  }

  BceTotal run(int64_t task, int64_t round) {
    const auto rows = plan_.rows.share(task, plan_.has_more_labels ? round : 0);
    const auto labels = plan_.labels.share(task, plan_.has_more_labels ? 0 : round);
    T* const bias_grad = job_.bias_grad.data ? pass_.bias_grad.copy(labels.copy).data : nullptr;
    BceTotal total{};
    for (int64_t label_tile = labels.begin; label_tile < labels.end; ++label_tile) {
      load_labels(label_tile);
      double bias_sums[kWidest] = {};
      for (int64_t row_tile = rows.begin; row_tile < rows.end; ++row_tile) {
        input_.load(row_tile);
        make_logits();
        const Rows<const T> grads = differentiate(row_tile, label_tile, total);
        input_.add_product(grads.data, grads.stride, 1, weight_,
                           {rows.copy, round == 0 && label_tile == labels.begin, true, true});
        weight_.add_product(
            grads.data, 1, grads.stride, input_,
            {labels.copy, round == 0, row_tile == rows.begin, row_tile + 1 == rows.end});
        if (bias_grad) {
          alignas(64) T sums[kWidest];
          const T one = 1;
          Product<T>{{sums, 0}, {}, &one, 0, 0, grads}.run(1, input_.count, weight_.count);
          add_run(bias_sums, sums, weight_.count);
        }
      }
      for (int64_t i = 0; bias_grad && i < weight_.count; ++i) {
        T& grad = bias_grad[weight_.first + i];
        grad = T(bias_sums[i] + (round ? grad : 0));
      }
    }
    return total;
  }

 private:
  static constexpr int kWidest = LabelPlan::kWidest;

  int64_t tile_size() const { return plan_.rows.largest() * plan_.labels.largest(); }

  void load_labels(int64_t tile) {
    if (!weight_.load(tile)) return;
    if (!takes_dots_) transpose<T>(turned_.rows(), weight_.values, weight_.count, job_.features);
    const Operand& bias = job_.bias;
    for (int64_t i = 0; bias.data && i < weight_.count; ++i) {
      bias_[i] = bias.at_offset<T>((weight_.first + i) * bias.strides[0]);
    }
  }

  void make_logits() const {
    const Rows<const T> input = input_.values;
    if (takes_dots_) {
      dot_products<T>(logits_.rows(), bias_, input, weight_.values, input_.count, job_.features,
                      weight_.count);
    } else {
      const Product<T> product{logits_.rows(), {bias_, 0}, input.data,
                               input.stride,   1,          turned_.rows()};
      product.run(input_.count, job_.features, weight_.count);
    }
  }

  // Adds the tile's loss to the total, and overwrites the logits with their gradients.
  Rows<T> differentiate(int64_t row_tile, int64_t label_tile, BceTotal& total) {
    const int64_t rows = input_.count, width = weight_.count, labels = plan_.labels.size;
    const bool is_sparse = job_.entries.count;
    Rows<T> logits = logits_.rows();
    const auto run = [&](T* values, int64_t in_tile, int64_t in_job, int count) {
      const int64_t first = input_.first * labels + weight_.first + in_job;
      const T* const targets = is_sparse ? targets_ + in_tile : nullptr;
      total = total + loss_.run(values, first, count, targets, values);
    };
    if (is_sparse) pass_.sparse.scatter(targets_, row_tile, label_tile);
    if (width == labels) {
      // Whole rows are neighbours in the job. Closing the gaps lets few labels fill the vectors.
      for (int64_t row = 1; row < rows; ++row) {
        for (int64_t i = 0; i < width; i += kLanes<T>) {
          store<T>(load_as<T>(logits[row] + i), logits.data + row * width + i);
        }
      }
      logits.stride = width;
      for (int64_t i = 0; i < rows * width; i += kTile) {
        run(logits.data + i, i, i, at_most<int64_t>(rows * width - i, kTile));
      }
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        run(logits[row], row * plan_.labels.tile, row * labels, width);
      }
    }
    if (is_sparse) pass_.sparse.erase(targets_, row_tile, label_tile);
    return logits;
  }

  const Pass<T>& pass_;
  const ManyLabelsJob& job_;
  const LabelPlan& plan_;
  const bool takes_dots_;
  Side<T> input_, weight_;
  const Room<T> turned_, logits_;
  Array<T> targets_;
  BceTiles<T> loss_;
  alignas(64) T bias_[kWidest] = {};
};

template <class T>
void run_pass(const ManyLabelsJob& job, Context& context) {
  const Pass<T> pass(job, context);
  const int64_t tasks = pass.plan.tasks, rounds = pass.plan.rounds;
  BceTotal* const totals = context.scratch<BceTotal>(tasks * rounds);
  for (int64_t round = 0; round < rounds; ++round) {
    parallel_for(tasks, 1, [&](int64_t begin, int64_t end) {
      const FlushSubnormals flush(true);  // sure answers have them as gradients
      Worker<T> worker(pass);
      for (int64_t task = begin; task < end; ++task) {
        totals[round * tasks + task] = worker.run(task, round);
      }
    });
  }
  pass.input_grad.add_up(), pass.weight_grad.add_up(), pass.bias_grad.add_up();
  job.loss.finish(pairwise_sum(totals, tasks * rounds));
}

}  // namespace

void many_labels(const ManyLabelsJob& job, Context& context) {
  if (job.loss.size == 0) return job.loss.finish({});
  (job.loss.in_double ? run_pass<double> : run_pass<float>)(job, context);
}

}  // namespace catfast::CATFAST_TARGET
