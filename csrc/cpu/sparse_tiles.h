// A sparse target, sorted by the tiles of the logits so that each tile can be made dense in turn.
#pragma once

#include "cpu/label_plan.h"
#include "cpu/tile.h"
#include "jobs/context.h"

namespace catfast::CATFAST_TARGET {

template <class T>
class SparseTiles {
 public:
  SparseTiles(const SparseEntries& entries, const LabelPlan& plan, Context& context)
      : across_(plan.labels.tiles()), are_bool_(entries.are_bool) {
    if (entries.count == 0) return;
    const int64_t tiles = plan.rows.tiles() * across_, width = plan.labels.largest();
    starts_ = context.scratch<int64_t>(tiles + 2);
    items_ = context.scratch<Item>(entries.count);
    const auto tile_of = [&](int64_t row, int64_t entry) CATFAST_INLINE_LAMBDA {
      return row / plan.rows.tile * across_ + entries.labels[entry] / plan.labels.tile;
    };
    // A counting sort. Filling a tile moves its start to its end, so starts are first one place on.
    memset(starts_, 0, (tiles + 2) * sizeof(int64_t));
    entries.visit([&](int64_t row, int64_t entry) { ++starts_[tile_of(row, entry) + 2]; });
    for (int64_t tile = 2; tile < tiles + 2; ++tile) starts_[tile] += starts_[tile - 1];
    entries.visit([&](int64_t row, int64_t entry) {
      const int place = row % plan.rows.tile * width + entries.labels[entry] % plan.labels.tile;
      const T value = entries.values.at_offset<T>(entry * entries.values.strides[0]);
      items_[starts_[tile_of(row, entry) + 1]++] = {place, value};
    });
  }

  // Writes a tile's entries among zeros, in rows as long as the widest tile's.
  void scatter(T* dense, int64_t row_tile, int64_t label_tile) const {
    const int64_t* start = starts_ + row_tile * across_ + label_tile;
    for (const Item* item = items_ + start[0]; item < items_ + start[1]; ++item) {
      const T sum = dense[item->place] + item->value;
      dense[item->place] = are_bool_ ? at_most(sum, T(1)) : sum;
    }
  }

  // Leaves only zeros again.
  void erase(T* dense, int64_t row_tile, int64_t label_tile) const {
    const int64_t* start = starts_ + row_tile * across_ + label_tile;
    for (int64_t i = start[0]; i < start[1]; ++i) dense[items_[i].place] = 0;
  }

 private:
  struct Item {
    int place;
    T value;
  };

  const int64_t across_;
  const bool are_bool_;
  int64_t* starts_ = nullptr;
  Item* items_ = nullptr;
};

}  // namespace catfast::CATFAST_TARGET
