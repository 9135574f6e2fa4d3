// Gathering rows of a file, on torch's threads: one thread reads more slowly than a model learns.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

#include "cpu/parallel.h"

namespace catfast {

// Fills `out` with the `size` bytes at each offset. Returns 0, errno, or -1 if the file ends first.
inline int read_rows(int descriptor, const int64_t* offsets, int64_t count, int64_t size,
                     uint8_t* out) {
  constexpr int64_t kBytesAThread = 1 << 15;
  std::atomic<int> error = 0;
  parallel_for(count, 1 + kBytesAThread / size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin, done = 0; row < end && !error;) {
      const auto got = pread(descriptor, out + row * size + done, size - done, offsets[row] + done);
      if (got > 0) done += got;
      if (got == 0 || (got < 0 && errno != EINTR)) error = got ? errno : -1;
      if (done == size) ++row, done = 0;
    }
  });
  return error;
}

}  // namespace catfast
