// A 3 x 3 convolution with padding 1 and a 2 x 2 max pool, on channels-last images: what the CPU
// kernels are given.
#pragma once

#include "jobs/pool_norm.h"

namespace catfast {

struct PixelScale {
  double mean, deviation;
  bool are_bytes;
};

struct ConvPoolLayer {
  int64_t images, height, width, channels;  // of the input
  int64_t filters;                          // the output's channels
  Dtype dtype;                              // float32 or float64, of every array
  const void* input;
  const void* weight;  // (filters, 3, 3, channels)
  uint8_t* corners;    // which pixel of each window won, row by row; optional in the forward pass

  // What is done to the input as it is read, if anything: a batch norm and a ReLU, or a scaling.
  const PoolNormLayer* norm = nullptr;
  const PixelScale* pixels = nullptr;

  // A tile is a pooling window.
  CATFAST_INLINE int64_t tile_rows() const { return height / 2; }
  CATFAST_INLINE int64_t tile_columns() const { return width / 2; }
};

struct ConvPoolJob : ConvPoolLayer {
  const void* bias;  // optional
  void* output;
};

struct ConvPoolBackwardJob : ConvPoolLayer {
  const void* output_grad;
  void *input_grad, *weight_grad;  // each optional
};

}  // namespace catfast
