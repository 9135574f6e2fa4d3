// SparseAdam's operators: one sorts a sparse gradient's entries by row, and one takes the step.
#include "jobs/sparse_adam.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "ops/call.h"
#include "ops/registry.h"

namespace catfast {
namespace {

const void* contiguous_data(const View& view, Call& call) {
  if (view.is_contiguous()) return view.data();
  std::vector<int64_t> strides(view.sizes.rank, 1);
  std::exclusive_scan(std::reverse_iterator(view.sizes.values + view.sizes.rank),
                      std::reverse_iterator(view.sizes.values), strides.rbegin(), int64_t(1),
                      std::multiplies());
  return call.staged(view, strides).data();
}

// A stable radix sort of `count` rows below 2^bits, which their order follows in `sorted`.
void sort_by_digits(int64_t* sorted, int64_t count, int bits, Call& call) {
  // Few entries would not repay the clearing of many counters.
  const int passes = ceil_div(bits, count < 2048 ? 7 : 11), digit_bits = ceil_div(bits, passes);
  const int64_t mask = (1 << digit_bits) - 1;
  int64_t *from = sorted, *to = call.scratch<int64_t>(2 * count);
  for (int shift = 0; shift < passes * digit_bits; shift += digit_bits, std::swap(from, to)) {
    std::vector<int64_t> places(mask + 1);
    for (int64_t i = 0; i < count; ++i) ++places[from[i] >> shift & mask];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t(0));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = from[i], place = places[row >> shift & mask]++;
      to[place] = row;
      to[count + place] = from[count + i];
    }
  }
  if (from != sorted) std::copy_n(from, 2 * count, sorted);
}

// `indices` is (axes, entries), into the first axes of `sizes`. Returns (2, entries): the rows that
// they name, sorted, and the entry that named each.
Tensor sort_rows(const Tensor& indices_tensor, const std::vector<int64_t>& sizes) {
  const View indices(indices_tensor, "indices");
  indices.require_dtype(Dtype::kInt64);
  CATFAST_REQUIRE(indices.sizes.rank == 2 && indices.sizes[0] <= int64_t(sizes.size()),
                  "indices of shape ", indices.sizes, " do not fit the shape ", Extents(sizes));
  Call call(indices.device);
  const int64_t count = indices.sizes[1], shape[] = {2, count};
  const Tensor result = call.empty({shape, 2}, Dtype::kInt64);
  auto* rows = static_cast<int64_t*>(result.mutable_data_ptr());
  const auto* index = static_cast<const int64_t*>(contiguous_data(indices, call));
  std::fill_n(rows, count, 0);
  std::iota(rows + count, rows + 2 * count, 0);
  uint64_t reach = 1;
  for (int64_t axis = 0; axis < indices.sizes[0]; ++axis, index += count) {
    const int64_t size = sizes[axis];
    for (int64_t i = 0; i < count; ++i) {
      CATFAST_REQUIRE(index[i] >= 0 && index[i] < size, "the gradient's index ", index[i],
                      " is out of range for axis ", axis, " of shape ", Extents(sizes));
      reach |= rows[i] = uint64_t(rows[i]) * size + index[i];
    }
  }
  if (!std::is_sorted(rows, rows + count))
    sort_by_digits(rows, count, 64 - __builtin_clzll(reach), call);
  return result;
}

void sparse_adam_step(const Tensor& param_tensor, const Tensor& exp_avg, const Tensor& exp_avg_sq,
                      const Tensor& values_tensor, const Tensor& sorted_tensor, double lr,
                      double beta1, double beta2, double eps, int64_t step, bool maximize) {
  const View param(param_tensor, "the parameter"), values(values_tensor, "the gradient's values"),
      first(exp_avg, "exp_avg"), second(exp_avg_sq, "exp_avg_sq"), sorted(sorted_tensor, "rows");
  const Dtype dtype = param.require_floating().dtype();
  for (const View* moment : {&first, &second}) {
    moment->require_dtype(is_narrow(dtype) ? Dtype::kFloat32 : dtype)
        .require_sizes_of(param)
        .require_device_of(param);
  }
  for (const View* written : {&param, &first, &second}) {
    CATFAST_REQUIRE(written->is_contiguous(), written->name, " must be contiguous");
  }
  const int64_t dense = values.sizes.rank - 1, sparse = param.sizes.rank - dense;
  CATFAST_REQUIRE(
      dense >= 0 && sparse >= 0 &&
          Extents(values.sizes.values + 1, dense) == Extents(param.sizes.values + sparse, dense),
      "values of shape ", values.sizes, " are no rows of the shape ", param.sizes);
  values.require_dtype(dtype).require_device_of(param);
  const int64_t count = values.sizes[0], shape[] = {2, count};
  sorted.require_dtype(Dtype::kInt64).require_device_of(param);
  CATFAST_REQUIRE(sorted.sizes == Extents(shape, 2), "rows must have shape ", Extents(shape, 2),
                  ", got ", sorted.sizes);
  if (values.numel == 0) return;

  Call call(param.device);
  const int64_t width = values.numel / count;
  const auto* rows = static_cast<const int64_t*>(contiguous_data(sorted, call));
  call.kernels().sparse_adam({dtype,
                              param.numel / width,
                              width,
                              count,
                              param.mutable_data(),
                              first.mutable_data(),
                              second.mutable_data(),
                              contiguous_data(values, call),
                              rows,
                              rows + count,
                              {lr, beta1, beta2, eps, double(step), maximize}},
                             call);
}

}  // namespace

std::vector<Operator> sparse_adam_operators() {
  return {
      {"sort_rows(Tensor indices, int[] sizes) -> Tensor", TORCH_BOX(&sort_rows), Serves::kCpu},
      {"sparse_adam_step(Tensor(a!) param, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, "
       "Tensor values, Tensor rows, float lr, float beta1, float beta2, float eps, int step, "
       "bool maximize) -> ()",
       TORCH_BOX(&sparse_adam_step)},
  };
}

}  // namespace catfast
