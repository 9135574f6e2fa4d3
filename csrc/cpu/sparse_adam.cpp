// SparseAdam on the CPU. A row's entries are added in their order, whatever the number of threads.
#include "jobs/sparse_adam.h"

#include "cpu/parallel.h"
#include "cpu/subnormals.h"
#include "cpu/tile.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int64_t kSizeForThreads = 16384;

// Rows lie anywhere, so the processor cannot guess the next. It does follow a long one.
template <class T>
CATFAST_INLINE void prefetch_row(const T* row, int64_t width) {
  const int bytes = at_most<int64_t>(width * sizeof(T), 2048);
  const char* start = reinterpret_cast<const char*>(row);
  for (int byte = 0; byte < bytes; byte += 64) __builtin_prefetch(start + byte);
  __builtin_prefetch(start + bytes - 1);
}

template <class Stored, class T = Wide<Stored>>
__attribute__((noinline)) void update_rows(const SparseAdamJob job, int64_t begin, int64_t end) {
  const auto step = SparseAdamStep<T>::make(job.options);
  auto* const params = static_cast<Stored*>(job.param);
  T *const firsts = static_cast<T*>(job.first), *const seconds = static_cast<T*>(job.second);
  const auto prefetch = [&](int64_t entry) CATFAST_INLINE_LAMBDA {
    const int64_t next = at_most(entry + 8, job.count - 1), offset = job.rows[next];
    prefetch_row(job.values_of<Stored>(next), job.width);
    if (!job.opens_row(next)) return;
    prefetch_row(params + offset * job.width, job.width);
    prefetch_row(firsts + offset * job.width, job.width);
    prefetch_row(seconds + offset * job.width, job.width);
  };

  alignas(64) T sums[kTile];
  for (int64_t entry = begin; entry < end; ++entry) {
    if (!job.opens_row(entry)) continue;
    const int64_t row = job.rows[entry];
    for (int64_t column = 0; column < job.width; column += kTile) {
      const int count = at_most<int64_t>(job.width - column, kTile);
      prefetch(entry);
      convert_run(sums, job.values_of<Stored>(entry) + column, count);
      for (int64_t next = entry + 1; next < job.count && job.rows[next] == row; ++next) {
        prefetch(next);
        const Stored* values = job.values_of<Stored>(next) + column;
        CATFAST_HOT_LOOP
        for (int i = 0; i < count; ++i) sums[i] += widen(values[i]);
      }
      const int64_t at = row * job.width + column;
      CATFAST_HOT_LOOP
      for (int i = 0; i < count; ++i) {
        T param = widen(params[at + i]), first = firsts[at + i], second = seconds[at + i];
        step.update(param, sums[i], first, second);
        params[at + i] = convert<Stored>(param);
        firsts[at + i] = first;
        seconds[at + i] = second;
      }
    }
  }
}

}  // namespace

void sparse_adam(const SparseAdamJob& job, Context&) {
  parallel_for(job.count, kSizeForThreads / (job.width + 16) + 1, [&](int64_t begin, int64_t end) {
    const FlushSubnormals scope(job.options.eps >= kSmallestEpsForFlushing);
    with_floating(job.dtype, [&](auto zero) { update_rows<decltype(zero)>(job, begin, end); });
  });
}

}  // namespace catfast::CATFAST_TARGET
