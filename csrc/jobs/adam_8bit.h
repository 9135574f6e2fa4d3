// An Adam step whose moments are in 8 bits: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/adam.h"
#include "math/adam_8bit.h"

namespace catfast {

// The two moments, from some block on. Each is a word for every block, then every element's code.
struct Codes {
  uint32_t *first_windows, *second_windows;
  int8_t* firsts;
  uint8_t* seconds;

  static CATFAST_INLINE int64_t bytes(int64_t size) {
    return 4 * ceil_div(size, kCodeBlock) + size;
  }

  static CATFAST_INLINE Codes from(const AdamTensor& tensor, int64_t begin) {
    const int64_t block = uint64_t(begin) / kCodeBlock;
    const int64_t code = bytes(tensor.size) - tensor.size + begin;
    return {static_cast<uint32_t*>(tensor.first) + block,
            static_cast<uint32_t*>(tensor.second) + block,
            static_cast<int8_t*>(tensor.first) + code, static_cast<uint8_t*>(tensor.second) + code};
  }

  CATFAST_INLINE Windows windows(int block) const {
    return {first_windows[block], second_windows[block]};
  }
  CATFAST_INLINE void set(int block, Windows windows) const {
    first_windows[block] = windows.first;
    second_windows[block] = windows.second;
  }
};

// Its parameters are float32 or 16-bit, and have neither a peak nor a residual.
struct Adam8bitJob : AdamJob {
  // float counts no further than 2^24, but the dither must keep changing.
  static CATFAST_INLINE float next_step(float count) {
    return count < 0x1p24f ? count + 1 : 0x1p23f;
  }
};

}  // namespace catfast
