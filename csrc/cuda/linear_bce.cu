// Linear layer, loss and gradient on the GPU: chooses how the blocks share the input.
#include "cuda/linear_bce_strips.cuh"
#include "cuda/linear_bce_tiles.cuh"

namespace catfast::CATFAST_TARGET {

void linear_bce(const LinearBceJob& job, Context& context) {
  job.with_types([&](auto stored, auto wide) {
    using Stored = decltype(stored);
    using T = decltype(wide);
    // Shorter rows have too few columns to share out.
    const bool few_long_rows =
        job.columns >= 1024 && job.loss.size < processor_count() * tiles::kFewestRows / 2;
    const bool splits = few_long_rows || job.columns > tiles::kMostColumns<T>;
    splits ? strips::run<Stored, T>(job, context) : tiles::run<Stored, T>(job, context);
  });
}

}  // namespace catfast::CATFAST_TARGET
