// The loss over one tile of logits, wherever they come from.
#pragma once

#include "cpu/tile.h"
#include "jobs/bce.h"

namespace catfast::CATFAST_TARGET {

template <class T>
class BceTiles {
 public:
  // With `wants_grad`, gradients are computed whether or not the job stores them.
  BceTiles(const BceJob& job, bool wants_grad);

  // Stores what the job asks for, and returns the tile's share of a reduced loss. `targets`
  // and `grad` stand in for the job's own; `grad` may be `logits`.
  BceTotal run(const T* logits, int64_t first, int count, const T* targets = nullptr,
               T* grad = nullptr);

  // The gradients of the tile that was run last.
  const T* grad(int64_t first) { return grad_.place(first); }

  struct Tile;

 private:
  const BceJob& job_;
  const bool plain_;
  const T scale_;
  BceTotal (*const loop_)(Tile, const BceOptions&, T);
  const Operand one_{};
  TileReader<T> target_, pos_weight_, weight_, upstream_;
  TileWriter<T> losses_, grad_;
};

}  // namespace catfast::CATFAST_TARGET
