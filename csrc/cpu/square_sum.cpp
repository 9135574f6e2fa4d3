// The sum of squares over many tensors on the CPU, in a fixed order.
#include "cpu/square_sum.h"

#include "cpu/pieces.h"
#include "cpu/vector.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int64_t kPiece = 16384;
constexpr int64_t kSizeForThreads = 65536;

template <class Stored>
__attribute__((noinline)) double run_sum(const Stored* data, int count) {
  return without_overflow<Stored>([&](auto zero) CATFAST_INLINE_LAMBDA {
    using V = Vectors<decltype(zero), 8>;
    // Each lane adds a few squares in its own type, and then those sums are added in double.
    constexpr int kRun = 16 * V::kSize;
    double total = 0;
    for (int first = 0; first < count; first += kRun) {
      V sums = 0;
      V::cover(first, at_most(first + kRun, count), [&](const auto at) CATFAST_INLINE_LAMBDA {
        const V values = at.load(data);
        sums = sums + values * values;
      });
      total += sums.sum();
    }
    return total;
  });
}

}  // namespace

double square_sum_of(Dtype dtype, const void* data, int64_t first, int count) {
  return with_floating(dtype, [&](auto zero) {
    return run_sum(static_cast<const decltype(zero)*>(data) + first, count);
  });
}

void square_sum(const SquareSumJob& job, Context& context) {
  const Pieces<kPiece, SquareSumTensor> pieces(job.tensors, job.tensor_count);
  double* sums = context.scratch<double>(pieces.count());
  parallel_for(pieces.size(), kSizeForThreads, [&](int64_t begin, int64_t end) {
    pieces.visit(begin, end, [&](const auto& tensor, int64_t first, int count, int64_t piece) {
      sums[piece] = square_sum_of(tensor.dtype, tensor.data, first, count);
    });
  });
  *job.result = pairwise_sum(sums, pieces.count());
}

}  // namespace catfast::CATFAST_TARGET
