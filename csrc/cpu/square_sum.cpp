// The sum of squares over many tensors on the CPU, in a fixed order.
#include "jobs/square_sum.h"
#include "cpu/pieces.h"
#include "cpu/tile.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Long enough that the eight parts that tile_sum reads side by side are each a stream to prefetch.
constexpr int64_t kBlock = 65536;
constexpr int64_t kSizeForThreads = 65536;

template <class Stored>
double block_sum(const Stored* data, int count) {
  return without_overflow<Stored>([&](auto zero) {
    using T = decltype(zero);
    return tile_sum(count, [&](int i) { return convert<T>(data[i]) * convert<T>(data[i]); });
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
