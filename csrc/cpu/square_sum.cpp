// The sum of squares over many tensors on the CPU, in a fixed order.
#include "jobs/square_sum.h"
#include "cpu/pieces.h"
#include "cpu/vector.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int64_t kBlock = 16384;
constexpr int64_t kSizeForThreads = 65536;

template <class Stored>
__attribute__((noinline)) double block_sum(const Stored* data, int count) {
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

void square_sum(const SquareSumJob& job, Context& context) {
  const Pieces pieces(job.tensors, job.tensor_count, kBlock);
  double* sums = context.scratch<double>(pieces.blocks());
  const auto add = [&](const SquareSumTensor& tensor, int64_t first, int64_t stop, int64_t block) {
    with_floating(tensor.dtype, [&](auto zero) {
      const auto* data = static_cast<const decltype(zero)*>(tensor.data);
      for (; first < stop; first += kBlock) {
        sums[block++] = block_sum(data + first, at_most(stop - first, kBlock));
      }
    });
  };
  parallel_for(pieces.blocks(), pieces.size() < kSizeForThreads ? pieces.blocks() : 1,
               [&](int64_t begin, int64_t end) { pieces.visit(begin, end, add); });
  *job.result = pairwise_sum(sums, pieces.blocks());
}

}  // namespace catfast::CATFAST_TARGET
